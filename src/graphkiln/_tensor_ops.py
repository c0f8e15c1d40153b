"""The dtypes and tensor ops at the top level. A program of plain NumPy never loads them."""

from graphkiln.frontend.tensor import dtypes as dtypes
from graphkiln.frontend.tensor import linalg as linalg
from graphkiln.frontend.tensor import math as math
from graphkiln.frontend.tensor.constructors import *
from graphkiln.frontend.tensor.dtypes import *
from graphkiln.frontend.tensor.linalg import *
from graphkiln.frontend.tensor.math import *
from graphkiln.frontend.tensor.norms import *
from graphkiln.frontend.tensor.ordering import *
from graphkiln.frontend.tensor.parts import *
from graphkiln.frontend.tensor.shapes import *
