"""Arrays of indices: grids, triangles, and flat positions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import as_operand, as_sequence, as_shape, promoted
from graphkiln.frontend.numpy_ops.ranges import linspace, meshgrid, tri
from graphkiln.frontend.numpy_ops.registry import call, implements, unsupported
from graphkiln.frontend.numpy_ops.routines.common import arange, as_numpy, require
from graphkiln.frontend.numpy_ops.shapes import broadcast_arrays
from graphkiln.frontend.values import from_size
from graphkiln.ir.types import BOOL, INT64


def _bounds(item: Any) -> tuple[Any, Any, Any]:
    if not isinstance(item, slice) or item.stop is None:
        raise mirrored(TypeError, "a range is written start:stop or start:stop:step")
    return 0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step


def _is_count(step: Any) -> bool:
    """An imaginary step is a number of points, the last of which is the stop."""
    return isinstance(step, (complex, np.complexfloating))


def _grid_line(start: Any, stop: Any, step: Any) -> Any:
    if _is_count(step):
        count = call(int, (abs(step),), {})
        step = (stop - start) / call(max, (count - 1, 1), {})
    else:
        count = call(math.ceil, ((stop - start) / step,), {})
        require(count >= 0, ValueError, "negative dimensions are not allowed")
    return count, step


@implements(type(np.mgrid).__getitem__)
def _grid(maker: Any, key: Any) -> Any:
    is_single = not isinstance(key, (tuple, list))
    ranges = [_bounds(item) for item in ([key] if is_single else key)]
    if is_single and not _is_count(ranges[0][2]):
        return arange(*ranges[0])
    numbers = [abs(x) if _is_count(x) else x for bounds in ranges for x in bounds]
    dtype = promoted([0, *map(as_operand, numbers)])
    lines = []
    for start, stop, step in ranges:
        count, step = _grid_line(start, stop, step)
        lines.append((arange(count).astype(dtype) * step + start).astype(dtype))
    if is_single:
        return lines[0]
    grids = meshgrid(*lines, sparse=maker.sparse, indexing="ij")
    return grids if maker.sparse else np.stack(grids)


@implements(type(np.r_).__getitem__)
def _concatenated(maker: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str) for item in items):
        raise unsupported("np.r_ or np.c_ with a string", "Use np.concatenate.")
    operands = []
    for item in items:
        if isinstance(item, slice):
            start, stop, step = _bounds(item)
            count = _is_count(step) and call(int, (abs(step),), {})
            item = linspace(start, stop, count) if _is_count(step) else arange(start, stop, step)
        operands.append(as_operand(item))
    parts = [as_numpy(operand, promoted(operands), ndmin=1) for operand in operands]
    if maker is np.c_:
        parts = [part[:, None] if part.ndim == 1 else part for part in parts]
    return np.concatenate(parts, maker.axis)


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*call(np.indices, (shape, dtype), {}), **kwargs)


@implements(np.ix_)
def open_mesh(*args: Any) -> Any:
    lines = [as_numpy(arg) for arg in args]
    require(all(x.ndim == 1 for x in lines), ValueError, "Cross index must be 1 dimensional")
    for k, (x, given) in enumerate(zip(lines, args, strict=True)):
        if x.dtype == BOOL:
            lines[k] = x.nonzero()[0]
        elif x.dims == (0,) and not isinstance(given, np.ndarray):
            lines[k] = x.astype(INT64)
    return tuple(meshgrid(*lines, copy=False, sparse=True, indexing="ij"))


def _matrix_shape(arr: Any) -> Any:
    x = as_numpy(arr)
    require(x.ndim == 2, ValueError, "input array must be 2-d")
    return x.shape


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return tri(n, m, k, BOOL).nonzero()


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return (~tri(n, m, k - 1, BOOL)).nonzero()


def _register_indices_from(function: Any, indices: Any) -> None:
    @implements(function)
    def indices_from(arr: Any, k: Any = 0) -> Any:
        rows, columns = _matrix_shape(arr)
        return indices(rows, k, columns)


_register_indices_from(np.tril_indices_from, tril_indices)
_register_indices_from(np.triu_indices_from, triu_indices)
implements(np.diag_indices)(lambda n, ndim=2: (arange(n),) * ndim)


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    x = as_numpy(arr)
    require(x.ndim >= 2, ValueError, "input array must be at least 2-d")
    for size in x.shape[1:]:
        require(size == x.shape[0], ValueError, "All dimensions of input must be of equal length")
    return (arange(x.shape[0]),) * x.ndim


def _as_integers(indices: Any) -> Any:
    x = as_numpy(indices)
    if x.dtype.kind not in "biu":
        raise mirrored(TypeError, "only int indices permitted")
    return x.astype(INT64)


def _fastest_last(order: str) -> slice:
    require(order in ("C", "F"), ValueError, "only 'C' or 'F' order is permitted")
    return slice(None, None, 1 if order == "C" else -1)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    rest, turn = _as_integers(indices)[()], _fastest_last(order)
    sizes = [from_size(size) for size in as_shape(shape)][turn]
    within = (rest >= 0) & (rest < math.prod(sizes))
    require(within, ValueError, "an index is out of bounds for the size of the array")
    found = []
    for size in reversed(sizes[1:]):
        rest, index = divmod(rest, size)
        found.append(index)
    return (rest, *reversed(found))[turn] if sizes else ()


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    sizes, indices = [from_size(size) for size in as_shape(dims)], broadcast_arrays(*multi_index)
    modes = as_sequence(mode) * (len(sizes) if isinstance(mode, str) else 1)
    matches = len(indices) == len(modes) == len(sizes) and set(modes) <= {"raise", "wrap", "clip"}
    require(matches, ValueError, "each dimension needs an index, and a mode: raise, wrap or clip")
    flat: Any = 0
    for given, size, treatment in list(zip(indices, sizes, modes, strict=True))[
        _fastest_last(order)
    ]:
        index = _as_integers(given)
        if treatment != "raise":
            index = index % size if treatment == "wrap" else np.clip(index, 0, size - 1)
        require((index >= 0) & (index < size), ValueError, "invalid entry in coordinates array")
        flat = flat * size + index
    return flat
