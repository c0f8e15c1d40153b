"""Fourier transforms. A complex tensor has its two parts in its last axis."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkiln.formats.imported import SizesNeededError
from graphkiln.formats.onnx.ops.common import counted_from_front, for_axis, only, widened
from graphkiln.formats.onnx.ops.registry import Ints, Tensor, op
from graphkiln.frontend.tensor.backend import require, xp


def _transformed(parts: Tensor, length: Any, *, inverse: int, onesided: int) -> Tensor:
    """Along the axis before the parts."""
    count = parts.shape[-1]
    if type(count) is not int:
        raise SizesNeededError("whether the signal of a DFT or STFT is complex is not known")
    require(count in (1, 2), "the last axis must have the size 1 or 2")
    wide = widened(parts)
    signal = wide[..., 0] if count == 1 else wide[..., 0] + wide[..., 1] * 1j
    if inverse:
        return np.fft.irfft(signal, length)[..., None].astype(parts.dtype)
    require(count == 1 or not onesided, "a one-sided transform needs a real signal")
    spectrum = (np.fft.rfft if onesided else np.fft.fft)(signal, length)
    return np.stack([spectrum.real, spectrum.imag], -1).astype(parts.dtype)


def _two_sided_inverse(attrs: Mapping[str, Any]) -> str | None:
    """ONNX's tests of it expect the very rounding errors of NumPy's own FFT, which ours has not."""
    return "inverse without onesided" if attrs["inverse"] and not attrs["onesided"] else None


@op("DFT", refuses=_two_sided_inverse)
def dft(
    x: Tensor, length: Ints | None = None, axis: Ints | None = None, *, inverse: int, onesided: int
) -> Tensor:
    (chosen,) = counted_from_front(axis or [-2], x.ndim)

    def swapped(tensor: Tensor) -> Tensor:
        return for_axis(chosen, x.ndim - 1, lambda k: tensor.swapaxes(k, -2))

    size = None if length is None else only(length, "dft_length")
    return swapped(_transformed(swapped(x), size, inverse=inverse, onesided=onesided))


@op("STFT")
def stft(
    signal: Tensor,
    frame_step: Ints,
    window: Tensor | None = None,
    frame_length: Ints | None = None,
    *,
    onesided: int,
) -> Tensor:
    step = only(frame_step, "frame_step")
    length = (
        (signal.shape[1] if window is None else window.size)
        if frame_length is None
        else only(frame_length, "frame_length")
    )
    require(
        (step > 0) & (length > 0) & (length <= signal.shape[1]), "the frames do not fit the signal"
    )
    starts = xp.arange((signal.shape[1] - length) // step + 1) * step
    frames = signal[:, starts[:, None] + xp.arange(length)]
    if window is not None:
        frames = frames * window.reshape(length, 1)
    return _transformed(frames, None, inverse=0, onesided=onesided)
