import numpy as np
import pytest

from graphkiln.codegen.targets import named_target
from graphkiln.ir.core import Block, Op
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import control, elementwise, sources, views
from graphkiln.ir.loops import ops
from graphkiln.ir.sizes import symbol
from graphkiln.ir.types import F64
from graphkiln.ir.verifier import verify
from graphkiln.lowering.pipeline import lower
from support.graphs import graph_of, tensor


def arm(b, make):
    with b.inside(Block()) as block:
        b.add(control.yield_, make())
    return block


def leaks_from_a_region(b, x):
    inside = arm(b, lambda: [b.emit(elementwise.negative, x)])
    b.add(control.if_, [b.constant(True)], [x.type], [inside, arm(b, lambda: [x])])
    return inside.yielded[0]


def arms_differ_in_size(b, x):
    arms = [arm(b, lambda: [x]), arm(b, lambda: [b.constant(np.zeros(2, np.float32))])]
    return b.add(control.if_, [b.constant(True)], [x.type], arms).result


def binds_twice(b, x):
    b.add(control.bind, [b.constant(1)], symbol="n")
    return x


def misstates_a_result(b, x):
    return b.add(elementwise.negative, [x], [tensor(3)]).result


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (leaks_from_a_region, "used before it is defined"),
        (arms_differ_in_size, "the size 2 is passed as n"),
        (binds_twice, "bound twice"),
        (misstates_a_result, "the result is tensor<3xf32>"),
        (lambda b, x: b.emit(sources.iota, length=symbol("k")), "the size k is not in scope"),
        (lambda b, x: b.add(ops.negf, [x], [x.type]).result, "not an op of this stage"),
    ],
)
def test_faulty_graph_is_rejected(body, message):
    with pytest.raises(IRError, match=message):
        verify(graph_of(body, tensor("n")))


def test_a_static_window_must_lie_inside_its_array():
    with pytest.raises(IRError, match="window leaves"):
        graph_of(
            lambda b, x: b.emit(views.slice_, x, starts=(2,), steps=(2,), sizes=(2,), dropped=()),
            tensor(4),
        )


def test_faulty_loops_are_rejected():
    graph = graph_of(lambda b, x: b.emit(elementwise.negative, x), tensor())
    module = lower(graph, named_target("x86-64"))
    body = module.entry.body.ops
    (position,) = (k for k, op in enumerate(body) if op.kind is ops.negf)
    body.insert(position, Op(ops.negf, body[position].operands, [F64]))
    with pytest.raises(IRError, match=r"arith\.negf: wrong types: f32, f64"):
        verify(module)
