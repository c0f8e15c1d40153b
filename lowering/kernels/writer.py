"""Turns deferred arrays into kernels that write them to buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph import sources, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.elementwise import ELEMENTWISE, Elementwise
from graphkiln.ir.sizes import Shape, Size, maximum, symbols_of
from graphkiln.ir.target import Target
from graphkiln.ir.types import BufferType, DType
from graphkiln.lowering.kernels import siblings
from graphkiln.lowering.kernels.nest import Nest
from graphkiln.lowering.kernels.outline import Kernels
from graphkiln.lowering.kernels.places import Address, Places, Stored
from graphkiln.lowering.kernels.reshape_loops import as_epilogue, merge_loops
from graphkiln.lowering.kernels.spaces import loops_over
from graphkiln.lowering.work import is_better_unrolled, is_tiny_buffer, work_in

Destination = Callable[[Shape], Address]


def dense(buffer: Value, shape: Shape) -> Destination:
    return lambda index: Address(buffer, views.flat_offset(index, shape))


class Writer:
    """`prefix` starts the names of indices, and of no other symbol."""

    def __init__(self, entry_name: str, prefix: str, target: Target) -> None:
        self.target = target
        self.builder = GraphBuilder()
        self.places = Places()
        self.kernels = Kernels(entry_name, prefix)
        self.prefix = prefix
        self.work: Size = 0
        # The buffers that the current block may overwrite.
        self.owned: set[Value] = set()

    def allocate(self, size: Size, dtype: DType, **attrs: object) -> Value:
        buffer = self.builder.add(kernel.alloc, (), [BufferType(size, dtype)], (), **attrs).result
        self.owned.add(buffer)
        return buffer

    def compute_scalar(self, op: Op) -> None:
        """Give a scalar its register."""
        scalars = self.places.scalars
        if isinstance(op.kind, Elementwise) or op.kind in (sources.constant, sources.size):
            operands = [scalars[operand] for operand in op.operands]
            scalars[op.result] = self.builder.add(
                op.kind, operands, [op.result.type], **op.attrs
            ).result
            return
        nest = self.nest()
        element = nest.element(op.result, ())
        if nest.products or not self._fits_in_place(nest.ops):
            buffer = self.allocate(1, op.result.dtype)
            self.write(op.result, (), dense(buffer, ()))
            element = self.load_scalar(buffer)
        else:
            self.run(nest.ops)
        scalars[op.result] = element

    def load_scalar(self, buffer: Value, at: Size = 0) -> Value:
        nest = self.nest()
        element = nest.load(Address(buffer, at))
        self.run(nest.ops)
        return element

    def store(self, value: Value) -> Stored:
        """Make `value` contiguous in memory, without a copy if it is so already."""
        if value not in self.places.stored:
            loops, index = loops_over(value.shape, self.nest().names)
            if address := self.places.address(value, index):
                offset = address.at - views.flat_offset(index, value.shape)
                if symbols_of((offset,)).isdisjoint(loop.name for loop in loops):
                    whole = offset == 0 and self._fills(value, address.buffer)
                    self.places.stored[value] = Stored(address.buffer, offset, whole)
        if value not in self.places.stored:
            self.move_out(value)
        return self.places.stored[value]

    def _fills(self, view: Value, buffer: Value) -> bool:
        base = view
        while base not in self.places.stored and base.producer:
            base = base.producer.operands[0]
        return self.places.whole_buffer(base) is buffer and base.type.size == view.type.size

    def copy(self, value: Value) -> Value:
        buffer = self.allocate(value.type.size, value.dtype)
        self.write(value, value.shape, dense(buffer, value.shape))
        return buffer

    def move_out(self, value: Value) -> None:
        """Give `value` a new buffer, so that it no longer depends on any other."""
        self.places.stored[value] = Stored(self.copy(value))

    def make_addressable(self, value: Value) -> None:
        if self.places.address(value, (0,) * value.type.rank) is None:
            self.move_out(value)

    def write(self, value: Value, shape: Shape, destination: Destination) -> None:
        """Write `value`, an array of `shape` or a scalar, which may read the destination."""
        while not self.write_in_place(value, shape, destination):
            self.move_out(value)

    def write_in_place(self, value: Value, shape: Shape, destination: Destination) -> bool:
        """Write `value`, unless that would change elements that it has yet to read."""
        ops = self._nest_writing(value, shape, destination)
        self.run(ops or [])
        return ops is not None

    def _nest_writing(
        self, value: Value, shape: Shape, destination: Destination
    ) -> list[Op] | None:
        source, buffer = value.producer, destination((0,) * len(shape)).buffer
        # To LLVM, what is unset on the stack may be one number for a check and another after it.
        may_stay_unset = value.shape and not is_tiny_buffer(buffer.type)
        if 0 in shape or (source and source.kind is sources.empty and may_stay_unset):
            return []
        nest = self.nest()
        nest.for_each(shape, lambda at: nest.store(nest.element(value, at), destination(at)))
        ops: list[Op] | None = nest.ops
        at = [position for product in nest.products for position in product.at]
        merge_loops(nest.ops, at)
        if nest.products and (ops := as_epilogue(nest, tuple(at))) is None:
            self.move_out(nest.products[-1].value)
            return self._nest_writing(value, shape, destination)
        assert ops is not None
        return None if shape and _overwrites_its_input(ops, buffer) else ops

    def write_rows(self, main: tuple[Value, Destination], *ends: tuple[Value, Destination]) -> None:
        """Write an array, and short `ends` with the same rows. None may read what is written."""

        def write(nest: Nest, row: Shape, value: Value, destination: Destination) -> None:
            def put(column: Shape) -> None:
                nest.store(nest.element(value, row + column), destination(row + column))

            if value.shape[-1] != 0:
                # An ordered loop is not vectorised.
                nest.for_each(value.shape[-1:], put, () if value is main[0] else (0,))

        def write_row(nest: Nest, row: Shape) -> None:
            for piece in (main, *ends):
                write(nest, row, *piece)

        self._for_each(main[0].shape[:-1], write_row, ())

    def scatter(self, op: Op, buffer: Value) -> None:
        """Make the stores of `op`, whose result is `buffer` and whose operands do not read that."""
        _, value, *indices = op.operands
        rank = indices[0].type.rank

        def put(nest: Nest, index: Shape) -> None:
            address, offset = nest.indirect(op.result, indices, index)
            element = nest.element(value, index)
            if op.attrs["combine"] != "assign":
                old = nest.load(address, offset, index=index)
                element = nest.apply(ELEMENTWISE[op.attrs["combine"]], old, element)
            nest.store(element, address, offset)

        self.places.stored[op.result] = Stored(buffer)
        self._for_each(indices[0].shape + op.result.shape[len(indices) :], put, range(rank))

    def scan(self, op: Op) -> None:
        (source,), axis, shape = op.operands, op.attrs["axis"], op.result.shape
        buffer = self.allocate(op.result.type.size, op.result.dtype)
        place = dense(buffer, shape)

        def along(sizes: Shape, size: Size) -> Shape:
            return (*sizes[:axis], size, *sizes[axis + 1 :])

        def advance(nest: Nest, before: Shape, total: Value) -> Value:
            index = along(before, before[axis] + 1)
            total = nest.apply(ELEMENTWISE[op.attrs["combine"]], total, nest.element(source, index))
            nest.store(total, place(index))
            return total

        def start(nest: Nest, index: Shape) -> None:
            nest.store(first := nest.element(source, index), place(index))
            if in_registers:
                nest.carry(rest, first, lambda k, total: advance(nest, along(index, k), total))

        # Along any other axis, whole rows are combined with the row before.
        in_registers, rest = axis == len(shape) - 1, maximum(shape[axis] - 1, 0)
        self._for_each(along(shape, shape[axis] - rest), start, (axis,))
        if not in_registers:
            self._for_each(
                along(shape, rest),
                lambda nest, at: advance(nest, at, nest.load(place(at))),
                (axis,),
            )
        self.places.stored[op.result] = Stored(buffer)

    def _for_each(
        self, shape: Shape, body: Callable[[Nest, Shape], object], ordered: Sequence[int]
    ) -> None:
        if 0 in shape:
            return
        nest = self.nest()
        nest.for_each(shape, lambda index: body(nest, index), ordered)
        if nest.products:
            self.move_out(nest.products[0].value)
            self._for_each(shape, body, ordered)
        else:
            self.run(nest.ops)

    def nest(self) -> Nest:
        return Nest(self.places, self.prefix, self.builder.location)

    def _fits_in_place(self, ops: list[Op]) -> bool:
        return not any(op.regions for op in ops) or is_better_unrolled(ops, self.target)

    def run(self, ops: list[Op]) -> None:
        if self._fits_in_place(ops):
            self.builder.block.ops += ops
        else:
            self.work += work_in(ops)
            region = Block()
            region.ops = ops
            self.builder.add(siblings.nest, regions=[region])

    def outline(self, body: Block) -> None:
        """Turn the finished function's nests into launches of kernels."""
        if not self.target.bare_metal:
            siblings.join_siblings(body)
        self._outline(body)

    def _outline(self, block: Block) -> None:
        for position, op in enumerate(block.ops):
            if op.kind is siblings.nest:
                block.ops[position] = self.kernels.launch(op.regions[0].ops, op.location)
            for region in block.ops[position].regions:
                self._outline(region)


def _overwrites_its_input(ops: list[Op], buffer: Value) -> bool:
    uses = [op for outer in ops for op in outer.walk() if buffer in op.operands]
    (store,) = (op for op in uses if op.kind is kernel.store)
    return any(
        op.kind is not kernel.load or len(op.operands) > 1 or op.attrs["at"] != store.attrs["at"]
        for op in uses
        if op is not store
    )
