"""Small modules of the `loops` stage, written with the builder."""

import numpy as np

from graphkiln.codegen.targets import host_target
from graphkiln.ir.core import Module
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.signature import Input, Signature
from graphkiln.ir.sizes import symbols_of
from graphkiln.ir.types import BYTES, I64, INDEX, MemRefType, TensorType, memory_type


def tensor(dtype, *shape):
    return TensorType(shape, np.dtype(dtype))


def build_module(body, inputs, outputs, *, written=(), target=None, name="f", attrs=(), **fields):
    """The module whose entry is `body(builder, *sizes, *inputs, *outputs, workspace)`."""
    sizes = tuple(sorted(symbols_of(size for type_ in inputs for size in type_.shape)))
    specs = tuple(Input(f"x{n}", type_, n in written) for n, type_ in enumerate(inputs))
    signature = Signature(sizes, specs, tuple(outputs), **fields)
    memories = [memory_type(type_.dtype) for type_ in inputs] + [
        MemRefType(I64) if signature.sized_late(type_) else memory_type(type_.dtype)
        for type_ in outputs
    ]
    module = Module("loops")
    b = LoopBuilder(
        module, target or host_target(), name, [*[INDEX] * len(sizes), *memories, BYTES]
    )
    body(b, *(Num(b, x) if x.type == INDEX else x for x in b.arguments))
    entry = b.finish()
    entry.private = False
    entry.attrs = {**signature.to_attrs(), **dict(attrs)}
    return module


def elementwise_module(rule, input_dtypes, output_dtype, size, lanes=1, **options):
    """`out[i] = rule(*(x[i] for x in inputs))`, `lanes` at a time with a masked tail."""

    def body(b, *arguments):
        *inputs, out, _ = arguments[-len(input_dtypes) - 2 :]
        count = b.index(size) if isinstance(size, int) else arguments[0]

        def step(i):
            mask = None if lanes == 1 else b.lane_numbers(lanes) + i < count
            operands = [
                b.load(x, i, lanes, mask).as_unsigned(np.dtype(dtype).kind == "u")
                for x, dtype in zip(inputs, input_dtypes, strict=True)
            ]
            b.store(rule(*operands), out, i, mask)

        b.loop(0, count, lanes, step)

    inputs = [tensor(dtype, size) for dtype in input_dtypes]
    return build_module(body, inputs, [tensor(output_dtype, size)], **options)
