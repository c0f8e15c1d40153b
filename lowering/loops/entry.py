"""Emits the entry function: its memory, launches, forks and calls back into Python."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Func, Module, Op, Value, attrs_key
from graphkiln.ir.graph import control
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.signature import Callback, Failure, Signature
from graphkiln.ir.sizes import (
    Size,
    evaluate,
    is_nonnegative,
    maximum,
    product,
    substitute,
    symbol,
    terms_of,
)
from graphkiln.ir.symbols import symbols_in
from graphkiln.ir.target import Target
from graphkiln.ir.types import BYTES, F32, F64, I64, INDEX, BufferType, MemRefType, memory_type
from graphkiln.lowering.bounds import Limits
from graphkiln.lowering.loops import forks
from graphkiln.lowering.loops.lanes import Lanes
from graphkiln.lowering.loops.memory import MemoryPlan, User, plan_memory
from graphkiln.lowering.loops.program import ProgramEmitter
from graphkiln.lowering.loops.strands import emit_fork
from graphkiln.lowering.own_loops.passes import emit_passes, plan_passes

# Forks may take this much of the workspace, and beyond it double what is needed without them.
_BYTES_FOR_FORKS, _TYPICAL_SIZE = 16 << 20, 256


class Kernel(NamedTuple):
    source: Func
    function: Func
    sizes: tuple[str, ...]
    scratch_bytes: Size
    # Of all its loops.
    extents: tuple[Size, ...]


def emit_entry(function: Func, kernels: dict[str, Kernel], module: Module, target: Target) -> None:
    signature = Signature.of(function)
    b = LoopBuilder(module, target, function.name, signature.entry_types())
    emitter = _EntryEmitter(b, function, kernels)
    emitter.region(emitter.body)
    signature = signature._replace(
        failures=tuple(emitter.failures),
        callbacks=tuple(emitter.callbacks),
        workspace_bytes=emitter.plan.workspace_bytes,
    )
    entry = b.finish()
    entry.attrs, entry.private = {**function.attrs, **signature.to_attrs()}, False


class _EntryEmitter(ProgramEmitter):
    def __init__(self, b: LoopBuilder, function: Func, kernels: dict[str, Kernel]) -> None:
        # Only exported code has limits, and it does not poll for Ctrl-C.
        super().__init__(b, function.body, polls="limits" not in function.attrs)
        self.kernels = kernels
        self.callbacks: list[Callback] = []
        self.data_names: dict[object, str] = {}
        sizes = Signature.of(function).sizes
        self.symbols = {name: Num(b, x) for name, x in zip(sizes, b.arguments, strict=False)}
        self.memories = dict(
            zip(function.body.arguments, b.arguments[len(sizes) : -1], strict=True)
        )
        self.workspace = b.arguments[-1]
        launches = (op for op in function.body.walk() if op.kind is kernel.launch)
        self.scratch_bytes = {op: self.scratch_of(op) for op in launches}
        self.limits = Limits(*function.attrs["limits"]) if "limits" in function.attrs else None
        self.body, self.plan = self.arranged(function)
        self.on_stack: set[Value] = set()
        inputs = function.body.arguments[: len(Signature.of(function).inputs)]
        self.at_once = plan_passes(self.body, b.target, set(inputs), self.needless_checks)
        self.positions: dict[Op, int] = {}
        self.current_lengths: dict[Value, Value] = {}
        self.current_offsets = {buffer: b.stack_memory(INDEX, 1) for buffer in self.plan.swapped}
        for buffer, cell in self.current_offsets.items():
            b.store(self.size(self.plan.offsets[buffer]), cell, 0)

    def arranged(self, function: Func) -> tuple[Block, MemoryPlan]:
        """The body with its forks, unless they would take too much memory."""
        target, sizes = self.b.target, Signature.of(function).sizes

        def planned(body: Block) -> tuple[Block, MemoryPlan]:
            return body, plan_memory(body, sizes, self.scratch_bytes, target, self.limits)

        functions = {name: (x.source, x.function) for name, x in self.kernels.items()}
        if (body := forks.with_forks(function, functions, self.scratch_bytes, target)) is None:
            return planned(function.body)
        forked, typical = planned(body), dict.fromkeys(sizes, _TYPICAL_SIZE)
        if (excess := evaluate(forked[1].workspace_bytes, typical) - _BYTES_FOR_FORKS) <= 0:
            return forked
        plain = planned(function.body)
        return forked if excess <= 2 * evaluate(plain[1].workspace_bytes, typical) else plain

    def scratch_of(self, launch: Op) -> Size:
        callee = self.kernels[launch.attrs["callee"].name]
        return substitute(
            callee.scratch_bytes, dict(zip(callee.sizes, launch.attrs["sizes"], strict=True))
        )

    def emit(self, op: Op, lanes: Lanes) -> None:
        if op in self.positions:
            self.b.call(helpers.POSITION, self.positions[op])
        match op.kind:
            case kernel.alloc:
                self.allocate(op)
            case kernel.constant:
                name = f"{self.b.function.name}.data{len(self.data_names)}"
                name = self.data_names.setdefault(attrs_key(op.attrs), name)
                self.memories[op.result] = self.b.read_only(name, op.attrs["value"])
            case kernel.resize:
                self.resize(op)
            case kernel.swap:
                first, second = (self.current_offsets[buffer] for buffer in op.operands)
                offsets = self.b.load(first, 0), self.b.load(second, 0)
                self.b.store(offsets[1], first, 0)
                self.b.store(offsets[0], second, 0)
            case forks.fork:
                self.positions.update(op.attrs["positions"])
                emit_fork(self, op, self.on_stack, self.region)
            case kernel.launch:
                self.launch(op)
            case kernel.callback:
                self.callback(op)
            case kernel.clock:
                self.define(op.result, Num(self.b, self.b.call(helpers.CLOCK)[0]))
            case control.while_ if op in self.at_once:
                emit_passes(self, op, self.at_once[op])
            case _:
                super().emit(op, lanes)

    def allocate(self, op: Op) -> None:
        buffer = op.result
        if buffer not in self.plan.offsets and buffer not in self.plan.slots:
            element = memory_type(buffer.dtype).element
            self.on_stack.add(buffer)
            self.memories[buffer] = self.b.stack_memory(element, max(buffer.type.size, 1))
        elif kernel.is_resizable(buffer):
            self.current_lengths[buffer] = self.b.stack_memory(INDEX, 1)
        elif buffer not in self.current_offsets:
            self.memories[buffer] = self.obtain(buffer, buffer.type.size, memory_type(buffer.dtype))

    def obtain(self, user: User, count: Size, type_: MemRefType) -> Value:
        if user in self.plan.slots:
            bytes_ = self.checked(count * (type_.element.bits // 8))
            (memory,) = self.b.call(helpers.RESERVE, self.plan.slots[user], bytes_)
            return self.b.view(memory, 0, self.size(count), type_)
        if user in self.plan.rooms:
            self.require_room(count, self.plan.rooms[user])
        return self.b.view(
            self.workspace, self.size(self.plan.offsets.get(user, 0)), self.size(count), type_
        )

    def require_room(self, count: Size, room: Size) -> None:
        b = self.b
        failure = Failure("CapacityError", "an array outgrows its room", (), b.location)
        match terms_of(count):
            case (((factor,), scale),) if scale > 0:
                # The usual case, in which nothing can overflow.
                needed, room = b.exact_size(symbol(factor), self.symbols), room // scale
            case _:
                needed = self.checked(count).convert(I64)
        self.require(needed.as_unsigned() <= b.exact_size(maximum(room, 0), self.symbols), failure)

    def checked(self, size: Size) -> Num:
        """`size`, or -1 if a term of it may not fit in an `index`."""
        bits = self.b.target.index_bits
        real = F64 if bits == 64 else F32
        bound = self.b.constant(0, real)
        for factors, count in terms_of(size):
            term = self.b.constant(min(abs(count), 2**bits), real)
            for factor in factors:
                term *= abs(self.b.exact_size(symbol(factor), self.symbols).convert(real))
            bound += term
        return (bound < 2.0 ** (bits - 2)).where(self.size(size), -1)

    def memory(self, buffer: Value) -> Value:
        if buffer in self.memories:
            return self.memories[buffer]
        type_ = memory_type(buffer.dtype)
        if buffer in self.current_offsets:
            offset = self.b.load(self.current_offsets[buffer], 0)
            return self.b.view(self.workspace, offset, self.size(buffer.type.size), type_)
        if buffer in self.plan.rooms:
            length = self.b.load(self.current_lengths[buffer], 0)
            return self.b.view(self.workspace, self.size(self.plan.offsets[buffer]), length, type_)
        (memory,) = self.b.call(helpers.RESERVED, self.plan.slots[buffer])
        return self.b.view(memory, 0, self.b.load(self.current_lengths[buffer], 0), type_)

    def resize(self, op: Op) -> None:
        (buffer,), shape = op.operands, op.attrs["shape"]
        count, type_ = product(shape), memory_type(buffer.dtype)
        if "output" not in op.attrs:
            self.obtain(buffer, count, type_)
            self.b.store(self.size(count), self.current_lengths[buffer], 0)
            return
        for axis, size in enumerate(shape):
            self.b.store(self.b.exact_size(size, self.symbols), self.memories[buffer], axis)
        if self.limits and self.limits.capacity:
            self.require_room(count, self.limits.capacity)
        bytes_ = self.checked(count * buffer.dtype.itemsize)
        (memory,) = self.b.call(helpers.OUTPUT, op.attrs["output"], bytes_)
        self.memories[buffer] = self.b.view(memory, 0, self.size(count), type_)

    def argument(self, value: Value) -> Value:
        return (
            self.memory(value) if isinstance(value.type, BufferType) else self.values[value].value
        )

    def launch(self, op: Op) -> None:
        scratch = self.obtain(op, self.scratch_bytes[op], BYTES)
        function = self.kernels[op.attrs["callee"].name].function
        if self.b.target.index_bits < 64:
            self.check_range(op)
        sizes = map(self.size, op.attrs["sizes"])
        self.b.call(function, *map(self.argument, op.operands), *sizes, scratch)

    def check_range(self, launch: Op) -> None:
        """Kernels count in `index`, so their sizes must fit, and the lengths of their loops too."""
        callee, limit = self.kernels[launch.attrs["callee"].name], self.b.target.size_limit
        given = dict(zip(callee.sizes, launch.attrs["sizes"], strict=True))
        lengths = [x.type.size for x in launch.operands if isinstance(x.type, BufferType)]
        failure = Failure("MemoryError", "a size is too large for this target", (), launch.location)
        for size in given.values():
            if not self.b.fits_index(size, self.symbols):
                value = self.b.exact_size(size, self.symbols)
                self.require(value.as_unsigned() < limit, failure)
        for extent in (substitute(x, given) for x in callee.extents if not isinstance(x, int)):
            in_memory = any(is_nonnegative(length - extent) for length in lengths)
            if not in_memory and not self.b.fits_index(extent, self.symbols):
                self.require(self.checked(extent).differs(-1), failure)

    def callback(self, op: Op) -> None:
        inputs, outputs = op.attrs["inputs"], op.attrs["outputs"]
        sizes = tuple(sorted(symbols_in(inputs + outputs)))
        arrays = [self.memory(buffer) for buffer in op.operands]
        helper = helpers.callback(len(self.callbacks), len(sizes), tuple(x.type for x in arrays))
        self.callbacks.append(Callback(op.attrs["key"], sizes, inputs, outputs))
        self.b.call(helper, *(self.size(symbol(name)) for name in sizes), *arrays)
