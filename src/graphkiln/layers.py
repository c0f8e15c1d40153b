"""Layers and models, with Keras's names and arguments."""

from graphkiln.training.layers.basic import *
from graphkiln.training.layers.layer import *
from graphkiln.training.layers.models import *
from graphkiln.training.layers.normalization import *
from graphkiln.training.layers.recurrent import *
from graphkiln.training.layers.spatial import *
