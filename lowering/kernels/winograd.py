"""Chooses Winograd's F(2x2, 3x3) for a convolution, and transforms its constant filter.

It makes 2 by 2 results with 16 multiplications instead of 36. Its factors are 1 and 1/2, so it
rounds about as much as a plain sum does, which larger tiles would not.
"""

from __future__ import annotations

import numpy as np

from graphkiln.ir.core import Array, Op
from graphkiln.ir.graph import convolution
from graphkiln.ir.recipes import repeatable
from graphkiln.ir.target import Target
from graphkiln.ir.types import FLOAT32
from graphkiln.lowering.kernels.contractions import Contraction

# With fewer channels the transforms cost what is saved, and with more a strip outgrows L1.
_FEWEST_CHANNELS, _MOST_CHANNELS = 32, 1024
# A smaller image leaves too many of its tiles half empty.
_SHORTEST_SIDE = 6

_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_SIGN_PLACES = 4 ** np.arange(9, dtype=FLOAT32)


def suits_winograd(op: Op, filter_: Array, target: Target) -> bool:
    if op.kind is not convolution.convolve or op.attrs["groups"] != 1 or op.result.dtype != FLOAT32:
        return False
    *window, inputs, outputs = filter_.shape
    lanes = target.lanes(FLOAT32.itemsize)
    return (
        (*window, *op.attrs["strides"], *op.attrs["dilation"]) == (3, 3, 1, 1, 1, 1)
        and all(n >= _FEWEST_CHANNELS and n % lanes == 0 for n in (inputs, outputs))
        and inputs <= _MOST_CHANNELS
        and not any(isinstance(n, int) and n < _SHORTEST_SIDE for n in op.attrs["sizes"])
        and bool(np.isfinite(filter_).all())
    )


@repeatable
def transformed_filter(filter_: Array) -> Array:
    """A matrix for each element of a 4 by 4 patch, and then one of the signs of the nine taps.

    Each sign is raised by one, and takes two bits of a whole number.
    """
    both_axes = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM)
    matrices = np.empty((17, *filter_.shape[2:]), FLOAT32)
    # A few channels at a time stay in the cache.
    for first in range(0, filter_.shape[2], _FEWEST_CHANNELS):
        part = slice(first, first + _FEWEST_CHANNELS)
        taps = np.asarray(filter_[:, :, part], FLOAT32).reshape(9, -1, filter_.shape[3])
        matrices[:-1, part] = np.tensordot(both_axes, taps, 1)
        matrices[-1, part] = np.tensordot(_SIGN_PLACES, np.sign(taps) + 1, 1)
    return matrices


def in_whole_tiles(form: Contraction) -> Contraction:
    """The last patch of an odd size reaches one element further. The schedule finds the filter."""
    batch, *spatial, channels = form.padding
    padding = (batch, *((low, high + 1) for low, high in spatial), channels)
    return form._replace(padding=padding, right_index=(0,))
