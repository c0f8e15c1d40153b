"""`np.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.numpy_ops.broadcasting import replaced, stretched
from graphkiln.frontend.numpy_ops.constructors import astype, check_allocation
from graphkiln.frontend.numpy_ops.joining import concatenate
from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.ranges import counting, linspace
from graphkiln.frontend.numpy_ops.registry import call, implements, unsupported
from graphkiln.frontend.numpy_ops.selection import along
from graphkiln.frontend.numpy_ops.shapes import flip
from graphkiln.frontend.numpy_ops.subscripts import as_contents
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray, as_array, as_size, from_size
from graphkiln.frontend.values.convert import as_ndarray, unwrapped
from graphkiln.ir.sizes import Size

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
# The one option of each mode, and its default.
_OPTIONS: dict[str, tuple[str, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(("edge", "wrap", "empty"), ("", 0)),
}


def _broadcast_to_list(given: Any, length: int) -> list[Any]:
    given = unwrapped(given)
    is_sequence = isinstance(given, (list, tuple)) or getattr(given, "ndim", 0) > 0
    items = list(given) if is_sequence else [given]
    if len(items) not in (1, length):
        raise mirrored(ValueError, f"pad needs 1 or {length} values here, not {len(items)}")
    return items if len(items) == length else items * length


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """A value before and one after, for each axis."""
    rows = _broadcast_to_list(given, rank) if call(np.ndim, (given,), {}) == 2 else [given] * rank
    return [_broadcast_to_list(row, 2) for row in rows]


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    source = x = as_ndarray(array)
    if callable(mode):
        raise unsupported("np.pad with a function as its mode", "Use one of the named modes.")
    if mode not in _OPTIONS:
        raise mirrored(ValueError, f"mode {mode!r} is not supported")
    name, default = _OPTIONS[mode]
    if extra := set(options) - {name}:
        raise mirrored(ValueError, f"unsupported keyword arguments for mode {mode!r}: {extra}")
    if isinstance(pad_width, dict):
        by_axis = {as_axis(k, x.ndim): _broadcast_to_list(n, 2) for k, n in pad_width.items()}
        pad_width = [by_axis.get(k, [0, 0]) for k in range(x.ndim)]
    settings = _pairs(options.get(name, default), x.ndim)
    for k, pair in enumerate(_pairs(pad_width, x.ndim)):
        widths = [as_size(width, "index can't contain negative values") for width in pair]
        check_allocation(replaced(x.dims, k, x.dims[k] + widths[0] + widths[1]), x.dtype)
        if mode not in ("constant", "empty"):
            problem = f"can't extend empty axis {k} using modes other than 'constant' or 'empty'"
            needed = active_trace().facts.minimum(widths[0] + widths[1], 1)
            active_trace().check_order(needed, x.dims[k], ValueError, problem)
        before, after = (
            [] if width == 0 else [_margin(x, k, width, mode, setting, is_after=bool(side))]
            for side, (width, setting) in enumerate(zip(widths, settings[k], strict=True))
        )
        x = concatenate([*before, x, *after], k)
    return as_ndarray(layout.c_ordered_if(x.read(), layout.is_c_ordered(source)))


def _margin(x: TracedArray, k: int, width: Size, mode: str, setting: Any, *, is_after: bool) -> Any:
    shape, length = replaced(x.dims, k, width), x.dims[k]
    if mode in ("constant", "empty"):
        # NumPy takes the values from an array, so they are not weak.
        contents = as_contents(as_array(setting), x.dtype)
        return stretched(as_ndarray(contents), shape)
    if mode in _STATISTICS:
        count = (
            length if setting is None else active_trace().facts.minimum(as_size(setting), length)
        )
        value = _STATISTICS[mode](
            cut(x, k, length - count if is_after else 0, count), k, keepdims=True
        )
        return stretched(
            as_ndarray(astype(np.round(value) if x.dtype.kind in "iu" else value, x.dtype)), shape
        )
    edge: Any = cut(x, k, length - 1 if is_after else 0, 1)
    if mode == "edge":
        return stretched(edge, shape)
    if mode == "linear_ramp":
        ramp = linspace(
            as_array(setting), cut(edge, k, 0, None), from_size(width), False, dtype=x.dtype, axis=k
        )
        return flip(ramp, k) if is_after else ramp
    mirror = _continuation(x, k, width, mode, is_after=is_after)
    if setting != "odd":
        return mirror
    if not active_trace().facts.proves(length - 1 - width):
        raise unsupported("an odd reflection that may be wider than the array", "Pad in steps.")
    return astype(2 * edge - mirror, x.dtype)


def _continuation(x: TracedArray, k: int, width: Size, mode: str, *, is_after: bool) -> Any:
    length, skipped = x.dims[k], int(mode == "reflect")
    if active_trace().facts.proves(length - skipped - width):
        if mode == "wrap":
            return cut(x, k, 0 if is_after else length - width, width)
        return cut(x, k, length - 1 - skipped if is_after else width - 1 + skipped, width, -1)
    index = counting(width) + from_size(length if is_after else -width)
    if mode == "wrap":
        return along(x, k, index % from_size(length))
    period: Any = from_size(2 * (length - skipped))
    phase = index % period
    return along(x, k, np.minimum(phase, period - (1 - skipped) - phase))
