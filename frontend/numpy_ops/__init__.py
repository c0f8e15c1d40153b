"""NumPy's functions, Python's builtins and `math` on traced values, over the graph's primitives."""

# Importing a module enters its functions in the registry, which loads the rest on demand.
from graphkiln.frontend.numpy_ops import (  # noqa: F401
    complex_rules,
    constructors,
    gamma,
    inspection,
    math_functions,
    memory,
    products,
    python_functions,
    reductions,
    statistics,
    ufuncs,
)
from graphkiln.frontend.numpy_ops.python_numbers import python_arithmetic
from graphkiln.frontend.numpy_ops.registry import attribute, call, call_unsupported, implementation
from graphkiln.frontend.numpy_ops.shapes import assign_shape
from graphkiln.frontend.numpy_ops.subscripts import get_item, set_item

__all__ = [
    "assign_shape",
    "attribute",
    "call",
    "call_unsupported",
    "get_item",
    "implementation",
    "python_arithmetic",
    "set_item",
]
