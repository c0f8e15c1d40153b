"""Builds one loop nest, by asking deferred arrays for single elements.

Each scalar op lands in the outermost loop that has its operands. That alone turns a softmax into
one loop over rows, holding two reductions and a map.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Location, Op, OpKind, Value
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import indexing, sources, views
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import (
    Shape,
    Size,
    coefficient,
    maximum,
    product,
    substitute,
    symbol,
    symbols_of,
)
from graphkiln.ir.types import INT64, BufferType, Type, scalar_type
from graphkiln.lowering.kernels.contractions import contract, locate, padded_axes, remap_padded
from graphkiln.lowering.kernels.places import Address, Places
from graphkiln.lowering.kernels.spaces import (
    REDUCTIONS,
    Loop,
    interleave,
    loops_over,
    reduced_axes,
    source_index,
)

_UINT64 = np.dtype(np.uint64)


class _Level:
    """The body of one open loop, or the ops before all loops."""

    def __init__(self, loop: Loop | None) -> None:
        self.loop = loop
        self.block = Block()
        self.built: dict[object, Value] = {}


class Product(NamedTuple):
    """A deferred contraction that the nest reads, and the stand-in for its element."""

    value: Value
    at: Shape
    element: Value


class Nest:
    def __init__(self, places: Places, prefix: str, location: Location | None) -> None:
        self.places = places
        self.location = location
        self.names = (f"{prefix}{number}" for number in itertools.count())
        self.products: list[Product] = []
        self._levels = [_Level(None)]
        self._depths: dict[Value, int] = {}

    @property
    def ops(self) -> list[Op]:
        return self._levels[0].block.ops

    def _depth(self, index: Shape = (), operands: Sequence[Value] = ()) -> int:
        names = symbols_of(index)
        loops = (
            n for n, level in enumerate(self._levels) if level.loop and level.loop.name in names
        )
        return max((0, *loops, *[self._depths.get(operand, 0) for operand in operands]))

    def _add(
        self,
        depth: int,
        kind: OpKind,
        operands: Sequence[Value] = (),
        types: Sequence[Type] = (),
        regions: Sequence[Block] = (),
        **attrs: Any,
    ) -> Op:
        op = Op(kind, operands, types, attrs, regions, self.location)
        self._levels[depth].block.ops.append(op)
        self._depths.update(dict.fromkeys(op.results, depth))
        return op

    def apply(self, kind: Primitive, *operands: Value, **attrs: object) -> Value:
        type_ = kind.infer(*[operand.type for operand in operands], **attrs)
        return self._add(self._depth((), operands), kind, operands, [type_], (), **attrs).result

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.apply(sources.constant, value=np.array(size, INT64))
        return self._add(
            self._depth((size,)), sources.size, (), [scalar_type(INT64)], value=size
        ).result

    def load(self, address: Address, *offset: Value, index: Shape = ()) -> Value:
        depth = self._depth((address.at, *index), (address.buffer, *offset))
        types = [scalar_type(address.buffer.dtype)]
        return self._add(depth, kernel.load, (address.buffer, *offset), types, at=address.at).result

    def store(self, element: Value, address: Address, *offset: Value) -> None:
        operands = (element, address.buffer, *offset)
        self._add(len(self._levels) - 1, kernel.store, operands, at=address.at)

    def for_each(
        self, shape: Shape, body: Callable[[Shape], object], ordered: Sequence[int] = ()
    ) -> None:
        """Run `body(index)` through `shape`, in order along the axes in `ordered`."""
        loops, index = loops_over(shape, self.names)
        in_order = symbols_of(index[axis] for axis in ordered)
        self._levels += map(_Level, loops)
        body(index)
        for loop in reversed(loops):
            self._close(loop, kernel.for_, (), (), ordered=loop.name in in_order)

    def carry(self, extent: Size, first: Value, body: Callable[[Size, Value], Value]) -> None:
        """Run `body(index, carried)` in order. It gives the value for the next pass."""
        loop = Loop(next(self.names), extent)
        self._levels.append(level := _Level(loop))
        level.block.arguments.append(carried := Value(first.type))
        self._depths[carried] = len(self._levels) - 1
        following = body(symbol(loop.name), carried)
        self._close(loop, kernel.for_, [following], (), ordered=True).operands = (first,)

    def _close(
        self,
        loop: Loop,
        kind: OpKind,
        yielded: Sequence[Value],
        types: Sequence[Type],
        **attrs: object,
    ) -> Op:
        block = self._levels.pop().block
        block.ops.append(Op(kernel.yield_, yielded))
        depth = len(self._levels) - 1
        return self._add(
            depth, kind, (), types, [block], index=loop.name, extent=loop.extent, **attrs
        )

    @contextmanager
    def _outside(self, depth: int) -> Iterator[None]:
        """Set aside the loops that lie deeper than `depth`."""
        inner = self._levels[depth + 1 :]
        del self._levels[depth + 1 :]
        yield
        self._levels += inner

    def element(self, value: Value, index: Shape) -> Value:
        """Built at most once, with only the loops open that `index` needs."""
        scalar = self.places.scalars.get(value)
        index = index if scalar is None else ()
        depth, key = self._depth(index), (value, index)
        built = self._levels[depth].built
        if key in built:
            return built[key]
        # A chain of ops recurses through here, so it takes as few of Python's frames as it can.
        with self._outside(depth):
            if scalar is not None:
                built[key] = self._capture(scalar)
            elif (address := self.places.address(value, index)) is not None:
                built[key] = self.load(address, index=index)
            elif value in self.places.scratch_axes:
                built[key] = self.load(self._in_scratch(value, index))
            else:
                built[key] = self._compute(value, index)
        return built[key]

    def _capture(self, scalar: Value) -> Value:
        op = scalar.producer
        is_constant = op is not None and op.kind is sources.constant
        return self.apply(sources.constant, **op.attrs) if op and is_constant else scalar

    def _in_scratch(self, value: Value, index: Shape) -> Address:
        """Where an element is, in a row that is filled the first time it is asked for."""
        axes = self.places.scratch_axes[value]
        fixed = tuple(at for axis, at in enumerate(index) if axis not in axes)
        row = tuple(value.shape[axis] for axis in axes)
        depth, key = self._depth(fixed), (value, "row", fixed)
        built = self._levels[depth].built

        def fill(at: Shape) -> None:
            element = self._compute(value, interleave(fixed, axes, at))
            self.store(element, Address(built[key], views.flat_offset(at, row)))

        if key not in built:
            type_ = BufferType(product(row), value.dtype)
            with self._outside(depth):
                built[key] = self._add(depth, kernel.alloc, (), [type_]).result
                self.for_each(row, fill)
        return Address(built[key], views.flat_offset(tuple(index[k] for k in axes), row))

    def _compute(self, value: Value, index: Shape) -> Value:
        op = value.producer
        assert op is not None and isinstance(op.kind, Primitive)
        outer, self.location = self.location, op.location
        if isinstance(op.kind, views.View):
            element = self.element(op.operands[0], source_index(op, index))
        elif op.kind is sources.iota:
            element = self.size(index[0])
        elif op.kind is sources.empty:
            element = self.apply(sources.constant, value=np.zeros((), value.dtype))
        elif op.kind in REDUCTIONS:
            element = self._reduce(op, index)
        elif op.kind is indexing.gather:
            source, *indices = op.operands
            address, offset = self.indirect(source, indices, index)
            element = self.load(address, offset, index=index)
        elif op.kind is remap_padded:
            element = self._padded_element(op, index)
        elif op.kind is contract:
            element = Value(scalar_type(value.dtype))
            self._depths[element] = self._depth(index)
            self.products.append(Product(value, index, element))
        else:
            element = self.apply(
                op.kind, *[self.element(x, index) for x in op.operands], **op.attrs
            )
        self.location = outer
        return element

    def _reduce(self, op: Op, index: Shape) -> Value:
        (source,), axes = op.operands, reduced_axes(op)
        loops, inner = loops_over(tuple(source.shape[axis] for axis in axes), self.names)
        combine = op.attrs.get("combine", op.kind.name.removeprefix("graph."))
        if not loops:
            # Even one element is combined with the identity: the sum of -0.0 alone is 0.0.
            loops = [Loop(next(self.names), 1)]
        self._levels += map(_Level, loops)
        element = self.element(source, interleave(index, axes, inner))
        for loop in reversed(loops):
            types = [scalar_type(op.result.dtype)]
            element = self._close(loop, kernel.reduce, [element], types, combine=combine).result
        return element

    def _padded_element(self, op: Op, index: Shape) -> Value:
        """Reads the nearest element, and replaces it if it is not the one that was asked for."""
        (source,), at = op.operands, locate(op.attrs["index"], index)
        wanted = {axis: self.size(at[axis]) for axis in padded_axes(op.attrs["padding"])}
        nearest = {axis: self._clamped(x, source.shape[axis]) for axis, x in wanted.items()}
        tests = (self.apply(ew.equal, x, nearest[axis]) for axis, x in wanted.items())
        inside = reduce(partial(self.apply, ew.bitwise_and), tests)
        element = self.load(*self._computed_address(source, at, nearest), index=at)
        fill = self.apply(sources.constant, value=np.array(op.attrs["fill"], source.dtype))
        return self.apply(ew.select, inside, element, fill)

    def indirect(
        self, array: Value, indices: Sequence[Value], index: Shape
    ) -> tuple[Address, Value]:
        """Where `array[indices][index]` is: a linear address, and an offset that is computed."""
        rank = indices[0].type.rank
        # The graph has checked the range. This is for vector lanes beyond the end of a loop.
        positions = {
            axis: self._within(self.element(x, index[:rank]), array.shape[axis])
            for axis, x in enumerate(indices)
        }
        return self._computed_address(array, (0,) * len(indices) + index[rank:], positions)

    def _within(self, position: Value, length: Size) -> Value:
        """`position`, or else the last one."""
        pair = position, self.size(maximum(length - 1, 0))
        least = self.apply(ew.minimum, *(self.apply(ew.bitcast, x, dtype=_UINT64) for x in pair))
        return self.apply(ew.bitcast, least, dtype=INT64)

    def _clamped(self, position: Value, length: Size) -> Value:
        position = self.apply(ew.minimum, position, self.size(length - 1))
        return self.apply(ew.maximum, position, self.size(0))

    def _computed_address(
        self, array: Value, index: Shape, positions: dict[int, Value]
    ) -> tuple[Address, Value]:
        """Where the element at `index` is, if `positions` replace some of its axes."""
        names = {axis: f"#{axis}" for axis in positions}
        index = tuple(symbol(names[axis]) if axis in names else at for axis, at in enumerate(index))
        address = self.places.address(array, index)
        assert address is not None
        terms = [
            self.apply(ew.multiply, positions[axis], self.size(coefficient(address.at, name)))
            for axis, name in names.items()
        ]
        at = substitute(address.at, dict.fromkeys(names.values(), 0))
        return address._replace(at=at), reduce(partial(self.apply, ew.add), terms)
