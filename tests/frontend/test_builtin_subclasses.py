"""Subclasses of built-in types, whose inherited methods go by what an instance really stores."""

import bisect
import copy
import math
import operator
from collections import OrderedDict, defaultdict, deque

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same

CONTENTS = {
    list: [1, 2],
    tuple: (1, 2),
    deque: [1, 2],
    set: {1, 2},
    frozenset: {1, 2},
    dict: {0: 1, 1: 2},
    OrderedDict: {0: 1, 1: 2},
    float: 1.5,
    int: 3,
    str: "12",
}


def named(base):
    class Named(base):
        def __repr__(self):
            return "named"

    return Named


def scaling(base):
    class Scaling(base):
        def __getitem__(self, key):
            return base.__getitem__(self, key) * 10

    return Scaling


def iterating(base):
    class Iterating(base):
        def __iter__(self):
            return iter([7.0, 8.0])

    return Iterating


def counting(base):
    class Counting(base):
        def __setitem__(self, key, value):
            base.__setitem__(self, key, value + 1)

    return Counting


def hiding(base):
    class Hiding(base):
        def keys(self):
            return [0]

    return Hiding


def programs(cls, use):
    """`use` on two instances: made inside the function, made outside it, and one of each."""
    contents = CONTENTS[cls.__base__]
    first, second = cls(contents), cls(contents)
    yield lambda k: use(cls(contents), cls(contents), k)
    yield lambda k: use(first, second, k)
    yield lambda k: use(cls(contents), second, k)


def check(cls, use):
    for plain, traced in zip(programs(cls, use), programs(cls, use), strict=True):
        function = gk.function(traced)
        for k in map(np.int64, (0, 1, 0)):
            assert_same(function(k), plain(k))


@pytest.mark.parametrize("base", CONTENTS)
def test_equal_instances_are_equal(base):
    check(named(base), lambda a, b, _: (a == b, a != b, a in [b], [a].count(b)))


@pytest.mark.parametrize("base", [list, tuple, float, int, str])
def test_inherited_operators_take_another_instance(base):
    check(named(base), lambda a, b, _: (a + b, a <= b, a < b))


@pytest.mark.parametrize("base", [list, deque, dict, OrderedDict])
@pytest.mark.parametrize("subclass", [scaling, iterating, counting])
def test_a_branch_keeps_what_is_stored(subclass, base):
    def store_if(k):
        items = cls(contents)
        if k > 0:
            items[1] = 5
        return items[0], items[1], len(items)

    cls, contents = subclass(base), CONTENTS[base]
    function = gk.function(store_if)
    for k in map(np.int64, (0, 1)):
        assert_same(function(k), store_if(k))


def test_a_tuple_leaves_a_branch_with_what_it_stores():
    def choose(a, b, k):
        chosen = a if k > 0 else type(b)((3, 4))
        return chosen[0], chosen[1]

    check(iterating(tuple), choose)


@pytest.mark.parametrize("base", [list, tuple])
def test_a_traced_index_goes_through_getitem(base):
    class Reversed(base):
        def __getitem__(self, key):
            return 10 - key

    check(Reversed, lambda a, _, k: (a[k], bisect.bisect([8, 9, 10], a[k])))


@pytest.mark.parametrize("base", [list, tuple])
def test_library_functions_use_the_methods_that_they_would(base):
    check(iterating(base), lambda a, *_: (math.fsum(a), math.prod(a)))
    check(scaling(base), lambda a, *_: bisect.bisect(a, 15))


def updated(target, other):
    target.update(other)
    return {**target}


def updated_unbound(other):
    dict.update(target := {}, other)
    return target


MERGES = {
    "display": lambda a, b, _: {**a, 2: b[1]},
    "dict": lambda a, *_: dict(a),
    "defaultdict": lambda a, *_: {**defaultdict(int, a)},
    "OrderedDict": lambda a, *_: {**OrderedDict(a)},
    "own class": lambda a, *_: [*dict.items(type(a)(a))],
    "update": lambda a, *_: updated({}, a),
    "update of an OrderedDict": lambda a, *_: updated(OrderedDict(), a),
    "update of another instance": lambda a, b, _: updated(a, b),
    "unbound update": lambda a, *_: updated_unbound(a),
}


@pytest.mark.parametrize("base", [dict, OrderedDict])
@pytest.mark.parametrize("subclass", [scaling, hiding])
@pytest.mark.parametrize("merge", MERGES)
def test_a_merge_takes_the_items_that_python_would(merge, subclass, base):
    check(subclass(base), MERGES[merge])


def test_keywords_are_the_stored_values_and_follow_a_change():
    settings = scaling(dict)(factor=2)
    function = gk.function(lambda k: (lambda factor: k * factor)(**settings))
    assert function(np.int64(3)) == 6
    settings["factor"] = 5
    assert function(np.int64(3)) == 15


@pytest.mark.parametrize("base", [list, tuple])
def test_comparisons_of_its_own_are_not_made_item_by_item(base):
    class Odd(base):
        def __eq__(self, other):
            return "equal"

        def __lt__(self, other):
            return "less"

    def compare(k):
        return Odd([k]) == Odd([1]), Odd([k]) < Odd([1])

    assert gk.function(compare)(np.int64(0)) == ("equal", "less")


@pytest.mark.parametrize(
    ("cls", "use", "problem"),
    [
        (named(list), lambda a, k: copy.copy(a), "makes a new Named"),
        (named(deque), lambda a, k: a + a, "makes a new Named"),
        (named(OrderedDict), lambda a, k: operator.or_(a, {}), "makes a new Named"),
        (iterating(list), lambda a, k: np.sum(a), "NumPy cannot read"),
        (iterating(list), lambda a, k: k in a, "used as a condition"),
        (iterating(deque), lambda a, k: a == deque([7.0, 8.0]), "in its own way"),
        (named(dict), lambda a, k: np.ones(2) * k + a, "dtype object"),
    ],
)
def test_what_would_go_by_the_wrong_items_or_class_is_refused(cls, use, problem):
    outer = cls(CONTENTS[cls.__base__])
    with pytest.raises(gk.TraceError, match=problem):
        gk.function(lambda k: use(outer, k))(np.int64(1))


def test_a_method_of_object_can_be_called_on_none():
    def shifted(x):
        return x + (object.__eq__(None, None) is True) + len(object.__format__(None, ""))

    assert_same(gk.function(shifted)(np.ones(3)), shifted(np.ones(3)))
