"""Derivatives and integrals of samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import as_axes, as_axis, as_operand, promoted
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.numpy_ops.registry import implements, in_numpy
from graphkiln.frontend.numpy_ops.routines.common import along, as_numpy
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import as_array
from graphkiln.ir.types import FLOAT64


def _inexact(x: Any) -> Any:
    return x.astype(FLOAT64) if x.dtype.kind in "iu" else x


def _even_slopes(f: Any, step: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """At the first sample along the last axis, at the inner ones, and at the last."""
    inner = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return (f[..., 1] - f[..., 0]) / step, inner, (f[..., -1] - f[..., -2]) / step
    first = -1.5 / step * f[..., 0] + 2.0 / step * f[..., 1] + -0.5 / step * f[..., 2]
    last = 0.5 / step * f[..., -3] + -2.0 / step * f[..., -2] + 1.5 / step * f[..., -1]
    return first, inner, last


def _uneven_slopes(f: Any, steps: Any, edge_order: int) -> tuple[Any, Any, Any]:
    a, b = steps[:-1], steps[1:]
    inner = (
        -b / (a * (a + b)) * f[..., :-2]
        + (b - a) / (a * b) * f[..., 1:-1]
        + a / (b * (a + b)) * f[..., 2:]
    )

    def at_start(f: Any, steps: Any) -> Any:
        if edge_order == 1:
            return (f[..., 1] - f[..., 0]) / steps[0]
        a, b = steps[0], steps[1]
        return (
            -(2.0 * a + b) / (a * (a + b)) * f[..., 0]
            + (a + b) / (a * b) * f[..., 1]
            - a / (b * (a + b)) * f[..., 2]
        )

    return at_start(f, steps), inner, at_start(f[..., ::-1], -steps[::-1])


def _derivative(x: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    f, result = (
        np.moveaxis(x, axis, -1),
        np.empty_like(x, x.dtype if x.dtype.kind in "bfc" else FLOAT64),
    )
    problem = "too few samples for a numerical gradient: at least (edge_order + 1) are required"
    active_trace().check_order(edge_order + 1, f.dims[-1], ValueError, problem)
    if not as_array(spacing).ndim:
        slopes = _even_slopes(f, spacing, edge_order)
    else:
        problem = "distances must be scalars, or 1d and of the length of their dimension"
        steps = np.diff(_inexact(resized(as_numpy(spacing), f.dims[-1:], problem)))
        # Even steps take the short formula, which skips a sample that may be infinite.
        pairs = zip(
            _even_slopes(f, steps[0], edge_order), _uneven_slopes(f, steps, edge_order), strict=True
        )
        slopes = tuple(np.where(np.all(steps == steps[0]), *pair) for pair in pairs)
    target = np.moveaxis(result, axis, -1)
    target[..., 0], target[..., 1:-1], target[..., -1] = slopes
    return result


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = _inexact(as_numpy(f))
    axes, spacings = as_axes(axis, x.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not as_array(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise mirrored(TypeError, "invalid number of arguments")
    if edge_order not in (1, 2):
        raise mirrored(ValueError, "'edge_order' must be 1 or 2")
    results = tuple(
        _derivative(x, k, spacing, edge_order) for k, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


@implements(*in_numpy("trapezoid", "trapz"))
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = as_numpy(y)
    k = as_axis(axis, heights.ndim)
    if x is None:
        widths = dx
    elif (points := as_numpy(x)).ndim == 1:
        widths = np.expand_dims(np.diff(points), tuple(range(k + 1 - heights.ndim, 0)))
    else:
        widths = np.diff(points, axis=axis)
    sums = heights[along(k, slice(1, None))] + heights[along(k, slice(-1))]
    return (widths * sums / 2.0).sum(axis)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = as_numpy(ary).flatten()
    parts = [part for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    return np.concatenate(list(map(as_numpy, parts)), None, dtype=x.dtype)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    x = as_numpy(p)
    k, jumps = as_axis(axis, x.ndim), np.diff(x, axis=axis)
    dtype = promoted([as_array(jumps), as_operand(period)])
    half, can_tie = (period // 2, period % 2 == 0) if dtype.kind in "iu" else (period / 2, True)
    wrapped = (jumps - -half) % period + -half
    # `half` comes last, where it does not widen a bfloat16.
    wrapped = np.where(~((wrapped == -half) & (jumps > 0) & can_tie), wrapped, half)
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    result, later = x.astype(dtype), along(k, slice(1, None))
    result[later] = x[later] + np.where(is_small, 0, wrapped - jumps).cumsum(k)
    return result
