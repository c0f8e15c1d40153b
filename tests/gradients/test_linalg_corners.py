"""Gradients of `np.linalg` at the matrices for which its loops skip a step."""

import numpy as np
import pytest

import graphkiln as gk

RANDOM = np.random.default_rng(0)
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])
ORTHOGONAL_ROWS = np.diag([3.0, 2, 1])


def differences(f, x, step=1e-5):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([f(x + d) - f(x - d) for d in steps], x.shape) / (2 * step)


def check_second_order(f, x):
    direction = np.random.default_rng(1).normal(size=x.shape)
    found = gk.grad(lambda y: np.sum(gk.grad(f)(y) * direction))(x)

    def slope(y):
        return (f(y + 1e-4 * direction) - f(y - 1e-4 * direction)) / 2e-4

    np.testing.assert_allclose(found, differences(slope, x, 1e-4), rtol=1e-4, atol=1e-5)


def of_rank(rank, order=4):
    return RANDOM.integers(-2, 3, (order, rank)) @ RANDOM.integers(-2, 3, (rank, order)) * 1.0


def det(a):
    return np.linalg.det(a)


def test_det_of_singular_matrices():
    no_first_column = of_rank(4) * [0, 1, 1, 1]
    for x in (
        np.zeros((1, 1)),
        np.ones((2, 2)),
        SINGULAR,
        no_first_column,
        *map(of_rank, range(5)),
    ):
        np.testing.assert_allclose(gk.grad(det)(x), differences(det, x), rtol=1e-6, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("x", [SINGULAR, of_rank(2), of_rank(3)])
def test_second_order_of_a_singular_det(x):
    check_second_order(det, x)


@pytest.mark.slow
def test_qr_of_a_column_that_is_clear_already():
    weights = np.arange(9.0).reshape(3, 3)

    def f(a):
        q, r = np.linalg.qr(a)
        signs = np.sign(np.diag(r))
        return np.sum(q * signs * weights) + np.sum(signs[:, None] * r * weights)

    x = np.array([[2.0, 1, 3], [0, 4, 6], [0, 1, 1]])
    np.testing.assert_allclose(gk.grad(f)(x), differences(f, x), rtol=1e-6, atol=1e-7)


@pytest.mark.slow
def test_second_order_where_rows_are_orthogonal():
    def cubes(a):
        return np.sum(np.linalg.svdvals(a) ** 3)

    check_second_order(cubes, ORTHOGONAL_ROWS)
    check_second_order(lambda a: np.linalg.pinv(a)[0].sum(), np.eye(3))
    with pytest.raises(np.linalg.LinAlgError, match="distinct"):
        check_second_order(cubes, np.eye(3))
