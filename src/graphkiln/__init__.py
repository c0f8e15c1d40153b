"""A compiler for array code in Python."""

from graphkiln.frontend.tensor import linalg as linalg
from graphkiln.frontend.tensor import math as math
from graphkiln.frontend.tensor import nn as nn
from graphkiln.frontend.tensor.constructors import *
from graphkiln.frontend.tensor.dtypes import *
from graphkiln.frontend.tensor.linalg import *
from graphkiln.frontend.tensor.math import *
from graphkiln.frontend.tensor.shapes import *
from graphkiln.frontend.tensor.tensor import Tensor as Tensor
from graphkiln.frontend.tensor.tensor import TensorShape as TensorShape
from graphkiln.frontend.tensor.tensor import constant as constant
from graphkiln.frontend.tensor.tensor import convert_to_tensor as convert_to_tensor
