"""Running metrics, with Keras's names and arguments."""

from graphkiln.training.metrics import *
