"""Nested tuples, lists and dicts."""

from graphkiln.frontend.nest import *
