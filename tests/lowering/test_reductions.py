import itertools

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.graph import elementwise, reductions, views
from support.graphs import (
    assert_each_runs_like_numpy,
    compiled,
    graph_of,
    tensor,
    traced,
    whole_numbers,
)


def sums(b, x):
    return [b.emit(reductions.reduce, x, combine="add", axes=axes) for axes in [(0, 1), (0,), (1,)]]


@pytest.mark.parametrize("shape", [(3_000_001, 2), (20_011, 301), (3, 2_000_003)])
def test_long_float32_sums_are_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    results = compiled(graph_of(sums, tensor(*shape)))(x)
    for actual, axis in zip(results, [None, 0, 1], strict=True):
        np.testing.assert_allclose(actual, x.sum(axis, np.float64), rtol=1e-6)


@pytest.mark.parametrize("type_", [tensor(701, 1003), tensor("m", "n")], ids=["static", "symbolic"])
def test_no_bit_depends_on_the_number_of_threads(type_):
    def body(b, x, y):
        return [*sums(b, x), b.emit(reductions.matmul, x, y)]

    module = graph_of(body, type_, tensor(type_.shape[1], 77))
    numbers = np.random.default_rng(0)
    arrays = [numbers.standard_normal(shape, np.float32) for shape in [(701, 1003), (1003, 77)]]
    results = {
        b"".join(x.tobytes() for x in compiled(module, jit_target()._replace(threads=n))(*arrays))
        for n in (1, 2, 5)
    }
    assert len(results) == 1


@pytest.mark.parametrize("length", [300_001, "n"])
def test_the_first_extreme_wins_across_lanes_and_tasks(length):
    def body(b, x):
        return [b.emit(kind, x, axis=0) for kind in (reductions.argmax, reductions.argmin)]

    calls = []
    for places in [
        (),
        (0, 9),
        (299_999, 300_000),
        (300_000,),
        (40, 7, 200_003),
        (150_001, 290_000),
    ]:
        for special in (np.nan, np.inf, -np.inf):
            x = whole_numbers(300_001)
            x[list(places)] = special
            calls.append([x])
    calls += [[np.full(300_001, value, np.float32)] for value in (np.inf, -np.inf, np.nan)]
    assert_each_runs_like_numpy(graph_of(body, tensor(length)), calls)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8"])
def test_one_body_reduces_every_size(dtype):
    def body(b, x):
        extremes = [b.emit(reductions.reduce, x, combine="maximum", axes=(k,)) for k in (0, 1)]
        return [*sums(b, x), *extremes]

    shapes = [(0, 0), (0, 5), (5, 0), *((11, n) for n in range(1, 70)), (203, 2077), (40_000, 3)]
    calls = [[whole_numbers(*shape, dtype=dtype)] for shape in shapes]
    assert_each_runs_like_numpy(graph_of(body, tensor("m", "n", dtype=dtype)), calls)


def extremes(b, x):
    kinds = reductions.argmax, reductions.argmin
    return [b.emit(kind, x, axis=0) for kind in kinds]


@pytest.mark.parametrize("dtype", ["f4", pytest.param("i1", marks=pytest.mark.slow)])
def test_an_extreme_is_found_at_the_edges_of_blocks(dtype):
    calls = []
    for length in (1, 31, 511, 512, 513, 1024, 1025, 2049, 3000):
        for first in {0, 511, 512, 1023, 1024, length - 1} & set(range(length)):
            for special in (9, -9, np.nan) if dtype == "f4" else (127, -128):
                x = whole_numbers(length, dtype=dtype)
                x[first::700] = special
                calls.append([x])
    assert_each_runs_like_numpy(graph_of(extremes, tensor("n", dtype=dtype)), calls)


@pytest.mark.parametrize("dtype", ["f4", pytest.param("u1", marks=pytest.mark.slow)])
def test_extremes_down_long_columns(dtype):
    calls = []
    for shape in itertools.product((1, 7, 8, 9, 16, 43), (1, 31, 33, 130, 2800)):
        x = whole_numbers(*shape, dtype=dtype)
        if dtype == "f4":
            x.flat[5::37], x[:, 1:2] = np.nan, -np.inf
        calls.append([x])
    assert_each_runs_like_numpy(graph_of(extremes, tensor("m", "n", dtype=dtype)), calls)


@pytest.mark.parametrize("shape", [(203, 4099), ("m", "n")])
def test_a_reduction_down_columns_reads_the_one_before(shape):
    def body(b, x):
        largest = b.emit(reductions.reduce, x, combine="maximum", axes=(0,))
        gaps = b.emit(
            elementwise.subtract, x, b.emit(views.broadcast, largest, shape=x.shape, axes=(1,))
        )
        return b.emit(reductions.reduce, gaps, combine="add", axes=(0,))

    x = whole_numbers(203, 4099) * np.arange(4099, dtype=np.float32)
    assert_each_runs_like_numpy(graph_of(body, tensor(*shape)), [[x]])


@pytest.mark.parametrize("columns", [3, pytest.param(200, marks=pytest.mark.slow)])
def test_a_tall_array_is_reduced_in_chunks_of_rows(columns):
    def function(x):
        return (x - x.max(0)).sum(0) + 1, x.min(0)

    length = 8192 if columns == 3 else 512
    sizes = [1, 9, length - 1, length, length + 1, 5 * length + 3]
    module = traced(function, gk.TensorSpec([None, columns], np.float32))
    assert_each_runs_like_numpy(module, [[whole_numbers(n, columns)] for n in sizes])
    x = whole_numbers(sizes[-1], columns)
    assert_each_runs_like_numpy(traced(function, x), [[x]])


def test_a_few_sums_over_each_row_of_a_shared_matrix():
    def function(x, weights):
        return ((x[:, None, :] - x[:, :, None]) * weights).sum(2)

    arrays = whole_numbers(3, 601), whole_numbers(601, 601)
    assert_each_runs_like_numpy(traced(function, *arrays), [arrays])
