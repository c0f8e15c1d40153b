"""Pivoting, singular matrices, and the code that tiny matrices become."""

import itertools

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import graphkiln as gk
from support.compare import assert_same

EPSILON = np.finfo(float).eps


def for_order(function, order):
    return gk.function(function, input_signature=[gk.TensorSpec([order, order], "f8")])


@pytest.mark.parametrize("order", [4, None])
def test_every_order_of_rows_finds_the_large_pivots(order):
    def results(a):
        return np.linalg.inv(a), np.linalg.det(a)

    compiled = for_order(results, order)
    for rows in itertools.permutations(np.diag([1.0, -2, 3, 4]) + 1e-18):
        a = np.array(rows)
        assert_same(compiled(a), results(a), rtol=8 * EPSILON)


def test_residuals_are_as_small_as_rounding_allows():
    def results(a):
        return np.linalg.solve(a, a[0]), np.linalg.cholesky(a @ a.T)

    compiled = for_order(results, None)
    for order in (1, 2, 5, 31, 200):
        a = np.random.default_rng(order).normal(size=(order, order))
        x, lower = compiled(a)
        assert abs(a @ x - a[0]).max() <= order * EPSILON * (abs(a) @ abs(x)).max()
        assert abs(lower @ lower.T - a @ a.T).max() <= 2 * order * EPSILON * (a @ a.T).max()


@pytest.mark.parametrize("order", [3, None])
def test_a_singular_matrix_raises_at_the_users_line_but_has_a_determinant(order):
    def inverse(a):
        return np.linalg.inv(a)

    singular = np.array([[1.0, 2, 4], [0, 1, 1], [2, 4, 8]])
    with pytest.raises(LinAlgError, match="Singular matrix") as raised:
        for_order(inverse, order)(singular)
    told = "".join([str(raised.value), *getattr(raised.value, "__notes__", ())])
    assert f"{__file__}:{inverse.__code__.co_firstlineno + 1}" in told
    assert_same(
        for_order(lambda a: np.linalg.slogdet(a), order)(singular), np.linalg.slogdet(singular)
    )


def test_consecutive_integers_are_singular_to_the_last_bit():
    with pytest.raises(LinAlgError):
        gk.function(lambda a: np.linalg.inv(a))(np.arange(1, 10).reshape(3, 3))


def test_a_determinant_survives_pivots_whose_product_overflows():
    a = np.diag([1e200, 1e200, 1e-200, -1e-200])
    assert_same(gk.function(lambda a: np.linalg.det(a))(a), np.linalg.det(a), rtol=1e-12)


@pytest.mark.parametrize("order", [2, None])
def test_nan_spreads_and_does_not_raise(order):
    a = np.array([[np.nan, 1], [1, 2]])
    assert np.isnan(for_order(lambda a: np.linalg.inv(a), order)(a)).all()


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.det, np.linalg.cholesky])
def test_tiny_matrices_need_no_loop_and_no_computed_index(function):
    graph = gk.function(lambda a: function(a)).get_concrete_function(np.eye(4)).dump("optimized")
    assert not [name for name in ("while", "bind", "gather", "scatter") if f"graph.{name}" in graph]


def test_least_squares_of_any_rank_and_scale():
    specs = [gk.TensorSpec([None, None], "f8"), gk.TensorSpec([None], "f8")]
    compiled = gk.function(lambda a, b: np.linalg.lstsq(a, b)[:3], input_signature=specs)
    rng = np.random.default_rng(0)
    for height, rank, width in [
        (9, 3, 3),
        (9, 2, 5),
        (4, 4, 30),
        (7, 1, 7),
        (3, 0, 2),
        (60, 41, 41),
    ]:
        left, right = np.linalg.qr(rng.normal(size=(2, 60, 60))).Q
        a = left[:height, :rank] @ right[:rank, :width]
        for scale in (1, 1e-200, 1e200):
            b = rng.normal(size=height)
            expected = np.linalg.lstsq(a * scale, b)[:3]
            actual = compiled(a * scale, b)
            assert_same(actual[0], expected[0], atol=1e-12 * abs(expected[0]).max())
            assert_same(actual[1:], expected[1:], rtol=1e-12)


@pytest.mark.parametrize("function", [np.linalg.svd, np.linalg.eigh])
def test_vectors_whose_signs_are_arbitrary_are_refused(function):
    with pytest.raises(gk.TraceError, match=r"gk\.numpy_function"):
        gk.function(lambda a: function(a))(np.eye(3))
