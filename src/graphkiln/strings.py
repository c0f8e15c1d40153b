"""Ops on string tensors."""

from graphkiln.frontend.strings.ops import *
