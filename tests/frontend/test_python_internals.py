"""What the tracer reads from bytecode, frames and iterators is what Python then does."""

import collections
import contextlib
import itertools
import logging
import sys
import warnings

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.scenarios import refused

X = np.array([-1, 2])


def delegating(items):
    yield from items


def popping(items):
    while items:
        yield items.pop()


def counter():
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    return step


ITERATORS = {
    "yield from": lambda: delegating([1, 2, 3]),
    "equal items": lambda: (v for v in [1, 1, 2]),
    "a generator's list": lambda: popping([1, 2, 3]),
    "a closure": lambda: iter(counter(), None),
    "dict": lambda: iter({1: 0, 2: 0, 3: 0}),
    "OrderedDict": lambda: iter(collections.OrderedDict({1: 0, 2: 0, 3: 0})),
    "set": lambda: map(abs, {1, 2, 3}),
    "chain": lambda: itertools.chain([1, 2], [3]),
    "tee": lambda: itertools.tee([1, 2, 3])[0],
    "ndindex": lambda: map(sum, np.ndindex(3)),
}


@pytest.mark.parametrize("kind", ITERATORS)
def test_a_started_iterator_is_not_advanced_under_a_condition(kind):
    def f(x):
        numbers = ITERATORS[kind]()
        next(numbers)
        if x[0] > 0:  # refused
            next(numbers)
        return x + next(numbers)

    with warnings.catch_warnings(action="error"), refused("is advanced"):
        gk.function(f)(X)


class Feed:
    def __init__(self):
        self.offset = 0
        self.shifted = (v + self.offset for v in [1, 2])
        self.pairs = iter({1: 2, 3: 4}.items())


def test_a_branch_may_change_what_a_waiting_generator_reads():
    def f(x):
        feed = Feed()
        first = next(feed.shifted)
        if x[0] > 0:
            feed.offset = 5
        return x + first + next(feed.shifted) + sum(next(feed.pairs))

    compiled = gk.function(f)
    assert_same([compiled(X), compiled(-X)], [f(X), f(-X)])


class ByChoice(contextlib.AbstractContextManager):
    def __exit__(self, kind, error, traceback):
        return True if kind else False  # noqa: SIM210


class ByShortCut(contextlib.AbstractContextManager):
    def __exit__(self, kind, error, traceback):
        return kind is IndexError or False


def by_return():
    """Python 3.14 warns of this when it compiles it."""
    with warnings.catch_warnings(action="ignore"):
        exec("def f():\n try: yield\n finally:\n  seen = True\n  return", scope := {})
    return contextlib.contextmanager(scope["f"])


@pytest.mark.parametrize("manager", [ByChoice, ByShortCut, by_return()])
def test_a_manager_that_swallows_a_failure_is_refused(manager):
    def f(x):
        with manager():  # refused
            return x[x[1]]

    assert f(X) is None
    with refused("would have to catch IndexError"):
        gk.function(f)(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda error: len(f"{error}"),  # refused
        lambda error: f"{error}" == "[-1  2]",  # refused
        lambda x: "error".count(f"{x}"),  # refused
    ],
)
def test_only_the_function_that_is_called_makes_a_statement_a_display(function):
    with refused("turned into text"):
        gk.function(function)(X)


def test_text_that_decides_whether_to_raise_is_refused():
    def f(x):
        if f"{x}" != "[-1  2]":  # refused
            raise ValueError

    with refused("turned into text"):
        gk.function(f, autograph=False)(X)


def test_displays_of_several_shapes():
    def f(error):
        print("error", f"{error}", *[1], sep=str(error))
        logging.getLogger(
            __name__,
        ).debug(f"{error} of {error.shape}")

    assert gk.function(f)(X) is f(X)


def test_each_is_of_a_chain_sees_through_stand_ins():
    def f(x, y, missing=None):
        yes, order = True, []

        def noted(value):
            order.append(len(order))
            return value

        return (
            yes is yes is bool(x[0] > 0),
            x is y is X,
            x is not y is not None,
            missing is missing is None,
            0 < len(x) is not missing in [None],
            noted(1) is noted(None) is noted(None),
            order,
        )

    function = gk.function(f)
    for x, y in (X, X), (X, -X), (-X, X):
        assert function(x, y) == f(x, y)


def test_a_chain_of_is_does_not_guess_at_a_traced_link():
    def f(x):
        yes = True
        return bool(x[0] > 0) is yes is yes  # refused

    with refused("no value until run time"):
        gk.function(f)(X)


if sys.version_info >= (3, 15):

    @pytest.mark.parametrize(
        "result",
        [
            "x * float(fractions.Fraction(1, 2)) + pi",
            "[*pair for pair in [(x, x + 1), (x * 2,)]]",
            "sum(*pair for pair in [(x, x + 1), (x * 2,)])",
        ],
    )
    def test_lazy_imports_and_unpacking_in_comprehensions(result, tmp_path):
        imports = "lazy import fractions\nlazy from math import pi\n"
        (path := tmp_path / "new.py").write_text(f"{imports}def f(x):\n    return {result}\n")
        exec(compile(path.read_text(), path, "exec"), namespace := {})
        assert_same(gk.function(namespace["f"])(X), namespace["f"](X))
