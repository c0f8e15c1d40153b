"""Inputs that share memory with one that is written, and written ones that overlap themselves.

They are traced as views of a single input: the flat buffer that they lie in, unless all are alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from graphkiln.codegen.call.portable import is_writeable, may_overlap_itself
from graphkiln.frontend.capture.sources import Source, call
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.values import View
from graphkiln.frontend.values.view import Axis, Link
from graphkiln.ir.core import Array
from graphkiln.ir.types import DType


class Window(NamedTuple):
    """Where an array lies in its buffer, in elements."""

    start: int
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    dtype: DType
    writeable: bool

    def view(self, length: int) -> View:
        axes = (Axis(n, ((0, step),)) for n, step in zip(self.shape, self.steps, strict=True))
        return View((length,), (Link((length,), (self.start,), tuple(axes)),))


class Overlap(NamedTuple):
    """The arrays of `sources` lie in one buffer, each in its window."""

    sources: tuple[Source, ...]
    windows: tuple[Window, ...]
    overlaps_itself: bool

    def _buffer_of(self, *arrays: Array) -> Array:
        buffer, windows = _locate(arrays)
        if windows != self.windows:
            raise ValueError("the arrays overlap in another way")
        return arrays[0] if self.is_one_array else buffer

    @property
    def is_one_array(self) -> bool:
        return len(set(self.windows)) == 1 and not self.overlaps_itself

    @property
    def buffer(self) -> Source:
        return call(self._buffer_of, *self.sources, name=f"the memory of {self.sources[0]}")


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _locate(arrays: Sequence[Array]) -> tuple[Array, tuple[Window, ...]]:
    size = arrays[0].itemsize
    bounds = [byte_bounds(array) for array in arrays]
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    windows = []
    for array in arrays:
        start, *steps = (_address(array) - low, *array.strides)
        if type(array) is not np.ndarray or array.dtype != arrays[0].dtype:
            raise ValueError("their dtypes differ")
        if any(offset % size for offset in (start, *steps)):
            raise ValueError("their elements overlap in part")
        steps = [step // size for step in steps]
        writeable = is_writeable(array)
        windows.append(Window(start // size, array.shape, (*steps,), array.dtype, writeable))
    # `as_strided` goes by this flag, to which a result of `np.broadcast_arrays` is read-only.
    anchor = next((x for x in arrays if not x.__array_interface__["data"][1]), arrays[0])
    before = (_address(anchor) - low) // size
    first = np.lib.stride_tricks.as_strided(anchor, (before + 1,), (-size,))[before:]
    return np.lib.stride_tricks.as_strided(first, ((high - low) // size,), (size,)), (*windows,)


def _touching(arrays: dict[Source, Array]) -> dict[Source, Array]:
    """Those whose range of addresses meets another's, in their order."""
    bounds = {source: byte_bounds(array) for source, array in arrays.items() if array.size}
    found: set[Source | None] = set()
    reach, farthest = 0, None
    for source, (low, high) in sorted(bounds.items(), key=lambda pair: pair[1]):
        if low < reach:
            found |= {source, farthest}
        if high > reach:
            reach, farthest = high, source
    return {source: array for source, array in arrays.items() if source in found}


def find_overlaps(arrays: dict[Source, Array], written: set[Source]) -> list[Overlap]:
    """The groups of arrays whose ranges of addresses chain up with that of a written one."""
    overlaps: list[Overlap] = []
    left = _touching(arrays) if written else {}
    folded = {x: array for x, array in arrays.items() if x in written and may_overlap_itself(array)}
    left |= folded
    for start in arrays:
        if start not in written or start not in left:
            continue
        group = [(start, left.pop(start))]
        for _, member in group:
            touching = [source for source in left if np.may_share_memory(member, left[source])]
            group += [(source, left.pop(source)) for source in touching]
        if len(group) > 1 or start in folded:
            sources, members = zip(*group, strict=True)
            try:
                overlaps.append(Overlap(sources, _locate(members)[1], start in folded))
            except ValueError as reason:
                other = sources[1] if sources[1:] else "itself"
                raise TraceError(
                    f"{sources[0]} is written to and shares memory with {other}, but {reason}",
                    "Pass a copy of one of them.",
                ) from None
    return overlaps
