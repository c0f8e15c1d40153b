"""Where a product's sums collect, who shares its blocks, and which of them it leaves out."""

import numpy as np
import pytest

from graphkiln.codegen.targets import jit_target
from graphkiln.ir.graph import elementwise, indexing, reductions, views
from graphkiln.lowering.pipeline import lower
from support.graphs import (
    assert_each_runs_like_numpy,
    assert_runs_like_numpy,
    compiled,
    graph_of,
    tensor,
    whole_numbers,
)

# Passes are 64 deep, and a block in L3 has 32 panels of float32.
CRAMPED = {"l1_bytes": 2048, "l2_bytes": 32768, "l3_bytes": 1 << 20}


def avx2(**changes):
    return jit_target()._replace(vector_bytes=32, vector_registers=16, **CRAMPED | changes)


def turned(b, x):
    rank = x.type.rank
    return b.emit(views.transpose, x, order=(*range(rank - 2), rank - 1, rank - 2))


def three_homes(b, x, y, z):
    """The sums are the result, become it, and cannot be kept in it."""
    plain = b.emit(reductions.matmul, x, y)
    shifted = b.emit(
        elementwise.add, b.emit(reductions.matmul, b.emit(elementwise.negative, x), y), z
    )
    sums = b.emit(reductions.matmul, x, b.emit(elementwise.absolute, y))
    return [plain, shifted, b.emit(elementwise.cast, sums, dtype=np.dtype(np.int32))]


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(799, 67, 529), (385, 193, 255)])
def test_threads_share_the_blocks_of_a_tall_product(sizes):
    rows, summed, columns = sizes
    shapes = (rows, summed), (summed, columns), (rows, columns)
    module = graph_of(three_homes, *(tensor(*x) for x in shapes))
    assert_runs_like_numpy(module, *(whole_numbers(*x) for x in shapes), target=avx2(threads=3))


def test_a_tall_product_does_not_depend_on_the_number_of_threads():
    def body(b, x, y):
        return b.emit(reductions.matmul, turned(b, x), y)

    module, rng = graph_of(body, tensor(150, 389), tensor(150, 301)), np.random.default_rng(0)
    x, y = (rng.standard_normal((150, n), np.float32) for n in (389, 301))
    (two,), (many,) = (compiled(module, avx2(threads=n))(x, y) for n in (2, 40))
    np.testing.assert_array_equal(two, many)
    np.testing.assert_allclose(two, x.T.astype(np.float64) @ y, atol=1e-4)


def test_sums_stay_inside_their_window_of_the_result():
    def body(b, x, y, frame):
        sums = b.emit(reductions.matmul, x, y)
        window = {"starts": (1, 2), "steps": (1, 1), "sizes": sums.shape, "dropped": ()}
        return b.emit(indexing.update, frame, sums, **window)

    module = graph_of(body, tensor("m", "k"), tensor("k", "n"), tensor(400, 70))
    cases = [
        (m, k, n) for m in (17, 18, 19, 383, 384) for k in (1, 24, 25) for n in (15, 16, 17, 67)
    ]
    calls = [
        [whole_numbers(m, k), whole_numbers(k, n), whole_numbers(400, 70)] for m, k, n in cases
    ]
    assert_each_runs_like_numpy(module, calls, avx2(threads=2))


@pytest.mark.parametrize("rows", [31, 32, pytest.param(62, marks=pytest.mark.slow)])
def test_short_strips_take_up_the_idle_rows(rows):
    def body(b, x, y):
        return b.emit(reductions.matmul, turned(b, x), y)

    module = graph_of(body, tensor(250, rows), tensor(250, 290))
    assert any("multiply_5x" in name for name in lower(module, avx2()).functions)
    assert_runs_like_numpy(module, whole_numbers(250, rows), whole_numbers(250, 290), target=avx2())


def both_squares(b, x, bias):
    outer, inner = (
        b.emit(reductions.matmul, x, turned(b, x)),
        b.emit(reductions.matmul, turned(b, x), x),
    )
    return [b.emit(elementwise.add, outer, bias), inner]


def test_a_matrix_by_its_transpose_mirrors_one_triangle_before_the_epilogue():
    module = graph_of(both_squares, tensor(2, "m", "k"), tensor(2, "m", "m"))
    cases = [(0, 3), (1, 70), (7, 17), (18, 0), (63, 64), (65, 129), (401, 23)]
    calls = [[whole_numbers(2, m, k), whole_numbers(2, m, m)] for m, k in cases]
    assert_each_runs_like_numpy(module, calls, avx2(threads=3))
    assert any("mirror" in name for name in lower(module, avx2()).functions)


@pytest.mark.slow
def test_a_large_matrix_by_its_transpose():
    module = graph_of(both_squares, tensor(391, 397, dtype="f8"), tensor(391, 391, dtype="f8"))
    arrays = whole_numbers(391, 397, dtype="f8"), whole_numbers(391, 391, dtype="f8")
    assert_runs_like_numpy(module, *arrays, target=avx2(threads=2))


def test_two_parts_of_one_array_are_not_taken_for_a_square():
    def body(b, x):
        windows = (
            {"starts": (k, 0), "steps": (1, 1), "sizes": (70, 50), "dropped": ()} for k in (0, 1)
        )
        first, second = (b.emit(views.slice_, x, **window) for window in windows)
        return b.emit(reductions.matmul, first, turned(b, second))

    assert_runs_like_numpy(graph_of(body, tensor(71, 50)), whole_numbers(71, 50))
