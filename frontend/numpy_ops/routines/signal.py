"""Convolution, correlation and window functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirroring
from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.numpy_ops.routines.common import arange, as_numpy, empty, zeros
from graphkiln.frontend.numpy_ops.routines.loops import each
from graphkiln.frontend.numpy_ops.routines.searching import as_vector
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import as_index, as_size, from_size
from graphkiln.ir.floats import working_dtype
from graphkiln.ir.sizes import Size
from graphkiln.ir.types import FLOAT64

# Up to this many taps a filter is one kernel. A longer one takes several passes over its result.
_MOST_UNROLLED_TAPS, _TAPS_PER_PASS = 32, 8
_FEWEST_FILTERED = 4
# This many points give the Bessel function to rounding, up to where it overflows.
_BESSEL_POINTS = 128


def _add_filtered(result: Any, signal: Any, taps: Any) -> None:
    """Add the sums for each place where `taps` lie wholly over `signal`, in vectors along that."""
    (count,), (width,) = result.dims, taps.dims

    def add(first: Size, number: int) -> None:
        shifted = (
            cut(signal, 0, first + k, count) * cut(taps, 0, first + k, None) for k in range(number)
        )
        result[...] = sum(shifted, result)

    if isinstance(width, int) and width <= _MOST_UNROLLED_TAPS:
        return add(0, width)
    groups, rest = width // _TAPS_PER_PASS, width % _TAPS_PER_PASS
    active_trace().facts.assume(rest)
    each(from_size(groups), lambda k: add(as_size(k) * _TAPS_PER_PASS, _TAPS_PER_PASS), result)
    each(from_size(rest), lambda k: add(groups * _TAPS_PER_PASS + as_size(k), 1), result)


def _convolution(x: Any, y: Any, first: Size, count: Size) -> Any:
    """`count` elements of the full convolution, from `first` on."""
    facts, dtype = active_trace().facts, np.result_type(x.dtype, y.dtype)
    if facts.proves(y.dims[0] - x.dims[0] - 1):
        x, y = y, x
    working = working_dtype(dtype)
    signal, taps = x.astype(working), empty(y.shape, working)
    taps[::-1] = y
    (length,), (width,) = signal.dims, taps.dims
    result = zeros(from_size(count), working)
    # A few long sums are better taken one at a time, as those at the ends are.
    covered = facts.at_least_zero(length - width + 1)
    covered *= facts.minimum(covered // _FEWEST_FILTERED, 1)
    facts.assume(covered)
    facts.assume(count - covered)
    before = facts.minimum(facts.at_least_zero(width - 1 - first), count)
    if covered != 0:
        _add_filtered(cut(result, 0, before, covered), signal, taps)

    def overlap_sum(number: Any) -> None:
        k = as_size(number)
        place = k + covered * facts.minimum(facts.at_least_zero(k + 1 - before), 1)
        # The taps lie over the signal from `start` on, and may reach beyond either end.
        start = first + place - width + 1
        low = facts.maximum(start, 0)
        size = facts.at_least_zero(facts.minimum(start + width, length) - low)
        products = cut(signal, 0, low, size) * cut(taps, 0, low - start, size)
        cut(result, 0, place, None).write(products.sum(dtype=working).read())

    each(from_size(count - covered), overlap_sum, result)
    return result.astype(dtype)


def _slide(a: Any, v: Any, mode: Any, *, correlates: bool) -> Any:
    trace = active_trace()
    x, y = (as_vector(z if correlates else as_numpy(z, ndmin=1)) for z in (a, v))
    for size in x.dims + y.dims:
        trace.check_order(
            1, size, ValueError, "the arrays to convolve or correlate cannot be empty"
        )
    with mirroring():
        # The length of this result tells the mode, in whichever way NumPy lets it be spelled.
        reach = len(np.correlate([0, 0], [0, 0], mode))
    (n,), (m,) = x.dims, y.dims
    short, long = trace.facts.minimum(n, m), trace.facts.maximum(n, m)
    # NumPy correlates the longer with the shorter and reverses that, which shifts the centre.
    shift = trace.facts.minimum(trace.facts.at_least_zero(m - n), 1) if correlates else 0
    spans = [(short - 1, long - short + 1), ((short - 1 + shift) // 2, long), (0, n + m - 1)]
    return _convolution(x, y[::-1].conj() if correlates else y, *spans[reach - 1])


implements(np.convolve)(lambda a, v, mode="full": _slide(a, v, mode, correlates=False))
implements(np.correlate)(lambda a, v, mode="valid": _slide(a, v, mode, correlates=True))


def _bessel_i0(x: Any) -> Any:
    """The mean of `exp(x cos t)` over a half turn, for which equal steps converge very fast."""
    angles = (np.arange(_BESSEL_POINTS) + 0.5) * (np.pi / _BESSEL_POINTS)
    size = abs(as_numpy(x, FLOAT64))
    scaled = np.exp(size[..., None] * as_numpy(-2 * np.sin(angles / 2) ** 2)).mean(-1)
    return np.exp(size) * scaled


def _window(length: Any, height: Callable[[Any], Any]) -> Any:
    """`height` takes positions from -1 to 1."""
    if as_numpy(length).dtype.kind == "f":
        raise unsupported("a window whose length is a float", "Convert the length with int().")
    count = as_index(length)
    return np.where(count == 1, 1.0, height(arange(1 - count, count, 2) / (count - 1)))


def _register_window(function: Any, height: Callable[[Any], Any]) -> None:
    implements(function)(lambda M: _window(M, height))


_register_window(np.bartlett, lambda t: 1 - abs(t))
_register_window(np.hanning, lambda t: 0.5 + 0.5 * np.cos(np.pi * t))
_register_window(np.hamming, lambda t: 0.54 + 0.46 * np.cos(np.pi * t))
_register_window(
    np.blackman, lambda t: 0.42 + 0.5 * np.cos(np.pi * t) + 0.08 * np.cos(2 * np.pi * t)
)
implements(np.kaiser)(
    lambda M, beta: _window(M, lambda t: _bessel_i0(beta * np.sqrt(1 - t**2)) / _bessel_i0(beta))
)
