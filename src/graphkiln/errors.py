"""The exceptions of strings, datasets, queues and tensor arrays, under TensorFlow's names."""

from graphkiln.frontend.op_errors import *
