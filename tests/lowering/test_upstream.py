"""Upstream MLIR as an independent judge: it parses each stage, and it runs `loops`."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from graphkiln.codegen.targets import named_target
from graphkiln.ir.graph import control, elementwise
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.signature import Signature
from graphkiln.ir.text.printer import print_module
from graphkiln.lowering.pipeline import STAGES, lower
from support.graphs import graph_of, tensor
from support.random_graphs import RandomGraph

pytestmark = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-22-tools")

TARGET = named_target("x86-64-v3")._replace(threads=2)


def tool(*command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def assert_upstream_accepts(module):
    for stage in STAGES:
        module = lower(module, TARGET, stage.name)
        flags = [] if stage.name == "loops" else ["--allow-unregistered-dialect"]
        assert "func.func @f" in tool("mlir-opt-22", *flags, text=print_module(module))


@pytest.mark.parametrize("seed", range(12))
def test_random_graph_is_real_mlir(seed):
    assert_upstream_accepts(RandomGraph(seed).module)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", "f8"])
def test_every_elementwise_op_is_real_mlir(dtype):
    def body(b, x):
        table = b.constant(np.array([1, 0, np.inf if "f" in dtype else 1] * 30, dtype))
        b.add(control.check, [b.constant(False), b.constant(1, dtype)], error="E", message='"{0}"')
        results = [b.emit(elementwise.cast, x, dtype=np.dtype(to)) for to in "?bHLefd"]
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


def runs_without_helpers(module):
    return (
        all(f.body.ops for f in module.functions.values()) and not Signature.of(module.entry).sizes
    )


def test_upstream_computes_the_same_with_its_bounds_checks_on(tmp_path):
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = named_target("x86-64")
    lowered = ((x, lower(x.module, target)) for x in map(RandomGraph, range(40)))
    runnable = [(program, module) for program, module in lowered if runs_without_helpers(module)]
    assert len(runnable) >= 8
    for program, module in runnable[:8]:
        passes = "generate-runtime-verification convert-scf-to-cf convert-vector-to-llvm"
        passes += " convert-to-llvm reconcile-unrealized-casts"
        text = tool("mlir-opt-22", *(f"--{x}" for x in passes.split()), text=print_module(module))
        compiled = llvm.parse_assembly(tool("mlir-translate-22", "--mlir-to-llvmir", text=text))
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        engine = llvm.create_mcjit_compiler(compiled, machine)
        engine.finalize_object()

        signature = Signature.of(module.entry)
        inputs = [array.copy() for array in program.arrays]
        outputs = [np.empty(x.shape, x.dtype) for x in signature.outputs]
        arrays = [*inputs, *outputs, np.empty(signature.workspace_bytes, np.int8)]
        # Upstream passes a memref as two pointers, an offset, a size and a stride.
        words = [word for x in arrays for word in (x.ctypes.data, x.ctypes.data, 0, x.size, 1)]
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(engine.get_function_address("f"))(
            *words
        )
        written = [inputs[k] for k in program.module.entry.attrs["written"]]
        for actual, expected in zip(
            outputs + written, interpret(program.module, program.arrays), strict=True
        ):
            np.testing.assert_array_equal(actual, expected, strict=True)
