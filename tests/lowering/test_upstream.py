"""Upstream MLIR as an independent judge: it parses each stage. The fuzzer has it run `loops`."""

import shutil

import numpy as np
import pytest

from graphkiln.codegen.targets import named_target
from graphkiln.ir.floats import bfloat16
from graphkiln.ir.graph import control, elementwise
from graphkiln.ir.text.printer import print_module
from graphkiln.lowering.pipeline import STAGES, lower
from oracle.programs import numbered_graph
from oracle.upstream import tool
from support.graphs import graph_of, tensor

pytestmark = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-22-tools")

TARGET = named_target("x86-64-v3")._replace(threads=2)


def assert_upstream_accepts(module):
    for stage in STAGES:
        module = lower(module, TARGET, stage.name)
        flags = [] if stage.name == "loops" else ["--allow-unregistered-dialect"]
        assert "func.func @f" in tool("mlir-opt-22", *flags, text=print_module(module))


@pytest.mark.parametrize("seed", range(12))
def test_random_program_is_real_mlir(seed):
    assert_upstream_accepts(numbered_graph(seed))


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "bfloat16", "f4", "f8"])
def test_every_elementwise_op_is_real_mlir(dtype):
    targets = [*map(np.dtype, "?bHLefd"), bfloat16()]

    def body(b, x):
        table = b.constant(np.array([1, 0, np.inf if "f" in dtype else 1] * 30, dtype))
        b.add(control.check, [b.constant(False), b.constant(1, dtype)], error="E", message='"{0}"')
        results = [b.emit(elementwise.cast, x, dtype=to) for to in targets]
        for kind in elementwise.ELEMENTWISE.values():
            results += [b.emit(kind, *xs) for xs in ([x], [x, table]) if accepts(kind, xs)]
        return results

    assert_upstream_accepts(graph_of(body, tensor(90, dtype=dtype)))


def accepts(kind, operands):
    try:
        kind.infer(*(x.type for x in operands))
    except Exception:
        return False
    return True
