"""Optimizers, with Keras's names and arguments."""

from graphkiln.training.optimizers import *
