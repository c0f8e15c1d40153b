"""The activations that layers know by name."""

from graphkiln.training.activations import *
