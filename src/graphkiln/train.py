"""`gk.train`: checkpoints."""

from graphkiln.formats.checkpoints.checkpoint import *
