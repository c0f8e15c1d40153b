"""Views as index maps: which element of a storage each element of an array is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphkiln.ir.core import Array
from graphkiln.ir.sizes import Shape, Size, evaluate, symbols_of


class Axis(NamedTuple):
    """One step along it moves each listed axis of the source by the step beside it.

    A new or broadcast axis moves none, and a diagonal moves two.
    """

    size: Size
    moves: tuple[tuple[int, Size], ...] = ()


class Link(NamedTuple):
    """An affine map into the array before it, once that is reshaped to `source`."""

    source: Shape
    starts: Shape
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> Shape:
        return tuple([axis.size for axis in self.axes])


class Cut(NamedTuple):
    """A selection along one axis. A `size` of None takes one element and drops the axis."""

    start: Size
    step: Size = 1
    size: Size | None = None


@lru_cache(maxsize=1024)
def _identity(shape: Shape) -> Link:
    axes = tuple([Axis(size, ((k, 1),)) for k, size in enumerate(shape)])
    return Link(shape, (0,) * len(shape), axes)


class View(NamedTuple):
    """A chain of index maps into a storage of the shape `base`. Only a reshape adds a link.

    `part` is "real" or "imag" in a view of one part of complex elements.
    """

    base: Shape
    links: tuple[Link, ...]
    part: str | None = None

    @staticmethod
    @lru_cache(maxsize=1024)
    def whole(shape: Shape) -> View:
        return View(shape, (_identity(shape),))

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.links[-1].axes

    @property
    def shape(self) -> Shape:
        return self.links[-1].shape

    @property
    def is_whole(self) -> bool:
        return self.links == (_identity(self.base),) and not self.part

    @property
    def is_permutation(self) -> bool:
        """Whether it is the whole storage, with its axes in any order."""
        link, whole = self.links[0], _identity(self.base)
        in_order = link._replace(axes=tuple(sorted(link.axes, key=_moved_axes)))
        return len(self.links) == 1 and in_order == whole and not self.part

    @property
    def symbols(self) -> frozenset[str]:
        return symbols_of(self.sizes())

    def with_axes(self, axes: Sequence[Axis], starts: Shape | None = None) -> View:
        last = self.links[-1]
        link = Link(last.source, last.starts if starts is None else starts, tuple(axes))
        return View(self.base, (*self.links[:-1], link), self.part)

    def cut(self, cuts: Mapping[int, Cut]) -> View:
        starts, axes = list(self.links[-1].starts), []
        for position, axis in enumerate(self.axes):
            cut = cuts.get(position)
            if cut is None:
                axes.append(axis)
                continue
            for moved, step in axis.moves:
                starts[moved] += cut.start * step
            if cut.size is not None:
                scale = 1 if cut.size == 1 else cut.step
                axes.append(Axis(cut.size, tuple([(k, step * scale) for k, step in axis.moves])))
        return self.with_axes(axes, tuple(starts))

    def transposed(self, order: Sequence[int]) -> View:
        axes = self.axes
        return self.with_axes([axes[k] for k in order])

    def diagonal(self, first: int, second: int) -> View:
        """Two axes of one size are replaced by their diagonal, which comes last."""
        axes = self.axes
        others = [axis for k, axis in enumerate(axes) if k not in (first, second)]
        joined = Axis(axes[first].size, axes[first].moves + axes[second].moves)
        return self.with_axes([*others, joined])

    def reshaped(self, shape: Shape) -> View:
        long_axes = [axis for axis in self.axes if axis.size != 1]
        if [axis.size for axis in long_axes] == [size for size in shape if size != 1]:
            if shape == self.shape:
                return self
            kept = iter(long_axes)
            return self.with_axes([Axis(1) if size == 1 else next(kept) for size in shape])
        last = self.links[-1]
        earlier = self.links[:-1] if last == _identity(last.source) else self.links
        return View(self.base, (*earlier, _identity(shape)), self.part)

    def through(self, outer: View) -> View:
        """This view, of a storage that is itself the view `outer` of another."""
        first, last = self.links[0], outer.links[-1]
        if first.source != self.base:
            return View(outer.base, (*outer.links, *self.links), self.part or outer.part)
        starts = outer.cut(dict(enumerate(map(Cut, first.starts)))).links[-1].starts
        axes = tuple(
            Axis(size, tuple((k, by * step) for at, by in moves for k, step in last.axes[at].moves))
            for size, moves in first.axes
        )
        links = (*outer.links[:-1], Link(last.source, starts, axes), *self.links[1:])
        return View(outer.base, links, self.part or outer.part)

    def sizes(self) -> list[Size]:
        """Every size, start and step in the view."""
        found = list(self.base)
        for link in self.links:
            found += link.source + link.starts
            for axis in link.axes:
                found += [axis.size, *(step for _, step in axis.moves)]
        return found

    def with_sizes(self, sizes: Sequence[Size]) -> View:
        """The view of the same structure whose `sizes()` are `sizes`."""
        rest = iter(sizes)

        def shape(like: Shape) -> Shape:
            return tuple([next(rest) for _ in like])

        def axis(like: Axis) -> Axis:
            return Axis(next(rest), tuple([(moved, next(rest)) for moved, _ in like.moves]))

        def link(like: Link) -> Link:
            return Link(shape(like.source), shape(like.starts), tuple(map(axis, like.axes)))

        return View(shape(self.base), tuple(map(link, self.links)), self.part)

    def subscript(self) -> tuple[Any, ...] | None:
        """The constant basic index that makes this view of its base, if there is one."""
        link = self.links[-1]
        if len(self.links) > 1 or link.source != self.base or self.part:
            return None
        index: list[Any] = list(link.starts)
        moved = [number for axis in link.axes for number in _moved_axes(axis)]
        if moved != sorted(set(moved)) or not all(type(start) is int for start in index):
            return None
        for axis in link.axes:
            match axis:
                case Axis(int(size), ((number, int(step)),)) if size and step:
                    stop = index[number] + size * step
                    index[number] = slice(index[number], stop if stop >= 0 else None, step)
                case _:
                    return None
        return (*index, ...)

    def replay(self, array: Array, symbols: Mapping[str, int]) -> Array:
        """The same view of a real array."""
        for link in self.links:
            array = array.reshape([evaluate(size, symbols) for size in link.source])
            strides = [
                sum(array.strides[moved] * evaluate(step, symbols) for moved, step in axis.moves)
                for axis in link.axes
            ]
            from_corner: Any = (*(slice(evaluate(at, symbols), None) for at in link.starts), ...)
            shape = [evaluate(size, symbols) for size in link.shape]
            array = np.lib.stride_tricks.as_strided(array[from_corner], shape, strides)
        return array.imag if self.part == "imag" else array.real if self.part else array


def _moved_axes(axis: Axis) -> list[int]:
    return [moved for moved, _ in axis.moves]
