"""Gradients through branches, loops and writes, against finite differences."""

import numpy as np
import pytest
from gradients.functions import FUNCTIONS, POINTS

import graphkiln as gk
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.verifier import verify
from support.differences import numerical_gradient, slope

DIRECTION = np.cos(np.arange(6.0))
LARGE = ("linear_algebra", "triangular", "growing_array", "products_in_nested_loops")
each_function = pytest.mark.parametrize(
    "function",
    [pytest.param(x, marks=pytest.mark.slow if x.__name__ in LARGE else ()) for x in FUNCTIONS],
    ids=lambda x: x.__name__,
)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-8, strict=True)


def along_the_direction(gradient):
    return gk.grad(lambda x: gradient(x) @ DIRECTION)


@each_function
def test_first_order(function):
    for x in POINTS:
        value, gradient = gk.value_and_grad(function)(x)
        assert_close(value, function(x))
        assert_close(gradient, numerical_gradient(function, x))


@pytest.mark.slow
@each_function
def test_second_order(function):
    gradient = gk.grad(function)
    for x in POINTS:
        assert_close(along_the_direction(gradient)(x), slope(gradient, x, DIRECTION))


@pytest.mark.full
@each_function
def test_third_order(function):
    second = along_the_direction(gk.grad(function))
    concrete = gk.function(along_the_direction(second)).get_concrete_function(POINTS[0])
    (third,) = interpret(concrete.standalone_module(), POINTS[:1])
    assert_close(third, slope(second, POINTS[0], DIRECTION))


@pytest.mark.full
@each_function
def test_unknown_size_and_the_text_of_the_graph(function):
    compiled = gk.function(gk.grad(function), input_signature=[gk.TensorSpec([None], np.float64)])
    module = parse_module(compiled.get_concrete_function().dump("graph"))
    verify(module)
    assert_close(compiled(POINTS[0]), numerical_gradient(function, POINTS[0]))
