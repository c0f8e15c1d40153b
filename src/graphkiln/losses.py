"""Losses, with Keras's names and arguments."""

from graphkiln.training.losses import *
