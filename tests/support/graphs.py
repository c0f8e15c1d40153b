"""Builds graphs by hand, and runs them natively beside the NumPy interpreter."""

import ctypes
import itertools
import mmap
import re

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.executable import load
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.core import Block
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.interpreter import CheckFailedError, interpret
from graphkiln.ir.sizes import symbol
from graphkiln.ir.types import TensorType
from graphkiln.lowering.pipeline import lower


def tensor(*shape, dtype=np.float32):
    """A tensor type, in which a string is a symbol."""
    return TensorType(tuple(symbol(n) if isinstance(n, str) else n for n in shape), np.dtype(dtype))


def graph_of(body, *types, written=()):
    """The module in which `body(builder, *arguments)` returns a value or a list of them."""
    b = GraphBuilder(Block(types))
    results = body(b, *b.block.arguments)
    results = results if isinstance(results, list) else [results]
    return b.finish("f", results, inputs=[f"x{k}" for k in range(len(types))], written=written)


def traced(function, *arguments):
    """The graph of a NumPy function, for arrays or `TensorSpec`s."""
    return gk.function(function).get_concrete_function(*arguments).standalone_module()


def count(module, name):
    """How many ops called `name` the module has."""
    return sum(op.kind.name == name for f in module.functions.values() for op in f.body.walk())


def fenced_bytes(count, at_end):
    """Memory that ends or starts at a forbidden page, so that a stray access faults."""
    page = mmap.PAGESIZE
    length = -(-count // page) * page
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * page), np.uint8)
    for fence in (0, page + length):
        assert ctypes.pythonapi.mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    start = page + (length - count) * at_end
    return memory[start : start + count]


def fenced(array, at_end):
    copy = fenced_bytes(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def compiled(module, target=None):
    """A function of arrays that gives what `interpret` does: outputs, then written arguments."""
    target = target or jit_target()
    executable = load(lower(module, target), target)

    sides = itertools.cycle([True, True, False, True])

    def run(*arrays):
        arrays = [fenced(array, at_end=next(sides)) for array in arrays]
        inputs = zip(arrays, executable.signature.inputs, strict=True)
        return [*executable.run(arrays), *(array for array, spec in inputs if spec.written)]

    return run


def assert_each_runs_like_numpy(module, calls, target=None, through=None):
    """Results must be identical, so the arrays should hold small whole numbers.

    `through` is a later stage of `module` to compile in its place.
    """
    run = compiled(through or module, target)
    for arrays in calls:
        try:
            expected = interpret(module, arrays)
        except CheckFailedError as failure:
            with pytest.raises(Exception, match=re.escape(failure.message)):
                run(*arrays)
            continue
        for actual, wanted in zip(run(*arrays), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def assert_runs_like_numpy(module, *arrays, target=None, through=None):
    assert_each_runs_like_numpy(module, [arrays], target, through)


def whole_numbers(*shape, dtype=np.float32, seed=0):
    """Values whose sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)
