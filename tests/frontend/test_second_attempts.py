"""What a refused attempt has done is neither done twice nor lost, and the refusal is not hidden."""

import math
import os

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.scenarios import refused

X = np.array([1.0, 2.0, 3.0])
TAKERS = {
    "text from rows": lambda take, x: np.apply_along_axis(
        lambda row: str(take()), 1, np.ones((3, 2))
    ).tolist(),
    "two results": lambda take, x: np.vectorize(lambda k: (k, take()))(np.arange(3)),
    "traced results": lambda take, x: np.apply_over_axes(
        lambda a, axis: a.sum(axis) * take() * x[0], np.ones((2, 3)), [0, 1]
    ),
}


@pytest.mark.parametrize("use", TAKERS.values(), ids=TAKERS)
def test_a_callback_has_its_effects_once(use):
    def f(x):
        stack = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]

        def take():
            return stack.pop()

        return use(take, x), stack

    assert_same(gk.function(f)(X), f(X))


class Draining:
    def __init__(self):
        self.items = [1.0, 2.0, 3.0]

    def __iter__(self):
        while self.items:
            item = self.items.pop()
            yield os.getpid() if item == 2 else item  # refused


class Forwarding:
    def __init__(self):
        self.items = iter([1.0, 2.0, 3.0])

    def __iter__(self):
        for item in self.items:
            yield os.getpid() if item == 2 else item  # refused


@pytest.mark.parametrize("cls", [Draining, Forwarding])
@pytest.mark.parametrize("consume", [sum, math.prod, lambda items: np.fromiter(items, float)])
def test_an_object_is_not_iterated_again_from_where_it_was_refused(cls, consume):
    with refused("getpid"):
        gk.function(lambda x: x * consume(cls()))(X)


def test_fromiter_takes_sequences_only_for_a_dtype_with_a_shape():
    def f(dtype):
        return np.fromiter(([k, k] for k in range(3)), dtype)

    assert_same(gk.function(f)((int, 2)), f((int, 2)))
    with pytest.raises((TypeError, ValueError)) as expected:
        f(int)
    with pytest.raises(expected.type):
        gk.function(f)(int)


class Translating:
    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if kind is not None:
            raise ValueError("failed")


def returns_from_finally(x):
    digits = 0
    try:
        digits = len(str(len(x)))
    finally:
        return digits  # noqa: B012


def continues_from_finally(x):
    digits = 0
    for _ in range(2):
        try:
            digits += len(str(len(x)))
        finally:
            continue  # noqa: B012
    return digits


def raises_from_exit(x):
    try:
        with Translating():
            digits = len(str(len(x)))
    except ValueError:
        digits = -1
    return digits


@pytest.mark.parametrize("f", [returns_from_finally, continues_from_finally, raises_from_exit])
def test_nothing_takes_the_place_of_a_refusal(f):
    function = gk.function(f, reduce_retracing=True)
    for size in 2, 3, 12:
        assert_same(function(np.ones(size)), f(np.ones(size)))


def test_a_finally_runs_in_a_call_from_the_handler_of_a_refusal():
    def f(x):
        try:
            y = x + 1
        finally:
            x = x * 2
        return x + y

    try:
        raise gk.TraceError("an earlier one")
    except gk.TraceError:
        assert_same(gk.function(f)(X), f(X))
