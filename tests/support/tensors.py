"""Runs code on tensors undecorated and compiled, against a value from elsewhere."""

import numpy as np

import graphkiln as gk
from graphkiln.frontend.structure import map_leaves


def plain(value):
    """`value` with nested lists and Python values in the place of tensors and arrays."""
    kinds = (gk.Tensor, np.ndarray, np.generic)
    return map_leaves(lambda leaf: leaf.tolist() if isinstance(leaf, kinds) else leaf, value)


def check_both(function, *args, gives):
    """Gives the compiled function."""
    compiled = gk.function(function)
    assert plain(function(*args)) == gives
    assert plain(compiled(*args)) == gives
    return compiled


def count_ops(concrete, type_):
    return sum(op.type == type_ for op in concrete.graph.get_operations())
