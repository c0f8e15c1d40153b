"""The gradients of convolution and pooling, against finite differences."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import nn

IMAGE = (2, 7, 6, 4)
FUNCTIONS = {
    "strided": (lambda x, w: nn.conv2d(x, w, [2, 3], "SAME"), IMAGE, (3, 2, 4, 5)),
    "dilated groups": (lambda x, w: nn.conv2d(x, w, 1, "VALID", dilations=2), IMAGE, (2, 3, 2, 6)),
    "depthwise": (lambda x, w: nn.depthwise_conv2d(x, w, 2, "SAME"), IMAGE, (3, 3, 4, 2)),
    "transposed": (lambda y, w: nn.conv1d_transpose(y, w, (2, 10, 3), 2), (2, 5, 4), (5, 3, 4)),
    "max": (lambda x, s: nn.max_pool2d(x * s, 3, 2, "SAME"), IMAGE, (4,)),
    "dilated max": (lambda x, s: nn.pool(x * s, [2, 2], "MAX", [3, 1], dilations=2), IMAGE, (4,)),
    "average": (lambda x, s: nn.avg_pool2d(x * s, [3, 2], 2, "SAME"), IMAGE, (4,)),
}


def assert_matches_differences(loss, shapes):
    rng, step = np.random.default_rng(0), 1e-6
    point = [rng.standard_normal(shape) for shape in shapes]
    gradients = gk.function(lambda *xs: gk.grad(loss, argnums=(0, 1))(*xs))(*point)
    for k, gradient in enumerate(gradients):
        direction = rng.standard_normal(shapes[k])
        ends = [
            [x + sign * step * direction if n == k else x for n, x in enumerate(point)]
            for sign in (1, -1)
        ]
        slope = (float(loss(*ends[0])) - float(loss(*ends[1]))) / (2 * step)
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-6)


def loss_of(function):
    return lambda *xs: gk.reduce_sum(gk.sin(function(*xs)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_order(name):
    function, *shapes = FUNCTIONS[name]
    assert_matches_differences(loss_of(function), shapes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["strided", "depthwise", "transposed", "max", "average"])
def test_second_order(name):
    function, *shapes = FUNCTIONS[name]

    def penalty(*xs):
        first, second = gk.grad(loss_of(function), argnums=(0, 1))(*xs)
        return np.sum(first**2) + np.sum(second**2)

    assert_matches_differences(penalty, shapes)


def test_the_first_of_equal_maxima_gets_the_gradient():
    x = np.array([[5, 5, 1, 1], [5, 0, 1, 1], [0, 2, 2, -np.inf]], np.float32)[None, :, :, None]
    gradient = gk.grad(lambda x: gk.reduce_sum(nn.max_pool2d(x, 2, 1, "SAME")))
    expected = [[1, 1, 1, 1], [1, 0, 0, 1], [0, 3, 2, 1]]
    for function in gradient, gk.function(lambda x: gradient(x)):
        np.testing.assert_array_equal(np.asarray(function(x))[0, :, :, 0], expected)


def test_an_eager_tape_follows_a_convolution():
    x, w = np.arange(5.0).reshape(1, 5, 1), gk.Variable(np.ones((2, 1, 1)))
    with gk.GradientTape() as tape:
        y = nn.avg_pool1d(nn.conv1d(x, w, 1, "VALID"), 4, 1, "VALID")
    np.testing.assert_array_equal(tape.gradient(y, w).numpy().ravel(), [1.5, 2.5])


def test_a_nan_that_where_leaves_out_does_not_reach_the_filter():
    x = np.array([1.0, 2, 3, np.nan]).reshape(1, 4, 1)

    def loss(w):
        y = nn.conv1d(x, w, 1, "VALID")
        return gk.reduce_sum(gk.where(y == y, y, 0))

    np.testing.assert_array_equal(np.ravel(gk.grad(loss)(np.ones((2, 1, 1)))), [3, 5])
