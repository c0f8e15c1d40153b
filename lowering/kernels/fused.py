"""Makes the kernels of fused attention and of an LSTM's steps."""

from __future__ import annotations

from collections import Counter

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import recurrence, sources, views
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.sizes import Shape, Size, symbol
from graphkiln.ir.types import BufferType, TensorType, scalar_type
from graphkiln.lowering.kernels.nest import Nest
from graphkiln.lowering.kernels.places import Address, Stored
from graphkiln.lowering.kernels.spaces import loops_over
from graphkiln.lowering.kernels.writer import Writer, dense


def _address(writer: Writer, value: Value, *index: Size) -> Address:
    address = writer.places.address(value, index)
    assert address is not None
    return address


def _region(ops: list[Op], *yielded: Value) -> Block:
    block = Block()
    block.ops = [*ops, Op(kernel.yield_, yielded)]
    return block


def write_attention(writer: Writer, op: Op) -> None:
    (queries, keys, values, *others), program = op.operands, op.attrs["program"]
    places, nest, shape = writer.places, writer.nest(), program.arguments[0].shape
    loops, index = loops_over((*shape, queries.shape[-1], values.shape[-1]), nest.names)
    *batch, row, key, depth, column = index

    # To the program, every row of the scores is the one buffer that holds the current row.
    line = Value(TensorType(shape[-1:], queries.dtype))
    room = Op(kernel.alloc, (), [BufferType(shape[-1], line.dtype)], location=op.location)
    places.stored[line] = Stored(room.result)
    attrs = {"shape": shape, "axes": (len(shape) - 1,)}
    scores = Op(views.broadcast, [line], [program.arguments[0].type], attrs).result
    copier = Copier()
    copier.values.update(zip(program.arguments, [scores, *others], strict=True))
    *ops, end = copier.ops(program.ops)
    weights, *ceilings = end.operands
    places.scratch_axes |= dict.fromkeys(_read_twice(ops, shape), attrs["axes"])

    def weigh(at: Shape) -> None:
        nest.store(nest.element(weights, (*batch, row, *at)), Address(room.result, *at))

    nest.for_each(line.shape, weigh)
    probe = Nest(places, writer.prefix, op.location)
    probe.names = nest.names
    highest = [probe.element(x, (*batch, row)) for x in ceilings]

    result = writer.allocate(op.result.type.size, op.result.dtype)
    turned = tuple((*batch, row, column)[axis] for axis in op.attrs["order"])
    addresses = {
        "queries_at": _address(writer, queries, *batch, row, depth),
        "keys_at": _address(writer, keys, *batch, depth, key),
        "values_at": _address(writer, values, *batch, key, column),
        "result_at": dense(result, op.result.shape)(turned),
    }
    indices, extents = zip(*loops, strict=True)
    attrs = {"indices": indices, "extents": extents} | {k: x.at for k, x in addresses.items()}
    regions = [_region([room, *nest.ops]), _region(probe.ops, *highest)]
    buffers = [address.buffer for address in addresses.values()]
    writer.run([Op(kernel.attend, buffers, (), attrs, regions, op.location)])
    places.stored[op.result] = Stored(result)


def _read_twice(ops: list[Op], shape: Shape) -> list[Value]:
    """The rows that both a reduction and a later loop would compute."""
    readers = Counter(x for op in ops for x in set(op.operands))
    reduced = (op.operands[0] for op in ops if "combine" in op.attrs)
    return [
        x
        for x in reduced
        if readers[x] > 1 and x.shape == shape and x.producer
        if isinstance(x.producer.kind, ew.Elementwise)
    ]


def write_lstm(writer: Writer, op: Op) -> None:
    projected, panels, hidden, cell, *masks = op.operands
    (batch, time, _), units, nest = projected.shape, hidden.shape[1], writer.nest()
    buffer = writer.allocate(op.result.type.size, op.result.dtype)

    def state(slot: Size, index: Shape) -> Address:
        return dense(buffer, op.result.shape)((index[0], slot, index[1]))

    writer.write(hidden, hidden.shape, lambda at: state(recurrence.FIRST_HIDDEN, at))
    writer.write(cell, cell.shape, lambda at: state(recurrence.CELL, at))
    indices = tuple(next(nest.names) for _ in range(3))
    row, step, unit = map(symbol, indices)
    before = [
        state(slot, (row, unit)) for slot in (recurrence.FIRST_HIDDEN + step, recurrence.CELL)
    ]
    sums, clip = [Value(scalar_type(hidden.dtype)) for _ in recurrence.GATES], op.attrs["clip"]
    gates = {
        name: nest.apply(ew.add, nest.element(projected, (row, step, k * units + unit)), sums[k])
        for k, name in enumerate(op.attrs["gates"])
    }
    limit = nest.apply(sources.constant, value=clip) if clip else None
    following = recurrence.next_state(nest.apply, gates, nest.load(before[1]), limit)
    after = state(recurrence.FIRST_OUTPUT + step, (row, unit)), before[1]
    for new, source, destination in zip(following, before, after, strict=True):
        for mask in masks:
            new = nest.apply(ew.select, nest.element(mask, (row, step)), new, nest.load(source))
        nest.store(new, destination)

    epilogue, weights = _region(nest.ops), writer.store(panels)
    epilogue.arguments = sums
    attrs = {"indices": indices, "extents": (batch, time, units), "band": op.attrs["band"]}
    attrs |= {"left_at": state(recurrence.FIRST_HIDDEN + step, (row, 0)).at}
    attrs |= {"right_at": weights.offset}
    writer.run([Op(kernel.recur, [buffer, weights.buffer], (), attrs, [epilogue], op.location)])
    writer.places.stored[op.result] = Stored(buffer)
