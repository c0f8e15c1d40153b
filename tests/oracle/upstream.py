"""Runs the `loops` stage as upstream MLIR lowers it, with its bounds checks and with libm."""

import ctypes
import re
import subprocess

import llvmlite.binding as llvm
import numpy as np

from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import evaluate
from graphkiln.ir.text.printer import print_module
from oracle.libraries import blank
from oracle.reference import Outcome
from support.graphs import fenced

_PASSES = (
    *("generate-runtime-verification", "convert-scf-to-cf", "convert-vector-to-llvm"),
    *("convert-math-to-llvm=approximate-log1p=false", "convert-math-to-libm"),
    "convert-vector-to-llvm",
    *("convert-to-llvm", "reconcile-unrealized-casts"),
)
_MEMREF = "{ ptr, ptr, i64, [1 x i64], [1 x i64] }"
# Calls that fail are not run here, so a failure is a fault.
_HELPERS = f"""
define void @graphkiln_poll() {{ ret void }}
define void @graphkiln_fail(i32, i64, i64, i64, i64) {{ call void @llvm.trap() unreachable }}
define {_MEMREF} @graphkiln_output(i64 %number, i64 %bytes) {{
  %memory = call ptr inttoptr (i64 ALLOCATE to ptr)(i64 %number, i64 %bytes)
  %1 = insertvalue {_MEMREF} zeroinitializer, ptr %memory, 1
  %2 = insertvalue {_MEMREF} %1, i64 %bytes, 3, 0
  %3 = insertvalue {_MEMREF} %2, i64 1, 4, 0
  ret {_MEMREF} %3
}}
"""


def tool(*command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


class Upstream:
    """`module` is lowered for an export with one thread, so it needs no heap and no pool."""

    def __init__(self, module, target):
        self._signature, self._late = Signature.of(module.entry), {}
        self._allocate = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(self._late_output)
        text = tool("mlir-opt-22", *(f"--{x}" for x in _PASSES), text=print_module(module))
        text = tool("mlir-translate-22", "--mlir-to-llvmir", text=text)
        text = re.sub(r"^declare .*@graphkiln_.*$", "", text, flags=re.M)
        text += _HELPERS.replace(
            "ALLOCATE", str(ctypes.cast(self._allocate, ctypes.c_void_p).value)
        )
        # It has the conversions of float16 that no instruction does.
        llvm.load_library_permanently("libgcc_s.so.1")
        create = llvm.Target.from_default_triple().create_target_machine
        machine = create(target.cpu, target.features, opt=0)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
        self._engine.finalize_object()
        self._entry = self._engine.get_function_address(module.entry.name)

    def _late_output(self, number, size):
        self._late[number] = blank(size, "u1", at_end=True)
        return self._late[number].ctypes.data

    def run(self, arguments, at_end):
        signature = self._signature
        inputs = [fenced(np.asarray(x), at_end) for x in arguments]
        pairs = zip(signature.inputs, inputs, strict=True)
        sizes = {
            str(k): n for spec, x in pairs for k, n in zip(spec.type.shape, x.shape, strict=True)
        }
        outputs = [
            blank(x.rank, "i8", at_end)
            if signature.sized_late(x)
            else blank([evaluate(n, sizes) for n in x.shape], x.dtype, at_end)
            for x in signature.outputs
        ]
        needed = evaluate(signature.workspace_bytes, sizes)
        arrays = [*inputs, *outputs, blank(needed + -needed % 64, "u1", at_end)]
        words = [sizes[name] for name in signature.sizes]
        # Upstream passes a memref as two pointers, an offset, a size and a stride.
        words += [word for x in arrays for word in (x.ctypes.data, x.ctypes.data, 0, x.size, 1)]
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(self._entry)(*words)
        results = (
            self._late[k].view(type_.dtype).reshape(x) if signature.sized_late(type_) else x
            for k, (type_, x) in enumerate(zip(signature.outputs, outputs, strict=True))
        )
        return Outcome(tuple(results), None, tuple(x if x.ndim else x[()] for x in inputs))
