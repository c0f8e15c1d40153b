"""Our own linker against LLVM's, which takes over whatever ours does not know."""

import ctypes
import os
import platform
import sys

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen import llvm, loader
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.runtime.process import c_address
from graphkiln.codegen.targets import named_target

# A variable, a table of addresses, a constant, and a function outside, called and by address.
MODULE = """
@count = dso_local global i64 0
@first = internal constant [3 x i64] [i64 10, i64 20, i64 30], align 64
@rows = dso_local global [2 x ptr] [ptr getelementptr (i64, ptr @first, i64 1), ptr @{outside}]
declare i64 @{outside}(i64)

define i64 @next(i64 %x) nounwind {{
  %old = load i64, ptr @count
  %new = add i64 %old, 1
  store i64 %new, ptr @count
  %row = load ptr, ptr @rows
  %twenty = load i64, ptr %row
  %size = call i64 @{outside}(i64 %x)
  %held = load ptr, ptr getelementptr (ptr, ptr @rows, i64 1)
  %same = icmp eq ptr %held, @{outside}
  %part = add i64 %new, %twenty
  %sum = add i64 %part, %size
  %result = select i1 %same, i64 %sum, i64 0
  ret i64 %result
}}
"""


@pytest.mark.parametrize("knows_all", [True, False])
def test_symbols_are_bound_by_either_linker(knows_all, monkeypatch):
    if not knows_all:
        monkeypatch.setattr(loader, "_THROUGH_A_SLOT", ())
    target = named_target("host")
    text = MODULE.format(outside=f"{llvm.RUNTIME_PREFIX}labs")
    code = llvm.to_object(llvm.Source(f'target triple = "{target.triple}"\n{text}'), target)
    library = loader.Library(code, c_address)
    is_ours = knows_all and (sys.platform, platform.machine()) == ("linux", "x86_64")
    assert isinstance(library._image, llvm.Engine) != is_ours
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.address("next"))
    assert [call(-300), call(400)] == [321, 422]
    if not (child := os.fork()):
        os._exit(call(0))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == call(0) == 23
    with pytest.raises(CodegenError, match="does not define last"):
        library.address("last")


def test_programs_run_where_only_llvm_can_link(monkeypatch):
    monkeypatch.setattr(loader, "_ELF_KIND", b"none")
    x = np.linspace(0, 1, 64 * 64).reshape(64, 64)
    result = gk.function(lambda x: np.exp(x @ x / 64))(x)
    np.testing.assert_allclose(result, np.exp(x @ x / 64), rtol=1e-13)
