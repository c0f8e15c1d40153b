"""Conversion does not change what code without traced conditions means."""

# ruff: noqa: B007, B023, B905

import dataclasses
from collections import abc

import numpy as np

import graphkiln as gk
from support.flow import agrees

UP, DOWN = np.array([1.0, 2.0, 3.0]), np.array([-1.0, -5.0, 2.0])
LONG = np.sin(np.arange(20.0))
COUNTS = np.int64(0), np.int64(1), np.int64(7)


LEVEL = 0


@agrees(3, 0)
def test_generator_with_jumps(n):
    def numbers():
        for i in range(10):
            if i == n:
                continue
            if i > 2 * n:
                return "done"
            total = 0
            while total < i:
                total += 2
            yield (yield total) or i

    return list(numbers()), [*(i for i in range(n) if i)]


@agrees(3, 0)
def test_closures_share_their_variables(n):
    functions = [lambda: i for i in range(n)]
    for k in range(n):
        if k:
            functions.append(lambda: k)
    return [function() for function in functions]


@agrees(3, 0)
def test_walrus(n):
    if n and (half := n // 2):
        n += half
    squares = [last := i * i for i in range(n + 1)]
    while (n := n - 1) > 0:
        squares.append(n)
    return squares, last, n


@agrees(([1, 2],), ({"k": 3},), (None,), (5,))
def test_match(subject):
    for _ in range(2):
        match subject:
            case [first, *rest] if first:
                return first, rest
            case {"k": value}:
                break
            case None:
                continue
        value = "other"
    return value


@agrees(True, False)
def test_unbound_local(flag):
    if flag:
        y: int = 1
    if not flag or y:
        y += 1
    return y


@agrees(True, False)
def test_definitions_and_imports_in_arms(flag):
    if flag:
        from math import floor as rounded

        class Kind:
            size = 2 if flag else 3

    else:

        def rounded(x):
            return -x

        Kind = None
    return rounded(2.5), Kind and Kind.size


@agrees(True, False)
def test_jump_from_finally(flag):
    for i in range(3):
        try:
            if flag:
                return i
        finally:
            if i < 2:
                continue  # noqa: B012
    return "end"


@agrees(True, False)
def test_exception_variable_and_reraise(flag):
    try:
        try:
            raise KeyError("k")
        except KeyError as error:
            if flag:
                raise
            text = str(error)
    except LookupError:
        return "outer"
    return text


@agrees(4)
def test_iterators_keep_their_place(n):
    pairs = enumerate(zip(range(n), "abcdef"))
    for first in pairs:
        break
    items = [1]
    for k, item in enumerate(items):
        if k < n:
            items.append(item + 1)
    return first, list(pairs), items, dict(zip("ab", range(2))), list(reversed(range(n)))


@agrees(3)
def test_comprehension_scopes_and_targets(n):
    i = "outer"
    table = [(i, c) for i, (_, _, c) in enumerate([(1, 2, 3)] * n) for _ in range(i)]
    return i, table, {i: j for i in range(n) for j in range(i)}, tuple(i for i in "ab")


@agrees(3)
def test_truth_is_asked_once(n):
    class Flag:
        asked = 0

        def __bool__(self):
            self.asked += 1
            return False

    flag = Flag()
    if flag and n:
        pass
    return (flag or 5), flag.asked


@agrees(12)
def test_sum_of_floats_is_pythons(n):
    return sum(0.1 for _ in range(n)), min((k % 5 for k in range(1, n)), key=lambda k: -k)


def test_global_declared_in_an_arm():
    def bump(n):
        for _ in range(n):
            global LEVEL
            LEVEL += 1

    before = LEVEL
    gk.function(bump)(3)
    assert before + 3 == LEVEL


def test_converted_source_is_python():
    def f(x):
        while x > 0:
            if x > 5:
                return x
            x -= 1

    source = gk.autograph.to_code(f)
    compile(source, "converted", "exec")
    assert "while_stmt" in source and "if_stmt" in source


@agrees(UP)
def test_abstract_classes_see_the_real_type(x):
    kinds = abc.Hashable, abc.Iterable, abc.Sized, abc.Container, abc.Sequence
    return [isinstance(value, kind) for value in (x, x[0], x[0].item()) for kind in kinds]


@dataclasses.dataclass
class Dual:
    __array_priority__ = 100
    value: np.ndarray
    slope: np.ndarray

    def __rmul__(self, factor):
        return Dual(factor * self.value, factor * self.slope)


@agrees(UP)
def test_an_object_of_higher_priority_takes_over_an_operator(x):
    return x * Dual(x + 1, x * 2)


@agrees(UP)
def test_flat_is_assigned_and_the_namespace_is_numpy(x):
    x.flat = [x[2], 7]
    return x.__array_namespace__().sum(x)
