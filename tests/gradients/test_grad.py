"""What gk.grad takes and gives, and where a gradient is zero whatever the values are."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.differences import numerical_gradient, weighted_sum


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass
class Layer:
    weights: object
    bias: object = None


def test_each_gradient_has_the_kind_and_the_nesting_of_its_argument():
    def f(p):
        layer, (number, scalar) = p["layer"], p["pair"]
        return (layer.weights**2).sum() * number * scalar + gk.reduce_sum(p["tensors"][0])

    weights, tensor = np.array([1, 2], np.float32), gk.constant([1.0, 2.0])
    arguments = {"layer": Layer(weights), "pair": Pair(3.0, np.float16(2)), "tensors": [tensor]}
    grads = gk.grad(f)(arguments | {"unused": np.ones(())})
    assert_same(grads["layer"].weights, 12 * weights)
    assert grads["layer"].bias is None
    assert_same(grads["pair"], Pair(10.0, np.float16(15)))
    assert_same(grads["unused"], np.zeros(()))
    assert type(grads["tensors"][0]) is gk.Tensor
    assert_same(grads["tensors"][0].numpy(), np.ones(2, np.float32))


def test_argnums_keywords_and_aux():
    def f(x, y, *, scale):
        return scale * x * y**2, {"sum": x + y}

    assert gk.grad(f, (1, 0), has_aux=True)(2.0, 3.0, scale=10) == ((120, 90), {"sum": 5})
    assert gk.value_and_grad(f, -1, has_aux=True)(2, 3.0, scale=1) == ((18, {"sum": 5}), 12)


def test_one_array_given_twice_has_two_gradients():
    x = np.array([2.0, 3.0])
    assert_same(gk.grad(lambda a, b: a @ b**2, (0, 1))(x, x), (x**2, 2 * x**2))


def test_the_function_writes_to_a_copy_of_what_is_differentiated():
    def f(x, log):
        x *= x
        log[:] = x
        return x.sum()

    x, log = np.array([2.0, 3.0]), np.zeros(2)
    assert_same([gk.grad(f)(x, log), x, log], [np.array(y) for y in ([4.0, 6], [2.0, 3], [4.0, 9])])


def test_higher_orders_of_a_function_of_python_floats():
    def f(x):
        return math.sin(x) * x**2 if x > 0 else -x

    third = gk.grad(gk.grad(gk.grad(f)))
    for x in (0.5, 1.0, 1.5, 2.0, 2.5):
        assert third(x) == pytest.approx((6 - x * x) * math.cos(x) - 6 * x * math.sin(x))
    assert (gk.grad(f)(-1.0), third(-1.0)) == (-1, 0)


def test_an_inner_gradient_does_not_take_the_outer_variable_for_its_own():
    assert gk.grad(lambda x: x * gk.grad(lambda y: x + y)(x))(5.0) == 1


def test_a_second_derivative_where_the_first_is_zero():
    assert gk.grad(gk.grad(lambda x: (np.exp(x) - 1) ** 2))(0.0) == 2


def test_inside_a_loop_of_a_function_and_of_a_function():
    loss = gk.function(lambda x: (x - 3) ** 2)

    @gk.function
    def descend(x):
        while abs(slope := gk.grad(loss)(x)) > 1e-9:
            x = x - np.float64(0.25) * slope
        return x

    assert descend(0.0) == pytest.approx(3)


def test_captured_values_are_never_stale_and_a_new_closure_is_not_traced_again(capsys):
    weights = np.ones(2)
    for step in range(4):
        batch = np.full(2, float(step))

        def loss(x):
            print("traced")
            return x @ (weights * batch)  # noqa: B023

        assert_same(gk.grad(loss)(np.zeros(2)), weights * batch)
        weights += 1
    assert capsys.readouterr().out == "traced\n"


def test_variables_as_arguments_and_under_a_tape():
    v = gk.Variable(3.0)
    with gk.GradientTape() as tape:
        slope = gk.grad(lambda p: p[0] ** 3)([v])[0]
    assert (slope.numpy(), tape.gradient(slope, v).numpy()) == (27, 18)


def test_it_is_compiled_even_when_functions_run_eagerly():
    gk.config.run_functions_eagerly(True)
    try:
        assert gk.grad(gk.function(lambda x: x * x))(4.0) == 8
    finally:
        gk.config.run_functions_eagerly(False)


def test_effects_happen_once(capsys):
    calls, rng = gk.Variable(0), np.random.default_rng(0)

    def f(x):
        noise = 1.0
        for _ in range(10):
            calls.assign_add(1)
            gk.print("pass")
            draw = rng.normal()
            x, noise = x * draw, noise * draw
        return x, noise

    slope, noise = gk.grad(f, has_aux=True)(2.0)
    assert slope == pytest.approx(noise) == np.random.default_rng(0).normal(size=10).prod()
    assert (calls.numpy(), capsys.readouterr().err) == (10, "pass\n" * 10)


def test_a_failure_of_the_function_is_raised():
    with pytest.raises(IndexError):
        gk.grad(lambda x, k: x[k[0]])(np.ones(2), np.array([5]))


@pytest.mark.parametrize(
    ("f", "argument", "message"),
    [
        (lambda steps: steps * 1.0, 3, "argument steps, which is of type int"),
        (lambda p: p["n"][0] * 1.0, {"n": np.arange(2)}, r"p\['n'\], which has the dtype int64"),
        (lambda v: v * 1, gk.Variable(1, name="count"), "variable 'count'"),
        (lambda x: x.argmax(), np.ones(2), "function's result, which has the dtype int64"),
        (lambda x: x, np.ones(2), r"one real scalar, and this returns a float64\[2\]"),
        (lambda x: (x, x), 1.0, "returns a tuple"),
    ],
)
def test_what_has_no_gradient_is_named(f, argument, message):
    with pytest.raises(TypeError, match=message):
        gk.grad(f)(argument)


@pytest.mark.slow
@pytest.mark.parametrize("matrix", [np.eye(3), np.eye(4, 3) * [1, 2, 4], np.eye(2, 3) + 0.5])
def test_a_pseudo_inverse_that_takes_few_rotations_or_none(matrix):
    def f(a):
        return weighted_sum([np.linalg.pinv(a), np.linalg.lstsq(a, np.cos(a.sum(1)))[0]])

    np.testing.assert_allclose(gk.grad(f)(matrix), numerical_gradient(f, matrix), atol=1e-8)


X = np.array([-1.0, 0.0, 4.0])
ARMS = {
    "sqrt": (np.sqrt, 1 / 4, -1 / 32),
    "log": (np.log, 1 / 4, -1 / 16),
    "divide": (lambda x: 1 / x, -1 / 16, 1 / 32),
    "power": (lambda x: x**-1.5, -1.5 / 32, 3.75 / 128),
    "exponent": (lambda x: x**x, 256 * (np.log(4) + 1), 256 * (np.log(4) + 1) ** 2 + 64),
    "overflow": (lambda x: np.exp(np.exp(-1000 * x)) * x, 1, 0),
    "chain": (lambda x: np.log(np.sqrt(x)) * np.sqrt(x), (np.log(2) + 1) / 4, -np.log(2) / 32),
}


@pytest.mark.parametrize("name", ARMS)
def test_the_arm_that_is_not_chosen_contributes_zero(name):
    arm, first, second = ARMS[name]
    gradient = gk.grad(lambda x: np.where(x > 0, arm(x), 0).sum())
    np.testing.assert_allclose(gradient(X), [0, 0, first])
    np.testing.assert_allclose(gk.grad(lambda x: gradient(x).sum())(X), [0, 0, second])


def test_masked_rows_do_not_spoil_a_matrix_product():
    data = np.array([[1.0, 2.0], [np.nan, np.inf], [3.0, 5.0]])
    present = np.isfinite(data).all(1, keepdims=True)

    def loss(weights, scale):
        return np.where(present, np.tanh((scale * data) @ weights), 0).sum()

    by_weights, by_scale = gk.grad(loss, (0, 1))(np.zeros((2, 2)), 1.0)
    assert_same(by_weights, np.array([[4.0, 4.0], [7.0, 7.0]]))
    assert by_scale == 0


def test_masked_arms_under_an_eager_tape():
    data, weights = gk.constant([[4.0], [-1.0]]), gk.Variable([[3.0]])
    with gk.GradientTape() as tape, np.errstate(invalid="ignore"):
        tape.watch(data)
        loss = gk.where(data > 0, gk.sqrt(data) @ weights, 0)
    by_data, by_weights = tape.gradient(loss, [data, weights])
    assert (by_data.numpy().tolist(), by_weights.numpy().tolist()) == ([[0.75], [0]], [[2]])


def test_a_nan_that_counts_is_not_hidden():
    assert np.isnan(gk.grad(lambda x: np.sqrt(x).sum())(X)[0])
    assert np.isnan(gk.grad(lambda w: np.where(X > -5, np.sqrt(X)[:, None] @ w, 0).sum())(X[:1]))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.abs(x).sum(), [0, -2], [0, -1]),
        (lambda x: np.maximum(x, 0).sum(), [0, 1], [0.5, 1]),
        (lambda x: x.max(), [1, 1, 0], [0.5, 0.5, 0]),
        (np.prod, [0, 2, 3], [6, 0, 0]),
        (np.prod, [0, 0, 3], [0, 0, 0]),
        (lambda x: np.cumprod(x).sum(), [2, 0, 3], [1, 8, 0]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (lambda x: (x ** np.arange(3.0)).sum(), [0, 0, 0], [0, 1, 0]),
        (lambda x: gk.reduce_sum(gk.nn.relu(x)), [0, 1], [0, 1]),
        (lambda x: gk.reduce_sum(gk.sigmoid(x)), [0, -1000, 1000], [0.25, 0, 0]),
        (lambda x: gk.reduce_sum(gk.nn.softplus(x)), [0, -1000, 1000], [0.5, 0, 1]),
        (lambda x: gk.reduce_sum(gk.maximum(x, 0) + gk.minimum(x, 0)), [0, 1], [2, 1]),
        (lambda x: gk.reduce_sum(gk.clip_by_value(x, 0, 1)), [0, 1, 2], [1, 1, 0]),
        (lambda x: np.logaddexp(x[0], x[1]), [0, 0], [0.5, 0.5]),
    ],
)
def test_zeros_and_ties(f, x, expected):
    np.testing.assert_array_equal(gk.grad(f)(np.array(x, float)), expected)
