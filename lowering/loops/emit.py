"""Lowers a module of kernels: each kernel, then the memory plan, then the entry function."""

from __future__ import annotations

from itertools import chain

from graphkiln.ir import kernel
from graphkiln.ir.core import Func, Module
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.target import Target
from graphkiln.ir.types import BYTES, INDEX, BufferType, memory_type, register_type
from graphkiln.lowering.integer.schedule import emit_integer_product
from graphkiln.lowering.loops.attention import emit_attention
from graphkiln.lowering.loops.entry import Kernel, emit_entry
from graphkiln.lowering.loops.matmul import emit_product
from graphkiln.lowering.loops.nests import NestEmitter
from graphkiln.lowering.loops.recurrence import emit_recurrence
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.tasks import emit_nest
from graphkiln.lowering.loops.winograd import emit_winograd


def emit_loops(module: Module, target: Target) -> Module:
    lowered = Module("loops")
    kernels = {
        name: _emit_kernel(function, lowered, target)
        for name, function in module.functions.items()
        if function.private
    }
    emit_entry(module.entry, kernels, lowered, target)
    return lowered


def _emit_kernel(function: Func, module: Module, target: Target) -> Kernel:
    """The function takes the kernel's arguments, then its sizes, then its scratch."""
    arguments, sizes = function.body.arguments, function.attrs["sizes"]
    types = [
        memory_type(x.dtype) if isinstance(x.type, BufferType) else register_type(x.dtype)
        for x in arguments
    ]
    b = LoopBuilder(module, target, function.name, [*types, *[INDEX] * len(sizes), BYTES])
    emitter = NestEmitter(b)
    for argument, given in zip(arguments, b.arguments, strict=False):
        if isinstance(argument.type, BufferType):
            emitter.memories[argument] = given
        else:
            emitter.define(argument, Num(b, given))
    emitter.symbols.update(
        (name, Num(b, given))
        for name, given in zip(sizes, b.arguments[len(arguments) : -1], strict=True)
    )
    scratch, ops = Scratch(b, b.arguments[-1], emitter.symbols), function.body.ops[:-1]
    if "dot" in ops[0].attrs:
        emit_integer_product(emitter, scratch, ops[0])
    elif "winograd" in ops[0].attrs:
        emit_winograd(emitter, scratch, ops[0])
    elif ops[0].kind is kernel.contract:
        emit_product(emitter, scratch, ops[0])
    elif ops[0].kind is kernel.attend:
        emit_attention(emitter, scratch, ops[0])
    elif ops[0].kind is kernel.recur:
        emit_recurrence(emitter, scratch, ops[0])
    else:
        emit_nest(emitter, scratch, ops)
    extents = (op.attrs.get("extents", [op.attrs.get("extent", 0)]) for op in function.body.walk())
    return Kernel(function, b.finish(), sizes, scratch.bytes, tuple(dict.fromkeys(chain(*extents))))
