"""The functions of `np.fft`: lengths, axes, scaling, and the symmetry of real signals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import as_axis, as_sequence, delivered
from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.routines.common import arange, as_numpy, require
from graphkiln.frontend.numpy_ops.routines.fft.transform import transform
from graphkiln.frontend.numpy_ops.selection import roll
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray, as_index, as_size, from_size
from graphkiln.frontend.values.terms import reshaped
from graphkiln.ir.sizes import Size, product
from graphkiln.ir.types import DType

_FORWARD, _BACKWARD = -1, 1


def _fitted(x: Any, length: Size, dtype: DType) -> Any:
    """Cut or padded with zeros along the first axis."""
    if x.dims[0] == length:
        return x.astype(dtype)
    kept = active_trace().facts.minimum(x.dims[0], length)
    result: Any = np.zeros_like(x, dtype, shape=(from_size(length), *x.shape[1:]))
    cut(result, 0, 0, kept)[...] = cut(x, 0, 0, kept)
    return result


def _transformed(x: Any, sign: int) -> Any:
    """Along the first axis."""
    if 0 in x.dims:
        return x
    if x.ndim == 2:
        return transform(x, backward=sign == _BACKWARD)
    # The axis that is transformed is most often the last in memory, and then this copies nothing.
    rows: Any = TracedArray.of(reshaped(x.T.read(), (product(x.dims[1:]), x.dims[0])))
    result: Any = TracedArray.of(reshaped(_transformed(rows.T, sign).T.read(), x.dims[::-1]))
    return result.T


def _drop_imaginary_ends(half: Any, length: Size) -> None:
    """The first term of a real signal's spectrum is real, and so is the middle one."""
    for place in (0, (length // 2) * (1 - length % 2)):
        cut(half.imag, 0, place, 1)[...] = 0


def _complex(x: Any, length: Size, sign: int, dtype: DType) -> Any:
    return _transformed(_fitted(x, length, dtype), sign)


def _from_real(x: Any, length: Size, sign: int, dtype: DType) -> Any:
    if x.dtype.kind == "c":
        raise mirrored(TypeError, "this transform takes real input", "Use np.fft.fft, or x.real.")
    half = cut(_complex(x, length, sign, dtype), 0, 0, length // 2 + 1)
    _drop_imaginary_ends(half, length)
    return half


def _to_real(x: Any, length: Size, sign: int, dtype: DType) -> Any:
    half = _fitted(x, length // 2 + 1, dtype)
    _drop_imaginary_ends(half, length)
    # The other half mirrors these terms, and adds as much again to the real part.
    cut(half, 0, 1, (length - 1) // 2)[...] *= 2
    return _complex(half, length, sign, dtype).real


def _scaled(result: Any, length: Size, sign: int, norm: Any, dtype: DType) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        problem = f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".'
        raise mirrored(ValueError, problem)
    if norm != "ortho" and (norm == "forward") != (sign == _FORWARD):
        return result
    count = as_numpy(from_size(length)).astype(dtype)
    factor = 1 / (np.sqrt(count) if norm == "ortho" else count)
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        part *= factor
    return result


def _register(name: str, method: Callable[..., Any], sign: int) -> Callable[..., Any]:
    @implements(getattr(np.fft, name))
    def along_axis(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        x = as_numpy(a)
        k, real = as_axis(axis, x.ndim), np.result_type(x.real.dtype, 1.0)
        if n is None:
            n = 2 * (x.shape[k] - 1) if method is _to_real else x.shape[k]
        length = as_size(as_index(n) - 1, "Invalid number of FFT data points specified.") + 1
        result = method(np.moveaxis(x, k, -1).T, length, sign, np.result_type(x.dtype, 1j))
        result = np.moveaxis(_scaled(result, length, sign, norm, real).T, -1, k)
        result = result.astype(real) if method is _to_real else result
        return delivered(
            layout.c_ordered_if(result.read(), layout.is_c_ordered(x)), out, "same_kind"
        )

    return along_axis


_fft, _ifft = _register("fft", _complex, _FORWARD), _register("ifft", _complex, _BACKWARD)
_rfft, _irfft = _register("rfft", _from_real, _FORWARD), _register("irfft", _to_real, _BACKWARD)
_register("hfft", _to_real, _FORWARD)
_register("ihfft", _from_real, _BACKWARD)


def _register_several_axes(name: str, last: Callable[..., Any], others: Callable[..., Any]) -> None:
    @implements(getattr(np.fft, f"{name}n"))
    def along_axes(
        a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
    ) -> Any:
        x = as_numpy(a)
        axes = list(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes)
        lengths = [None] * len(axes) if s is None else list(s)
        require(len(lengths) == len(axes), ValueError, "Shape and axes have different lengths.")
        require(bool(axes) or last is others, IndexError, "a real transform needs an axis")
        steps = [
            (others, x.shape[as_axis(k, x.ndim)] if type(n) is int and n == -1 else n, k)
            for n, k in zip(lengths, axes, strict=True)
        ]
        steps[-1:] = [(last, n, k) for _, n, k in steps[-1:]]
        # The step that gives real numbers comes last, and the one that takes them first.
        for step, n, k in steps if last is _irfft else reversed(steps):
            x = step(x, n, k, norm)
        return delivered(x, out, "same_kind")

    @implements(getattr(np.fft, f"{name}2"))
    def along_two(
        a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
    ) -> Any:
        return along_axes(a, s, axes, norm, out)


_register_several_axes("fft", _fft, _fft)
_register_several_axes("ifft", _ifft, _ifft)
_register_several_axes("rfft", _rfft, _fft)
_register_several_axes("irfft", _irfft, _ifft)


def _frequency_step(n: Any, d: Any) -> Any:
    require(isinstance(n, (int, np.integer)), ValueError, "n should be an integer")
    with mirroring():
        return 1.0 / (n * d)


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    step, index = _frequency_step(n, d), arange(from_size(as_size(n)))
    return np.where(2 * index < n, index, index - n) * step


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return _frequency_step(n, d) * arange(n // 2 + 1)


def _register_shift(function: Any, direction: int) -> None:
    @implements(function)
    def shift(x: Any, axes: Any = None) -> Any:
        array = as_numpy(x)
        chosen = range(array.ndim) if axes is None else as_sequence(axes)
        steps = [direction * (array.shape[as_axis(k, array.ndim)] // 2) for k in chosen]
        return roll(array, steps, chosen)


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, -1)
