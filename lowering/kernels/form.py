"""Walks a graph in program order, and gives each array a buffer or defers it to its readers."""

from __future__ import annotations

from graphkiln.ir import kernel
from graphkiln.ir.core import RETURN, Block, Func, Module, Op, Value, free_values
from graphkiln.ir.graph import control, host, indexing, recurrence, reductions, sources, views
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.graph.versions import written_versions
from graphkiln.ir.signature import Input, Signature
from graphkiln.ir.sizes import symbols_of
from graphkiln.ir.symbols import bare_symbols
from graphkiln.ir.target import Target
from graphkiln.ir.types import BufferType
from graphkiln.lowering.kernels.contractions import attend
from graphkiln.lowering.kernels.fused import write_attention, write_lstm
from graphkiln.lowering.kernels.fusion import addressed_operands, plan_fusion
from graphkiln.lowering.kernels.joining import Joiner
from graphkiln.lowering.kernels.ownership import Ownership, is_plain_allocation
from graphkiln.lowering.kernels.places import Stored
from graphkiln.lowering.kernels.regions import Regions
from graphkiln.lowering.kernels.spaces import is_linear_view
from graphkiln.lowering.kernels.windows import update_window
from graphkiln.lowering.kernels.writer import Writer, dense


def form_kernels(module: Module, target: Target) -> Module:
    return _Former(module.entry, target).module()


def _unused_prefix(function: Func) -> str:
    names = bare_symbols(function.body.arguments)
    for op in function.body.walk():
        if op.kind is control.bind:
            names.append(op.attrs["symbol"])
        for region in op.regions:
            names += bare_symbols([*region.arguments, *op.results])
    prefix = "i"
    while any(name.startswith(prefix) for name in names):
        prefix = "_" + prefix
    return prefix


def _is_filler(op: Op) -> bool:
    """Whether `op` is as cheap to write again as to copy."""
    return op.kind is sources.empty or (op.kind is views.broadcast and not op.operands[0].shape)


class _Former:
    def __init__(self, function: Func, target: Target) -> None:
        self.function = function
        self.target = target
        self.sizes = tuple(bare_symbols(function.body.arguments))
        self.writer = Writer(function.name, _unused_prefix(function), target)
        self.builder, self.places = self.writer.builder, self.writer.places
        self.memory = Ownership(self.writer, self.sizes)
        self.joiner = Joiner(self.writer, self.sizes)
        self.regions = Regions(self.memory, self.lower_block, self.sizes)

    def module(self) -> Module:
        function, body = self.function, self.builder.block
        arguments, written = function.body.arguments, function.attrs["written"]
        count = len(function.result_types) - len(written)
        outputs, finals = function.body.yielded[:count], function.body.yielded[count:]
        names = enumerate(function.attrs["inputs"])
        inputs = tuple(Input(name, arguments[k].type, k in written) for k, name in names)
        signature = Signature(self.sizes, inputs, tuple(x.type for x in outputs))

        body.arguments = [Value(BufferType(x.type.size, x.dtype)) for x in arguments]
        for argument, buffer in zip(arguments, body.arguments, strict=True):
            self.receive(argument, buffer)
        homes = [body.arguments[position] for position in written]
        self.memory.reserved.update(zip(homes, written_versions(function), strict=True))
        self.writer.owned.update(homes)
        self.lower_block(function.body)
        body.arguments += [self.output(signature, k, value) for k, value in enumerate(outputs)]
        self.memory.deliver(finals, homes)
        self.builder.add(RETURN)
        self.writer.outline(body)

        has_loops = any(op.kind is control.while_ for op in body.walk())
        known = not has_loops and symbols_of((self.writer.work,)).issubset(self.sizes)
        attrs = signature._replace(work=self.writer.work if known else -1).to_attrs()
        entry = Func(function.name, body, (), {**attrs, "fastmath": function.attrs["fastmath"]})
        return Module("kernel", [*self.writer.kernels.functions.values(), entry])

    def receive(self, value: Value, buffer: Value) -> None:
        if value.shape:
            self.places.stored[value] = Stored(buffer)
        else:
            self.places.scalars[value] = self.writer.load_scalar(buffer)

    def output(self, signature: Signature, number: int, value: Value) -> Value:
        """The argument that receives `value`: the buffer that already holds it, where possible."""
        type_, held = signature.output_buffer(value.type), self.places.whole_buffer(value)
        movable = held and is_plain_allocation(held) and held not in self.memory.swapped
        if held and held.producer and movable and held.type == type_:
            self.builder.block.ops.remove(held.producer)
            held.producer = None
            return held
        buffer = Value(type_)
        if signature.sized_late(value.type):
            self.memory.resize_and_write(value, buffer, output=number)
        else:
            self.writer.write(value, value.shape, dense(buffer, value.shape))
        return buffer

    def lower_block(self, block: Block) -> None:
        plan = plan_fusion(block, self.target)
        self.places.scratch_axes.update(plan.scratch_axes)
        uses = [[x for x in free_values(op) if x.shape] for op in block.ops]
        self.joiner.find_nested(block)
        last_use = {value: position for position, used in enumerate(uses) for value in used}
        defined = {result for op in block.ops for result in op.results}
        live = dict.fromkeys(value for value in last_use if value not in defined)
        for position, op in enumerate(block.ops[:-1]):
            for value in uses[position]:
                if last_use[value] == position:
                    live.pop(value, None)
            self.builder.location = op.location
            self.lower_op(op, live)
            for result in op.results:
                if result in plan.stored and not _is_filler(op):
                    self.writer.store(result)
                if result in last_use and not self.joiner.is_nested(result):
                    live[result] = None

    def lower_op(self, op: Op, live: dict[Value, None]) -> None:
        """`live` are the arrays that are used after `op`."""
        for operand in addressed_operands(op):
            self.writer.make_addressable(operand)
        if op.kind is control.if_:
            self.regions.branch(op, live)
        elif op.kind is control.while_:
            self.regions.loop(op, live)
        elif op.kind is control.callback:
            self.callback(op, op.attrs["key"])
        elif isinstance(op.kind, host.HostOp):
            self.callback(op, op.kind.key(op))
        elif not isinstance(op.kind, Primitive):
            self.builder.add(op.kind, self.places.registers(op.operands), **op.attrs)
            if op.kind is control.bind:
                self.regions.symbols.add(op.attrs["symbol"])
        elif op.kind in (indexing.update, indexing.scatter):
            self.update(op, live)
        elif op.kind is views.reshape and not is_linear_view(op):
            place = self.writer.store(op.operands[0])
            if op.result.shape:
                self.places.stored[op.result] = place
            else:
                self.places.scalars[op.result] = self.writer.load_scalar(place.buffer, place.offset)
        elif not op.result.shape:
            self.writer.compute_scalar(op)
        elif op.kind is sources.constant:
            type_ = BufferType(op.result.type.size, op.result.dtype)
            self.receive(
                op.result, self.builder.add(kernel.constant, (), [type_], **op.attrs).result
            )
        elif op.kind is indexing.concatenate:
            self.joiner.write(op)
        elif op.kind is reductions.scan:
            self.writer.scan(op)
        elif op.kind is attend:
            write_attention(self.writer, op)
        elif op.kind is recurrence.lstm_steps:
            write_lstm(self.writer, op)

    def update(self, op: Op, live: dict[Value, None]) -> None:
        target, value = op.operands[:2]
        if not target.shape:
            self.places.scalars[op.result] = self.places.scalars[value]
            home = next((x for x, held in self.memory.reserved.items() if op.result in held), None)
            if home is not None:
                self.writer.write(value, (), dense(home, ()))
            return
        if op.kind is indexing.update:
            self.places.stored[op.result] = Stored(update_window(self.memory, op, live))
            return
        buffer = self.memory.claim(target, op.result, live)
        self.memory.vacate(buffer, op.operands[1:])
        self.writer.scatter(op, buffer)

    def callback(self, op: Op, key: str | host.Key) -> None:
        inputs = [self.places.whole_buffer(x) or self.writer.copy(x) for x in op.operands]
        outputs = [self.writer.allocate(x.type.size, x.dtype) for x in op.results]
        taken, given = (tuple(x.type for x in values) for values in (op.operands, op.results))
        self.builder.add(kernel.callback, inputs + outputs, inputs=taken, outputs=given, key=key)
        for result, buffer in zip(op.results, outputs, strict=True):
            self.receive(result, buffer)
