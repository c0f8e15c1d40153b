"""The functions that neural networks are made of."""

from graphkiln.frontend.tensor.convolution import *
from graphkiln.frontend.tensor.nn.activations import *
from graphkiln.frontend.tensor.nn.entropies import *
from graphkiln.frontend.tensor.nn.normalization import *
from graphkiln.frontend.tensor.nn.sequences import *
from graphkiln.frontend.tensor.norms import l2_normalize as l2_normalize
from graphkiln.frontend.tensor.ordering import in_top_k as in_top_k
from graphkiln.frontend.tensor.ordering import top_k as top_k
