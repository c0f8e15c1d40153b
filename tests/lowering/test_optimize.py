import numpy as np
import pytest

from graphkiln.codegen.targets import named_target
from graphkiln.ir.core import Block
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import control, indexing, views
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.lowering.pipeline import PASSES, lower
from support.graphs import count, graph_of, tensor

TARGET = named_target("x86-64")


def optimized(body, *types, **options):
    return lower(graph_of(body, *types, **options), TARGET, "optimized")


def names(block):
    return [op.kind.name.removeprefix("graph.") for op in block.ops[:-1]]


def test_constants_fold():
    module = optimized(lambda b: b.emit(ew.power, b.constant(2), b.constant(3)))
    assert names(module.entry.body) == ["constant"]
    assert interpret(module, []) == [8]


def test_folding_makes_no_large_constant():
    def body(b):
        row = b.emit(views.broadcast, b.constant(np.arange(100.0)), shape=(100, 100), axes=(1,))
        return b.emit(ew.negative, row)

    assert names(optimized(body).entry.body) == ["constant", "broadcast", "negative"]


def test_an_op_behind_a_failing_check_is_left_alone():
    module = optimized(lambda b: b.emit(indexing.gather, b.constant([1, 2]), b.constant([5])))
    assert count(module, "graph.gather") == 1


def test_equal_ops_are_shared_and_unused_ones_dropped():
    def body(b, x):
        b.emit(ew.sin, x)
        return b.emit(ew.add, b.emit(ew.exp, x), b.emit(ew.exp, x))

    assert names(optimized(body, tensor(4)).entry.body) == ["exp", "add"]


@pytest.mark.parametrize("kind", [ew.add, ew.subtract, ew.multiply, ew.divide], ids=str)
@pytest.mark.parametrize("number", [0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 2.0**127, 2.0**-140])
@pytest.mark.parametrize("order", [1, -1])
def test_algebra_changes_no_bit(kind, number, order):
    x = np.array([0.0, -0.0, 1e-45, 3e38, np.inf, -np.inf, np.nan, 0.1, -7], np.float32)
    module = optimized(
        lambda b, x: b.emit(kind, *(x, b.constant(number, "f4"))[::order]), tensor(9)
    )
    with np.errstate(all="ignore"):
        expected = getattr(np, kind.short_name)(*(x, np.float32(number))[::order])
    assert interpret(module, [x])[0].tobytes() == expected.tobytes()


def test_exact_algebra_is_done():
    def body(b, x):
        x = b.emit(ew.negative, b.emit(ew.negative, b.emit(ew.multiply, x, b.constant(1, "f4"))))
        x = b.emit(views.transpose, b.emit(views.transpose, x, order=(1, 0)), order=(1, 0))
        return b.emit(ew.divide, x, b.constant(4, "f4"))

    assert names(optimized(body, tensor(2, 3)).entry.body) == ["constant", "multiply"]


def test_a_loop_loses_its_invariant_work_and_its_idle_values():
    def body(b, x, w):
        with b.inside(Block([x.type] * 3)) as block:
            total, unused, unchanged = block.arguments
            total = b.emit(ew.add, total, b.emit(ew.exp, unchanged))
            again = b.emit(ew.less, total, b.constant(9, "f4"))
            b.add(control.yield_, [again, total, b.emit(ew.sin, unused), unchanged])
        return b.add(control.while_, [b.constant(True), x, x, w], [x.type] * 3, [block]).results[0]

    module = optimized(body, tensor(), tensor())
    loop = module.entry.body.ops[-2]
    assert names(loop.regions[0]) == ["add", "less"]
    assert len(loop.results) == 1
    assert interpret(module, [np.float32(0.5), np.float32(0)]) == [9.5]


def test_checks_outlive_pruning():
    def body(b, x):
        b.add(control.check, [b.emit(ew.less, x, x)], error="ValueError", message="no")
        b.add(control.check, [b.constant(True)], error="ValueError", message="never")
        return x

    assert names(optimized(body, tensor()).entry.body) == ["less", "check"]


def test_a_pass_refuses_another_dialect():
    with pytest.raises(IRError, match="takes the kernel dialect, not graph"):
        PASSES["schedule"](graph_of(lambda b, x: x, tensor()), TARGET)
