"""Runs one `loops` op over arrays, with nothing but code generation in between."""

from functools import cache

import numpy as np

from graphkiln.codegen.executable import load
from graphkiln.codegen.targets import can_run, named_target
from graphkiln.ir.core import Module
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.signature import Input, Signature
from graphkiln.ir.sizes import symbol
from graphkiln.ir.types import BYTES, INDEX, TensorType, memory_type, register_type
from graphkiln.ir.verifier import verify

TARGETS = list(filter(can_run, map(named_target, ("x86-64", "x86-64-v3", "host"))))
LANES = 8


def elementwise_module(kind, sources, result, target):
    """A module that applies `kind` twice: to vectors, and to scalars."""
    inputs = tuple(
        Input(f"x{number}", TensorType((symbol("n"),), dtype), False)
        for number, dtype in enumerate(sources)
    )
    signature = Signature(("n",), inputs, (TensorType((symbol("n"),), result),) * 2)
    module = Module("loops")
    types = [INDEX, *map(memory_type, (*sources, result, result)), BYTES]
    b = LoopBuilder(module, target, "elementwise", types)
    count, *memories, vectors, scalars, _ = b.arguments
    for lanes, output in ((LANES, vectors), (1, scalars)):

        def body(at, lanes=lanes, output=output):
            operands = tuple(b.load(memory, at, lanes).value for memory in memories)
            value = b.pure(kind, operands, register_type(result).with_lanes(lanes), {})
            b.store(Num(b, value), output, at)

        b.loop(0, Num(b, count), lanes, body)
    entry = b.finish()
    entry.private, entry.attrs = False, signature.to_attrs()
    verify(module)
    return module


@cache
def _executable(kind, sources, result, target):
    return load(elementwise_module(kind, sources, result, target), target)


def assert_identical(actual, expected, *operands):
    """The same bits, except that any NaN stands for any other."""
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = ~(same | np.isnan(actual) & np.isnan(expected))
    examples = np.transpose([x[wrong][:5] for x in (*operands, actual, expected)]).tolist()
    assert not wrong.any(), f"{wrong.sum()} differ; operands, actual, expected: {examples}"


def run(kind, target, *operands, result=None):
    """The results of `kind`, after checking that vectors and scalars give the same ones."""
    size = len(operands[0])
    padded = [np.resize(x, size + -size % LANES) for x in operands]
    sources = tuple(x.dtype for x in operands)
    executable = _executable(kind, sources, np.dtype(result or sources[0]), target)
    vectors, scalars = executable.run(padded)
    assert_identical(vectors, scalars, *padded)
    return vectors[:size]
