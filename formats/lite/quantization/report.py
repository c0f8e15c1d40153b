"""What quantisation did to each layer."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphkiln.ir.core import Array


class Comparison:
    """Collects how far int8 results are from float ones."""

    def __init__(self) -> None:
        self.signal = self.noise = self.largest = 0.0

    def add(self, exact: Array, rounded: Array) -> None:
        reference = exact.astype(np.float64)
        errors = np.where(exact == rounded, 0, rounded - reference)
        self.signal += float(np.square(reference[np.isfinite(reference)]).sum())
        self.noise += float(np.square(errors).sum())
        self.largest = max(self.largest, float(abs(errors).max(initial=0)))

    @property
    def relative(self) -> float:
        return math.sqrt(self.noise / self.signal) if self.signal else self.noise and math.inf


class LayerReport(NamedTuple):
    """Errors are against the float function on the samples, and include those of earlier layers.

    `error` is the root mean square error over that of the float result. `scale` and `zero_point`
    are None if the layer's result goes on in floats.
    """

    name: str
    location: str
    weights: tuple[int, ...]
    scale: float | None
    zero_point: int | None
    error: float
    largest_error: float


class OutputReport(NamedTuple):
    name: str
    error: float
    largest_error: float


class Report(NamedTuple):
    """The bytes are those of all constants: weights, biases and scales."""

    layers: tuple[LayerReport, ...]
    outputs: tuple[OutputReport, ...]
    left_in_float: tuple[str, ...]
    float_bytes: int
    quantized_bytes: int

    def __str__(self) -> str:
        rows = [("layer", "source", "weights", "scale", "zero point", "error", "largest error")]
        for name, location, weights, scale, zero_point, *errors in self.layers:
            steps = ("float", "") if scale is None else (f"{scale:.3g}", str(zero_point))
            rows.append((name, location, "x".join(map(str, weights)), *steps, *_shown(*errors)))
        rows += [(name, "", "", "", "", *_shown(*errors)) for name, *errors in self.outputs]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [f"left in float: {what}" for what in self.left_in_float]
        ratio = self.float_bytes / self.quantized_bytes
        sizes = f"{self.float_bytes:,} bytes in float, {self.quantized_bytes:,} now"
        return "\n".join([*lines, f"constants: {sizes} ({ratio:.1f} times smaller)"])


def _shown(error: float, largest: float) -> tuple[str, str]:
    return f"{error:.2%}", f"{largest:.3g}"
