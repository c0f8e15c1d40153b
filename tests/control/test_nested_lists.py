"""A list of run-time length inside another object, where Python's own code would measure it."""

import dataclasses
import itertools
import operator
from collections import deque

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same


@dataclasses.dataclass
class Record:
    items: list


def by_inner_pattern(items):
    match "ones", items:
        case _, [_]:
            return "one"
        case _, [_, _]:
            return "two"
    return "other"


def by_outer_pattern(items):
    match "ones", items:
        case "ones", found:
            return len(found)
    return None


def by_inner_star(items):
    items.append(0)
    (_, *rest), _ = items, 0
    return len(rest)


def by_second_target(items):
    items.append(0)
    whole = _, *rest = items
    whole.append(1)
    return len(items), len(rest)


def by_comprehension(items):
    items.append(0)
    return [len(rest) for _, *rest in [items]]


def ordered(items):
    empty = []
    return items > empty, empty >= items, items < empty


def extended(items):
    queue = deque()
    queue.extend(items)
    return len(queue)


def after_adding(use):
    def add(items):
        queue = deque([0], maxlen=3)
        queue += items
        return use(queue)

    return add


USES = {
    "inner star": by_inner_star,
    "second target": by_second_target,
    "comprehension's star": by_comprehension,
    "tuple's count": lambda items: (items,).count([]),
    "deque's count": lambda items: deque([items]).count([1, 1]),
    "count of dicts": lambda items: [{"a": items}].count({"a": []}),
    "operator.eq": lambda items: operator.eq([items], [[]]),
    "operator.contains": lambda items: operator.contains([items], []),
    "starmap": lambda items: [*itertools.starmap(lambda *each: len(each), [items])],
    "deque's extend": extended,
    "length of a deque": after_adding(lambda queue: len(queue)),
    "item of a deque": after_adding(lambda queue: queue[0]),
    "loop over a deque": after_adding(lambda queue: sum(1 for _ in queue)),
    "inner pattern": by_inner_pattern,
    "tuples": lambda items: (items, 0) == ([1, 1], 0),
    "dicts": lambda items: {"a": items} == {"a": [1, 1]},
    "dataclasses": lambda items: Record(items) == Record([1, 1]),
    "member": lambda items: items in [[1, 1], []],
    "filter": lambda items: list(filter(None, [items])),
    "generator's filter": lambda items: [*(1 for each in [items] if each)],
    "any of an iterator": lambda items: any(iter([items])),
}
USES_AT_ANY_LENGTH = {
    "outer pattern": by_outer_pattern,
    "__len__": lambda items: items.__len__(),
    "ordered": ordered,
    "empty value": lambda items: [] in {"a": items}.values(),
    "empty member of a deque": lambda items: [] in deque([items]),
    "any": lambda items: any([items, []]),
    "any value": lambda items: any({"a": items}.values()),
    "all": lambda items: all([items, [1]]),
    "empty member": lambda items: [] in [items],
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_size_that_varies_is_not_misread(use):
    def f(x):
        return use([1 for _ in x])

    function = gk.function(f)
    for size in 3, 4, 5, 6, 2, 1, 0:
        assert_same(function(np.ones(size)), f(np.ones(size)))


@pytest.mark.parametrize("use", USES_AT_ANY_LENGTH.values(), ids=USES_AT_ANY_LENGTH)
def test_one_trace_serves_any_length(use):
    def f(x):
        return use([1 for _ in x])

    function = gk.function(f, input_signature=[gk.TensorSpec([None], "float64")])
    for size in 2, 1, 0:
        assert_same(function(np.ones(size)), f(np.ones(size)))
