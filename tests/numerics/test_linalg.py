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


def test_a_norm_that_needs_singular_values_is_refused():
    with pytest.raises(gk.TraceError, match="singular values"):
        gk.function(lambda a: np.linalg.norm(a, 2))(np.eye(3))
