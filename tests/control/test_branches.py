"""Branches on traced values, and values whose types depend on the path."""

# ruff: noqa: F841

import math
from types import SimpleNamespace

import numpy as np

import graphkiln as gk
from support.compare import assert_same
from support.flow import agrees, graph_text, refused

UP, DOWN = np.array([1.0, 2.0, 3.0]), np.array([-1.0, -5.0, 2.0])
LONG = np.sin(np.arange(20.0))
COUNTS = np.int64(0), np.int64(1), np.int64(7)


@agrees(UP, DOWN, UP * 0)
def test_elif_chain(x):
    if x[0] > 0:
        y = x * 2
    elif x[0] < 0:
        y = x - 1
    else:
        y = np.ones(3)
    return y


@agrees(UP, DOWN, UP * 0)
def test_and_or_give_their_operands(x):
    return x[0] and x[1], x[0] or None, not x[0], x[0] > 0 and 5, x[0] > 0 or x[1] < 0 or "neither"


@agrees((UP, np.int64(1)), (UP, np.int64(3)), (DOWN, np.int64(0)))
def test_short_circuit_protects_an_index(x, i):
    return 1 if i < len(x) and x[i] > 0 else 0


@agrees(UP, DOWN)
def test_chain_evaluates_each_operand_once_and_lazily(x):
    calls = np.zeros(2)

    def note(k):
        calls[k] += 1
        return x[k + 1]

    return 0 < x[0] < note(0) < note(1), calls


@agrees(UP, DOWN, np.array([1.0, -1.0, 0.0]))
def test_return_from_nested_arms(x):
    if x[0] > 0:
        if x[1] < 0:
            return "mixed"
        y = x + 1
    else:
        y = x - 1
    return {"y": y}


@agrees(UP, DOWN)
def test_falling_off_the_end_returns_none(x):
    if x[0] > 0:
        return x + 1


@agrees(UP, DOWN)
def test_python_number_stays_weak_on_its_path(x):
    u = 0.1 if x[0] > 0 else x[0]
    return u, u * np.ones(2, np.float32), isinstance(u, np.floating), type(u) is float


@agrees(UP, DOWN)
def test_python_zero_divides_with_an_error_and_numpy_zero_without(x):
    zero = 0.0 if x[0] > 0 else x[0] * 0
    with np.errstate(all="ignore"):
        return 1.0 / zero


@agrees(UP, DOWN)
def test_arms_differ_in_dtype_and_rank(x):
    y = x.astype(np.int8) if x[0] > 0 else np.outer(x, x)
    return (y + 1).sum(), y.shape, len(y), y[0], abs(-y).T


@agrees(UP, DOWN)
def test_strings_and_functions_are_chosen(x):
    mode, activation = ("a", np.tanh) if x[0] > 0 else ("b", math.exp)
    return activation(x[1]) + (1 if mode == "a" else 2), mode.upper(), {"a": 3, "b": 4}[mode]


@agrees(UP, DOWN)
def test_none_is_ruled_out_by_a_test(x):
    y = None if x[0] > 0 else x * 2
    if y is None:
        y = np.zeros(3)
    y += 1
    return y


@agrees(UP, DOWN)
def test_unbound_name_fails_where_it_is_read(x):
    if x[0] > 0:
        y = 1.0
    unused = y
    return x * 2


@agrees(UP, DOWN)
def test_name_deleted_in_one_arm(x):
    y = x * 2
    if x[0] > 0:
        del y
    return y


@agrees(UP, DOWN)
def test_containers_and_attributes_are_joined(x):
    class Box:
        size = 1

    box, items, table = Box(), [1, 2], {"k": x * 1}
    box.count, other = 0, items
    if x[0] > 0:
        box.count += 1
        box.size += 2
        items[0] = x[1]
    else:
        table["k"] = x[1:] * 3
    return box.count, box.size, other, table


@agrees(UP, DOWN)
def test_closure_changes_its_variable_under_a_condition(x):
    total = 0

    def add(value):
        nonlocal total
        total += value

    for value in x:
        if value > 0:
            add(value)
    return total


@agrees(UP, DOWN)
def test_list_of_numbers_of_two_types(x):
    signs = [v if v > 2.5 else 0 for v in np.concatenate([x, x, x[:2]])]
    return np.array(signs), max(signs), sum(signs)


@agrees((np.int64(2),), (np.int64(5),), (np.int64(-1),))
def test_membership(k):
    return (
        k in (1, 2, 3),
        k not in [5],
        int(k) in range(1, 9, 2),
        k in np.arange(4),
        (k, 1) in {(2, 1)},
    )


@agrees(np.int64(1), np.int64(-1), np.int64(3))
def test_list_of_numbers_takes_a_traced_index(k):
    table = [10, 20.5, 30]
    table[k] = -1
    return (4, 5, 6)[k], table[1], table


@agrees(np.arange(8.0), np.arange(8.0)[::-1].copy())
def test_recursion_that_ends_on_shapes(x):
    def largest(part):
        if len(part) == 1:
            return part[0]
        left, right = largest(part[: len(part) // 2]), largest(part[len(part) // 2 :])
        return left if left > right else right

    return largest(x)


@agrees(UP)
def test_condition_of_several_elements_is_an_error(x):
    if x > 0:
        return 1
    return 0


@agrees(UP, DOWN, np.array([1.0, 1.0, 5.0]))
def test_tuples_compare_item_by_item(x):
    return (x[0], x[1]) < (1, 2), (x[0], 2) == (1.0, x[1]), [x[2]] != [3], x[x > 0].shape == (3,)


@agrees(UP, DOWN)
def test_attribute_of_either_object_is_set(x):
    first, second = SimpleNamespace(w=1.0, tag="a"), SimpleNamespace(w=x * 2, tag="b")
    chosen = first if x[0] > 0 else second
    chosen.w = chosen.w + x
    return first.w, second.w, chosen.tag


def test_both_arms_are_in_the_graph():
    text = graph_text(lambda x: np.sin(x) if x[0] > 0 else np.cos(x), UP)
    assert all(name in text for name in ("graph.if", "graph.sin", "graph.cos"))


def test_python_condition_leaves_one_arm():
    text = graph_text(lambda x, flag: np.sin(x) if flag and x.ndim == 1 else np.cos(x), UP, True)
    assert "graph.if" not in text and "graph.cos" not in text


def test_outer_attribute_changes_only_on_its_path():
    class Counter:
        hits, last = 0, UP

    def count(counter, x):
        if x[0] > 0:
            counter.hits += 1
            counter.last = x * 2

    counter, compiled = Counter(), gk.function(count)
    for x in (UP, DOWN, UP + 1, DOWN, DOWN, UP + 2, DOWN):
        compiled(counter, x)
    assert_same((counter.hits, counter.last), (3, (UP + 2) * 2))


@refused("keys", UP)
def test_key_added_under_a_condition_is_refused(x):
    table = {}
    if x[0] > 0:  # refused
        table["k"] = 1
    return len(table)


@refused("iterator", UP)
def test_iterator_advanced_under_a_condition_is_refused(x):
    numbers = iter([1, 2, 3])
    if x[0] > 0:  # refused
        next(numbers)
    return next(numbers)


@refused("as a copy", UP)
def test_new_list_with_two_names_is_refused(x):
    a, b = [0], [0]
    if x[0] > 0:  # refused
        a = b = [1]
    a[0] = 5
    return b


@refused("as a condition", UP)
def test_yield_under_a_traced_condition_is_refused(x):
    def positives():
        for value in x:
            if value > 0:  # refused
                yield value

    return sum(positives())
