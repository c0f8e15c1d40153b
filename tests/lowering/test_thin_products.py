"""Products with a few rows, which stream the right matrix instead of packing it."""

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
    compiled,
    graph_of,
    tensor,
    whole_numbers,
)

SMALL = {"l1_bytes": 2048, "l2_bytes": 8192, "threads": 3}


def both_layouts(b, x, y, y_turned):
    order = (*range(x.type.rank - 2), x.type.rank - 1, x.type.rank - 2)
    rights = y, b.emit(views.transpose, y_turned, order=order)
    return [b.emit(reductions.matmul, x, right) for right in rights]


def shapes(*sizes):
    *batch, rows, summed, columns = sizes
    return [(*batch, rows, summed), (*batch, summed, columns), (*batch, columns, summed)]


def test_one_body_serves_the_sizes_around_each_boundary():
    module = graph_of(both_layouts, *(tensor(*x) for x in shapes("m", "k", "n")))
    cases = [
        *itertools.product(
            [0, 1, 2, 3, 4, 8, 9], [0, 1, 5, 6, 7, 8, 13], [0, 1, 6, 7, 15, 16, 17, 25]
        ),
        *itertools.product([1, 3, 15, 16, 17], [191, 1031], [127, 2049]),
        *((2, summed, 13) for summed in (4095, 4096, 4097, 8200)),
        *((2, 70, columns) for columns in (16_384, 16_385, 33_001)),
    ]
    calls = [[whole_numbers(*x) for x in shapes(*sizes)] for sizes in cases]
    assert_each_runs_like_numpy(module, calls, jit_target()._replace(**SMALL))


@pytest.mark.parametrize(
    ("sizes", "dtype", "vector_bytes"),
    [
        ((3, 1, 389, 259), "f4", 64),
        ((2, 5, 700, 131), "f8", 16),
        ((3, 301, 203), "f8", 0),
        ((2, 1, 130, 16_411), "f4", 32),
    ],
)
def test_static_sizes_and_batches_copy_no_matrix(sizes, dtype, vector_bytes):
    module = graph_of(both_layouts, *(tensor(*x, dtype=dtype) for x in shapes(*sizes)))
    target = jit_target()._replace(vector_bytes=vector_bytes, **SMALL)
    arrays = [whole_numbers(*x, dtype=dtype) for x in shapes(*sizes)]
    assert_runs_like_numpy(module, *arrays, target=target)
    assert not any("pack" in name for name in lower(module, target).functions)


def test_no_result_depends_on_the_number_of_threads():
    rng, sizes = np.random.default_rng(0), shapes(1, 1500, 700)
    module = graph_of(both_layouts, *(tensor(*x) for x in sizes))
    arrays = [rng.standard_normal(x, np.float32) for x in sizes]
    one, many = (compiled(module, jit_target()._replace(threads=n))(*arrays) for n in (1, 24))
    np.testing.assert_array_equal(one, many)


def test_an_infinity_at_an_edge_reaches_only_its_own_sums():
    def products(x, w):
        return x[:301, 0] @ w, w @ x[:259, 1], np.maximum(x[:301].T @ w, 0) + 1

    x, w = whole_numbers(400, 2) + 5, whole_numbers(301, 259)
    w[-1, -1], x[258, 0], x[300, 1] = np.inf, 2, 3
    with np.errstate(invalid="ignore"):
        expected = [(x[:301, :1] * w).sum(0), (w * x[:259, 1]).sum(1)]
        expected.append(np.maximum((x[:301, :, None] * w[:, None]).sum(0), 0) + 1)
    for actual, wanted in zip(gk.function(products)(x, w), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
