import numpy as np
import pytest

from graphkiln.codegen.targets import jit_target
from graphkiln.ir.core import Block
from graphkiln.ir.graph import control, indexing, reductions, sources, views
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.sizes import symbol
from graphkiln.lowering.pipeline import lower
from support.graphs import (
    assert_each_runs_like_numpy,
    assert_runs_like_numpy,
    compiled,
    count,
    graph_of,
    tensor,
    whole_numbers,
)


def running_total(b, x):
    return b.emit(reductions.scan, x, combine="add", axis=0)


def total(b, x):
    return b.emit(reductions.reduce, x, combine="add", axes=(0,))


def test_a_size_that_is_negative_on_a_path_not_taken_moves_no_buffer():
    def body(b, x, y):
        length = symbol("n") - 1000
        with b.inside(Block()) as long:
            b.add(control.yield_, [total(b, running_total(b, b.emit(sources.iota, length=length)))])
        with b.inside(Block()) as short:
            b.add(control.yield_, [b.constant(0)])
        is_long = b.emit(ew.less, b.constant(0), b.emit(sources.size, value=length))
        before = running_total(b, x)
        first = b.add(control.if_, [is_long], [tensor(dtype="i8")], [long, short]).result
        return [first, total(b, running_total(b, y)), total(b, before)]

    module = graph_of(body, tensor("n"), tensor("m"))
    assert_each_runs_like_numpy(
        module, [[whole_numbers(n), whole_numbers(2000)] for n in (500, 1200)]
    )


def test_an_array_grows_in_a_loop():
    def body(b, x):
        with b.inside(Block([tensor("k")])) as block:
            (grown,) = block.arguments
            grown = b.emit(indexing.concatenate, grown, b.emit(ew.negative, grown), x, axis=0)
            again = b.emit(ew.less, b.emit(sources.size, value=grown.shape[0]), b.constant(5000))
            b.add(control.yield_, [again, grown])
        return b.add(control.while_, [b.constant(True), x], [tensor("last")], [block]).result

    assert_each_runs_like_numpy(graph_of(body, tensor("n")), [[whole_numbers(n)] for n in (1, 77)])


def test_an_impossible_size_is_a_memory_error():
    def body(b, length):
        b.add(control.bind, [length], symbol="k")
        ramp = b.emit(sources.iota, length=symbol("k") * symbol("k"))
        return total(b, running_total(b, ramp))

    run = compiled(graph_of(body, tensor(dtype="i8")))
    for length in 2**25, 2**32, 2**46:
        with pytest.raises(MemoryError):
            run(np.array(length))
    assert run(np.array(3)) == [np.arange(9).cumsum().sum()]


def test_writes_through_a_flat_view_in_loops_and_branches_copy_nothing():
    def poked(b, x):
        flat = b.emit(views.reshape, x, shape=(1200,))
        window = {"starts": (7,), "steps": (1,), "sizes": (1,), "dropped": (0,)}
        more = b.emit(ew.add, b.emit(views.slice_, flat, **window), b.constant(1, "f4"))
        return b.emit(views.reshape, b.emit(indexing.update, flat, more, **window), shape=x.shape)

    def body(b, x, flag):
        with b.inside(Block([x.type])) as one_pass:
            once = poked(b, *one_pass.arguments)
            with b.inside(Block()) as then:
                b.add(control.yield_, [poked(b, once)])
            with b.inside(Block()) as otherwise:
                b.add(control.yield_, [once])
            either = b.add(control.if_, [flag], [x.type], [then, otherwise]).result
            b.add(control.yield_, [b.constant(False), either])
        return b.add(control.while_, [b.constant(True), x], [x.type], [one_pass]).result

    module = graph_of(body, tensor(30, 40), tensor(dtype=bool), written=[0])
    kernels = lower(module, jit_target(), "kernel")
    assert count(kernels, "kernel.launch") == count(kernels, "kernel.alloc") == 0
    calls = [[whole_numbers(30, 40), np.array(flag)] for flag in (True, False)]
    assert_each_runs_like_numpy(module, calls)


def test_a_thin_product_may_be_the_new_contents_of_an_argument():
    module = graph_of(
        lambda b, x, y: b.emit(reductions.matmul, x, y), tensor(1, 9), tensor(9, 9), written=[0]
    )
    assert_runs_like_numpy(module, whole_numbers(1, 9), whole_numbers(9, 9))
