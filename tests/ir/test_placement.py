"""Text that is well typed op by op, but that no later stage could compile, is refused."""

import re

import pytest

from graphkiln.codegen.targets import named_target
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import elementwise, reductions, views
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.verifier import verify
from graphkiln.lowering.pipeline import lower
from support.graphs import graph_of, tensor


def body(b, x):
    part = b.emit(views.slice_, x, starts=(1,), steps=(1,), sizes=(100,), dropped=())
    scaled = b.emit(elementwise.multiply, part, b.constant(range(100), "f4"))
    return b.emit(reductions.reduce, scaled, combine="add", axes=(0,))


@pytest.mark.parametrize(
    ("stage", "pattern", "replacement", "message"),
    [
        ("graph", ", fastmath = false", "", "fastmath"),
        ("graph", r"starts = \[1\]", 'starts = ["one"]', "`starts` takes sizes"),
        ("kernel", r'"i0 \+ 1"', '"i0*i0"', "not linear"),
        ("kernel", r'"i0 \+ 1"', '"min(i0, 5)"', "not linear"),
        ("kernel", r"buffer<100,", "buffer<200,", "does not fill"),
        ("kernel", r"attributes \{sizes", "attributes {other", "'sizes' is missing"),
        ("loops", r"static_position = array<i64: \d", r"\g<0>99", "does not name a lane"),
        ("loops", r"mask = array<i64: ", r"\g<0>0, ", "does not name a lane"),
    ],
)
def test_it_is_refused(stage, pattern, replacement, message):
    module = lower(graph_of(body, tensor(101)), named_target("x86-64"), stage)
    text, changes = re.subn(pattern, replacement, print_module(module))
    assert changes
    with pytest.raises(IRError, match=message):
        verify(parse_module(text))
