"""No op that is expanded leaves a call to a library behind, on any target."""

import pytest

from graphkiln.codegen.compiler import object_code
from graphkiln.codegen.elementary import EXPANDABLE
from graphkiln.codegen.object_file import undefined_symbols
from graphkiln.codegen.targets import named_target
from graphkiln.ir.loops import ops
from graphkiln.ir.types import FLOAT16, FLOAT32, FLOAT64
from support.elementwise import elementwise_module

BINARY = (ops.remf, ops.ELEMENTARY["atan2"], ops.ELEMENTARY["powf"])


@pytest.mark.parametrize("name", ["x86-64", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("kind", sorted(EXPANDABLE, key=str), ids=str)
def test_object_needs_no_library(kind, dtype, name):
    target = named_target(name)
    sources = (FLOAT16,) if kind is ops.extf else (dtype,) * (2 if kind in BINARY else 1)
    module = elementwise_module(kind, sources, FLOAT16 if kind is ops.truncf else dtype, target)
    assert undefined_symbols(object_code(module, target, ahead_of_time=True)) == set()
