"""The same things under the names that `tf.keras` gives them."""

import sys

from graphkiln import activations as activations
from graphkiln import initializers as initializers
from graphkiln import layers as layers
from graphkiln import losses as losses
from graphkiln import metrics as metrics
from graphkiln import optimizers as optimizers
from graphkiln.training.layers import models as models
from graphkiln.training.layers.layer import Input as Input
from graphkiln.training.layers.layer import Layer as Layer
from graphkiln.training.layers.models import Model as Model
from graphkiln.training.layers.models import Sequential as Sequential

# This makes `from graphkiln.keras.layers import Dense` work, as `os` does for `os.path`.
for _name in ("activations", "initializers", "layers", "losses", "metrics", "models", "optimizers"):
    sys.modules[f"{__name__}.{_name}"] = globals()[_name]
