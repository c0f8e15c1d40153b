"""The first values of weights, with Keras's names and arguments."""

from graphkiln.training.initializers import *
