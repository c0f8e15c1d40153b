"""`gk.cond` and `gk.while_loop`, eagerly and compiled."""

# ruff: noqa: E731

from collections import namedtuple

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.flow import graph_text

UP, DOWN = np.array([1.0, 2.0, 3.0]), np.array([-1.0, -5.0, 2.0])
LONG = np.sin(np.arange(20.0))
COUNTS = np.int64(0), np.int64(1), np.int64(7)


Pair = namedtuple("Pair", "j k")
MODES = pytest.mark.parametrize(
    "jit",
    [lambda f: f, gk.function, lambda f: gk.function(f, autograph=False)],
    ids=["eager", "compiled", "unconverted"],
)


@MODES
def test_cond_takes_nested_structures(jit):
    def f(x):
        return gk.cond(
            x[0] > 0, lambda: {"a": x * 2, "b": (1, x[0])}, lambda: {"a": -x[1:], "b": (2, x[1])}
        )

    assert_same(jit(f)(UP), {"a": UP * 2, "b": (1, UP[0])})
    assert_same(jit(f)(DOWN), {"a": -DOWN[1:], "b": (2, DOWN[1])})


@MODES
def test_cond_on_tensors(jit):
    f = jit(lambda x, y: gk.cond(x < y, true_fn=lambda: x * 17, false_fn=lambda: y + 23))
    assert_same(f(gk.constant(2), gk.constant(5)), gk.constant(34))
    assert_same(f(gk.constant(7), gk.constant(5)), gk.constant(28))


@MODES
def test_only_the_chosen_arm_has_effects(jit):
    def f(x):
        gk.cond(x[0] > 0, lambda: x.fill(0), lambda: None)

    up, down = UP.copy(), DOWN.copy()
    jit(f)(up), jit(f)(down)
    assert_same((up, down), (np.zeros(3), DOWN))


@MODES
def test_while_loop_keeps_its_structure(jit):
    def f(i):
        step = lambda i, p: (i + 1, Pair(p.j + p.k, p.j - p.k))
        return gk.while_loop(lambda i, p: i < 10, step, (i, Pair(gk.constant(1), gk.constant(2))))

    assert_same(jit(f)(gk.constant(0)), (gk.constant(10), Pair(gk.constant(32), gk.constant(64))))


@MODES
@pytest.mark.parametrize(("limit", "expected"), [(None, 128), (3, 8), (np.int32(0), 1)])
def test_maximum_iterations(jit, limit, expected):
    def f(x, limit):
        return gk.while_loop(lambda x: x < 100, lambda x: x * 2, [x], maximum_iterations=limit)

    assert_same(jit(f)(np.int64(1), limit), [np.int64(expected)])


@MODES
def test_shape_invariants(jit):
    def f(m, rows):
        body = lambda i, m: [i + 1, np.concatenate([m, m])]
        invariants = [gk.TensorSpec(None), gk.TensorShape([rows, 2])]
        return gk.while_loop(lambda i, m: i < 3, body, [0, m], shape_invariants=invariants)

    assert_same(jit(f)(np.ones((2, 2)), None), [3, np.ones((16, 2))])
    with pytest.raises(ValueError, match="shape invariant"):
        jit(f)(np.ones((2, 2)), 2)


@MODES
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: gk.cond(x > 0, x, lambda: x), TypeError, "true_fn must be callable"),
        (lambda x: gk.while_loop(lambda x: x > 0, lambda x: x, x), TypeError, "list or a tuple"),
        (lambda x: gk.while_loop(lambda: True, lambda: (), []), ValueError, "empty"),
        (lambda x: gk.while_loop(lambda a, b: a > 0, lambda a, b: a, [x, x]), ValueError, "for 2"),
    ],
)
def test_bad_arguments(jit, function, error, message):
    with pytest.raises(error, match=message):
        jit(function)(np.float64(1))


def test_both_become_graph_ops():
    def f(x):
        halve = lambda x: gk.cond(x[0] > 2, lambda: x / 2, lambda: x - 1)
        return gk.while_loop(lambda x: x[0] > 0, halve, [x])

    text = graph_text(f, UP)
    assert text.count("graph.while") == 1 and text.count("graph.if") == 1
