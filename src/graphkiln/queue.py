"""Queues of tensors."""

from graphkiln.frontend.data.queue import *
