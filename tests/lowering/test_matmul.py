import itertools

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.graph import reductions, views
from graphkiln.lowering.pipeline import lower
from support.graphs import (
    assert_each_runs_like_numpy,
    assert_runs_like_numpy,
    graph_of,
    tensor,
    whole_numbers,
)

# Caches so small that these sizes take many blocks along each axis.
SMALL_CACHES = {"l1_bytes": 2048, "l2_bytes": 8192}
MACHINES = {"sse2": (16, 16), "avx2": (32, 16), "avx512": (64, 32), "neon": (16, 32)}


def machine(name, **changes):
    vector_bytes, registers = MACHINES[name]
    return jit_target()._replace(vector_bytes=vector_bytes, vector_registers=registers, **changes)


def every_transposition(b, x, y, x_turned, y_turned):
    lefts = x, b.emit(views.transpose, x_turned, order=(1, 0))
    rights = y, b.emit(views.transpose, y_turned, order=(1, 0))
    return [b.emit(reductions.matmul, *pair) for pair in itertools.product(lefts, rights)]


def shapes(rows, summed, columns):
    return [(rows, summed), (summed, columns), (summed, rows), (columns, summed)]


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_static_sizes(name, dtype):
    sizes = shapes(101, 83, 139)
    module = graph_of(every_transposition, *(tensor(*x, dtype=dtype) for x in sizes))
    arrays = [whole_numbers(*x, dtype=dtype) for x in sizes]
    assert_runs_like_numpy(module, *arrays, target=machine(name, threads=3, **SMALL_CACHES))


@pytest.mark.parametrize("dtype", ["f4", "i1", "u2", "i8"])
def test_one_body_serves_every_size(dtype):
    module = graph_of(
        every_transposition, *(tensor(*x, dtype=dtype) for x in shapes("m", "k", "n"))
    )
    cases = [*itertools.product([0, 1, 7, 33], repeat=3), (800, 70, 9), (5, 300, 200)]
    calls = [[whole_numbers(*x, dtype=dtype) for x in shapes(*sizes)] for sizes in cases]
    assert_each_runs_like_numpy(module, calls, machine("avx2", **SMALL_CACHES))


@pytest.mark.parametrize(
    "sizes", [(1, 1031, 517), (517, 1031, 1), (301, 1, 299), (1, 70_001, 1), (3, 0, 2)]
)
def test_thin_products(sizes):
    module = graph_of(every_transposition, *(tensor(*x) for x in shapes(*sizes)))
    assert_runs_like_numpy(module, *(whole_numbers(*x) for x in shapes(*sizes)))


def test_batches_with_strides_in_every_axis():
    def body(b, x, y):
        window = {"starts": (2, 1, 0), "steps": (-1, 2, 3), "sizes": (3, 20, 19), "dropped": ()}
        x, y = b.emit(views.slice_, x, **window), b.emit(views.slice_, y, **window)
        return b.emit(reductions.matmul, x, b.emit(views.transpose, y, order=(0, 2, 1)))

    module = graph_of(body, tensor(3, 41, 57), tensor(3, 41, 57))
    assert_runs_like_numpy(module, whole_numbers(3, 41, 57), whole_numbers(3, 41, 57, seed=1))


@pytest.mark.parametrize("sizes", [(32, 70, 128), (7, 40, 600)])
def test_few_rows_and_many_columns(sizes):
    module = graph_of(every_transposition, *(tensor(*x) for x in shapes(*sizes)))
    arrays = [whole_numbers(*x) for x in shapes(*sizes)]
    assert_runs_like_numpy(module, *arrays, target=machine("avx2", threads=2, **SMALL_CACHES))


def test_a_loop_packs_a_matrix_that_does_not_change_only_once():
    def recur(h, u, steps):
        for _ in range(steps):
            h = np.clip(h @ u.T, -2, 2)
        return h

    compiled, arrays = (
        gk.function(recur),
        (whole_numbers(9, 128), whole_numbers(128, 128), np.int64(3)),
    )
    np.testing.assert_array_equal(compiled(*arrays), recur(*arrays))
    loops = lower(compiled.get_concrete_function(*arrays).standalone_module(), jit_target())
    assert not any("pack" in name for name in loops.functions)
