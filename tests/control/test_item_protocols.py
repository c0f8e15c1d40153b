"""Python itself catches the exceptions by which an object says that it has no such item."""

import collections.abc
import itertools
import operator

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.frontend.autograph.control_flow import loops
from support.compare import assert_same
from support.scenarios import refused

X = np.array([1.0, 2.0, 3.0])
ANY_LENGTH = [gk.TensorSpec([None], "float64")]


class Subscripted:
    def __init__(self, x):
        self.x = x

    def __getitem__(self, index):
        return self.x[index]


class Samples(Subscripted, collections.abc.Sequence):
    def __len__(self):
        return len(self.x)


class Cursor:
    def __init__(self, x):
        self.x, self.position = x, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.position >= len(self.x):
            raise StopIteration
        self.position += 1
        return self.x[self.position - 1]


class Positives(collections.abc.Mapping):
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return 1

    def __iter__(self):
        return iter(["first"])

    def __getitem__(self, key):
        if self.x[0] <= 0:
            raise KeyError(key)
        return self.x[0]

    @property
    def first(self):
        if self.x[0] <= 0:
            raise AttributeError("first")
        return self.x[0]


def until_it_fails(x):
    position = 0
    try:
        while True:
            yield x[position]
            position += 1
    except IndexError:
        return


def until_it_raises(x):
    position = 0
    try:
        while True:
            if position >= len(x):
                raise LookupError
            yield x[position]
            position += 1
    except LookupError:
        return


@pytest.mark.parametrize("cls", [Subscripted, Samples, Cursor, until_it_fails, until_it_raises])
def test_an_iteration_ends_at_any_size(cls):
    def f(x):
        total = sum(cls(x))
        for _, item in zip(range(4), cls(x), strict=False):
            total = total * item
        return total

    # Enough sizes for the function to try one trace for all.
    function = gk.function(f)
    for size in 5, 6, 7, 8, 3:
        assert_same(function(x := np.arange(1.0, size + 1)), f(x))


@pytest.mark.parametrize(
    ("cls", "error"),
    [(Subscripted, "IndexError"), (Samples, "IndexError"), (Cursor, "StopIteration")],
)
def test_an_iteration_that_only_run_time_could_end_is_refused(cls, error):
    def f(x):
        return sum(cls(x))  # refused

    with refused(f"would have to catch {error}"):
        gk.function(f, input_signature=ANY_LENGTH)(X)


def test_a_default_that_depends_on_values_is_refused():
    def by_key(x):
        return Positives(x).get("first", 0.0)  # refused

    def by_name(x):
        return getattr(Positives(x), "first", 0.0)  # refused

    with refused("would have to catch KeyError"):
        gk.function(by_key)(X)
    with refused("would have to catch AttributeError"):
        gk.function(by_name)(X)


@pytest.mark.parametrize("autograph", [True, False])
@pytest.mark.parametrize("cls", [Subscripted, Samples])
def test_a_subscript_still_raises_at_run_time(cls, autograph):
    def f(x):
        # Often enough for Python to specialise the instruction.
        return sum([cls(x)[2] for _ in range(100)])

    function = gk.function(f, input_signature=ANY_LENGTH, autograph=autograph)
    assert_same(function(X), f(X))
    with pytest.raises(IndexError):
        function(X[:2])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_waiting_generator_catches_nothing():
    def f(x, position):
        items = until_it_fails([2.0])
        return next(items) * x[position]

    assert_same(gk.function(f)(X, np.int64(1)), f(X, np.int64(1)))


class Counting(collections.abc.Sequence):
    def __init__(self):
        self.given = 0

    def __len__(self):
        return 6

    def __getitem__(self, index):
        item = range(6)[index]
        self.given += 1
        return item


class Writing:
    def __init__(self):
        self.given = np.zeros(1)

    def __iter__(self):
        for item in range(6):
            self.given[0] += 1
            yield item


class Endless:
    given = None

    def __iter__(self):
        yield from itertools.count()


@pytest.mark.parametrize("cls", [Counting, Writing, Endless])
def test_an_object_gives_no_items_after_a_break(cls, monkeypatch):
    monkeypatch.setattr(loops, "_MOST_AHEAD", 8)

    def plain(x):
        source = cls()
        for item in source:
            if item >= len(x):
                break
        return item, source.given

    def numbered(x):
        source = cls()
        return any(k >= len(x) for k, _ in enumerate(source)), source.given

    for f in plain, numbered:
        function = gk.function(f, reduce_retracing=True)
        for size in 1, 2, 3:
            assert_same(function(X[:size]), f(X[:size]))


def test_a_break_on_values_needs_an_iteration_without_effects():
    rng = np.random.default_rng(0)

    class Noisy(Subscripted):
        def __getitem__(self, index):
            return self.x[index] + rng.normal()

    def f(cls, x):
        for item in cls(x):  # refused
            if item > 1.5:
                break
        return item

    assert_same(gk.function(f)(Subscripted, X), f(Subscripted, X))
    with refused("ends early"):
        gk.function(f)(Noisy, X)


def test_an_item_may_be_drawn_at_random():
    class Sampler:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __next__(self):
            return self.rng.normal()

        noise = property(__next__)

    def f(x):
        sampler = Sampler()
        return x * next(sampler) + getattr(sampler, "noise", 0.0)

    assert_same(gk.function(f)(X), f(X))


def test_items_may_be_picked_by_traced_indices():
    class Subset:
        def __init__(self, x, order):
            self.x, self.order = x, order

        def __len__(self):
            return len(self.order)

        def __getitem__(self, index):
            return self.x[self.order[index]]

    def f(x, order):
        return list(Subset(x, order)), operator.getitem(Subscripted(x), order[0])

    function = gk.function(f, reduce_retracing=True)
    for order in np.array([2, 0]), np.array([1, 2, 0]):
        assert_same(function(X, order), f(X, order))


def test_a_range_of_any_length_looks_like_a_range():
    def by_pattern(x):
        match range(len(x)):
            case [_, second, *_]:
                return second
        return None

    for f in by_pattern, lambda x: str(range(len(x))), lambda x: type(range(len(x))) is range:
        function = gk.function(f, reduce_retracing=True)
        for size in 1, 2, 3:
            assert_same(function(X[:size]), f(X[:size]))
