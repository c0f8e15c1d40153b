"""Checks on what a gradient is taken of and by, and the kinds of values that stand for arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphkiln.frontend.control.dispatch import intercept
from graphkiln.frontend.control.undecided import Choice
from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.structure import Structure
from graphkiln.frontend.tensor.backend import is_array, python_type, require, xp
from graphkiln.frontend.tensor.operands import as_array
from graphkiln.frontend.tensor.tensor import TensorLike, unwrap, wrap
from graphkiln.frontend.values import TracedArray, TracedNumber, TracedScalar
from graphkiln.ir.core import Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.types import DType


def paths(root: str, nesting: Structure) -> Iterator[str]:
    """How the user would write each leaf of a structure that is called `root`."""
    if nesting.cls is None:
        yield root
    has_fields = nesting.cls is not None and not issubclass(nesting.cls, dict)
    for key, part in zip(nesting.keys, nesting.parts, strict=True):
        is_field = has_fields and isinstance(key, str)
        yield from paths(f"{root}.{key}" if is_field else f"{root}[{key!r}]", part)


def dtype_of(x: Any) -> DType | None:
    """None for what is neither a number, nor an array or a tensor of numbers."""
    if number := python_type(x):
        return np.dtype(number)
    dtype = x.dtype if is_array(x) or isinstance(x, TensorLike) else None
    return dtype if isinstance(dtype, np.dtype) and kind_of(dtype) in "biufc" else None


def is_inexact(x: Any) -> bool:
    dtype = dtype_of(x)
    return dtype is not None and kind_of(dtype) in "fc"


def require_floats(x: Any, label: str, role: str) -> None:
    """`role` is "of" or "with respect to"."""
    if is_inexact(x):
        return
    label = f"the variable {x.name!r}" if isinstance(x, Variable) else label
    dtype = None if python_type(x) else dtype_of(x)
    kind = f"is of type {x.__class__.__name__}" if dtype is None else f"has the dtype {dtype}"
    raise mirrored(
        TypeError,
        f"there is no gradient {role} {label}, which {kind}",
        "Only floating-point values have gradients, and integers have none: make it a float, "
        "or leave it out.",
    )


def decided(target: Any) -> Any:
    """A target whose type depends on the path taken, as a sum that starts from 0 does, in one."""
    if type(target) is not Choice:
        return target
    options = list(target.possible().values())
    if not any(map(is_inexact, options)) or any(dtype_of(x) is None for x in options):
        return options[0] if dtype_of(options[0]) is not None else target
    dtype = np.result_type(*(x.__class__() if python_type(x) else x.dtype for x in options))
    return intercept(lambda x: wrap(xp.array(unwrap(x), dtype)), target)


def cotangent_for(model: Any, given: Any, label: str) -> Any:
    """`given` as an array with the dtype and the shape of `model`. A scalar fills the shape."""
    array, shape = xp.copy(as_array(given, dtype_of(model))), tuple(getattr(model, "shape", ()))
    if array.ndim:
        problem = f"{label} has the shape {_shown(array.shape)}, and needs {_shown(shape)}"
        require(array.ndim == len(shape), problem)
        for size, needed in zip(array.shape, shape, strict=True):
            require(size == needed, problem)
        return xp.reshape(array, shape)
    return xp.broadcast_to(array, shape)


def _shown(shape: tuple[Any, ...]) -> tuple[int | None, ...]:
    return tuple(size if type(size) is int else None for size in shape)


def like(model: Any, value: Value) -> Any:
    """A new traced value of the kind of `model`: a Tensor, an array, a scalar or a number."""
    if isinstance(model, TensorLike):
        return wrap(TracedArray.of(value))
    if python_type(model):
        return TracedNumber(value)
    return TracedArray.of(value) if isinstance(model, np.ndarray) else TracedScalar(value)
