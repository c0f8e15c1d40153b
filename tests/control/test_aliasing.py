"""Arrays that share memory keep doing so through branches and loops."""

import types

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.graph import control
from support.compare import assert_same
from support.flow import agrees, refused

UP, DOWN = np.array([1.0, 2.0, 3.0]), np.array([-1.0, -5.0, 2.0])
LONG = np.sin(np.arange(20.0))
COUNTS = np.int64(0), np.int64(1), np.int64(7)


@agrees((UP, DOWN), (DOWN, UP))
def test_write_through_a_name_for_either_argument(a, b):
    chosen = a if a[0] > 0 else b
    chosen[1] = 7
    a *= 2
    return chosen, chosen.sum() + b.sum()


@agrees(UP, DOWN)
def test_argument_is_rebound_on_one_path_and_then_updated(x):
    if x[0] > 0:
        x = x / 2
    x += 1
    return x


@agrees(UP, DOWN)
def test_views_of_one_array_are_chosen(x):
    part = x[1:] if x[0] > 0 else x[:1]
    part *= 10
    return part


@agrees(UP, DOWN)
def test_view_or_new_array(x):
    y = x[1:] if x[0] > 0 else np.zeros(2)
    y[0] = 9
    x[2] = 4
    return y * 1


@agrees(UP, DOWN)
def test_two_names_for_one_new_array(x):
    if x[0] > 0:
        a = b = x * 2
    else:
        a, b = x * 3, x * 4
    a[0] = 0
    return b * 1


@agrees(*[(UP, DOWN, n) for n in (*COUNTS, np.int64(2))])
def test_swapped_arguments(u, v, n):
    first = u
    for _ in range(n):
        v[1:] = u[:-1] + v[1:]
        u, v = v, u
    return u, u is first, v is not first


@agrees(*[(UP, n) for n in COUNTS])
def test_only_the_first_pass_updates_the_argument(x, n):
    for _ in range(n):
        x += 1
        x = x * 2
    return x


@agrees(*COUNTS, np.int64(2))
def test_original_name_sees_swapped_buffers_in_each_pass(n):
    first, second, total = UP * 1, DOWN * 1, 0.0
    u, v = first, second
    for _ in range(n):
        total += first[0]
        u[0] += 1
        second[0] += u[0]
        u, v = v, u
    return total, first, second


@agrees(*COUNTS)
def test_previous_row_is_carried(n):
    table = np.ones((8, 12))
    previous = table[0]
    for i in range(1, n + 1):
        row = table[i]
        for j in range(1, 12):
            row[j] = previous[j] + row[j - 1]
        previous = row
    previous[0] = -1
    return table


@agrees(LONG.reshape(10, 2))
def test_best_row_is_still_a_view(rows):
    best = None
    for row in rows:
        if best is None or row.sum() > best.sum():
            best = row
    best[0] = 5
    return best


@agrees(LONG)
def test_best_so_far_aliases_the_state_that_is_updated(steps):
    x, best = np.zeros(2), np.ones(2)
    for step in steps:
        if step > 0.9:
            best = x
        x += step
    return best * 1


@agrees(LONG)
def test_list_of_one_array_that_is_updated(steps):
    x, history = np.zeros(2), []
    for step in steps:
        x += step
        history.append(x)
    return np.array(history)


@agrees(LONG)
def test_write_before_a_failure_reaches_the_caller(x):
    for i in range(len(x)):
        x[i] = 1
        if x[i + 1] < 0:
            raise ValueError("negative")


@agrees(*COUNTS)
def test_python_lists_are_swapped(n):
    previous, current = [1] * 10, [0] * 10
    for _ in range(n):
        for j in range(1, 10):
            current[j] = previous[j] + current[j - 1]
        previous, current = current, previous
    return previous[-1]


@agrees(UP, DOWN)
def test_list_with_one_name_is_replaced_and_then_changed(x):
    path, options = [], {"scale": 1}
    if x[0] > 0:
        path, options = [x[1]], {"scale": 2}
    path.append(x[2])
    options["scale"] += 1
    return path, options


@agrees((UP, DOWN), (DOWN, UP), (UP, UP))
def test_writes_on_a_path_that_raises_reach_the_caller(a, b):
    chosen = a if a[0] > 0 else b
    chosen[1] = 7
    if b[0] < 0:
        b[2] = 8
        raise ValueError("first")
    if a[0] > 0:
        a[2] = 9
    else:
        a[0] = 10
        raise ValueError("second")


@agrees(*[(UP, n) for n in COUNTS])
def test_argument_catches_up_inside_an_outer_region(x, n):
    original, total = x, 0.0
    for _ in range(n):
        for _ in range(n):
            x += 1
            x = x * 2
    if n > 0:
        y = original if n > 1 else x
        y += 1
        total = original[0]
    return total


@refused("overlaps another", np.int64(3))
def test_write_to_an_array_in_a_growing_list_is_refused(n):
    x, history = np.zeros(2), []
    for _ in range(n):
        x += 1  # refused
        history.append(x)
    return np.array(history)


@refused("taken from a list", np.int64(3))
def test_write_to_an_item_of_a_growing_list_is_refused(n):
    rows = [np.zeros(2) for _ in range(n)]
    rows[0][0] = 1  # refused
    return rows


@refused("as a copy", UP)
def test_change_to_a_list_that_may_be_another_is_refused(x):
    a = b = [1.0]
    if x[0] < 0:  # refused
        b = [2.0]
    b[0] = 3.0
    return a


@pytest.mark.parametrize("x", [UP, DOWN])
def test_results_that_may_be_one_array_are_one(x):
    def f(x, state):
        new, other = x * 2, x * 3
        if x[0] > 0:
            other = state.kept = new
        return other, new, new[1:] if x[1] > 0 else x[1:] + 1

    def sharing(function):
        state = types.SimpleNamespace(kept=np.zeros(3))
        arrays = [*function(x, state), state.kept]
        return [(a, a is b, np.shares_memory(a, b)) for a in arrays for b in arrays]

    assert_same(sharing(gk.function(f)), sharing(f))


def test_swapped_arguments_are_not_copied_back_in_each_pass():
    def f(a, b):
        for t in range(20):
            a[t] = b[t] + 1
            a, b = b, a

    module = gk.function(f).get_concrete_function(LONG, -LONG).standalone_module()
    (loop,) = (op for op in module.entry.body.ops if op.kind is control.while_)
    assert [op.kind for op in loop.walk()].count(control.if_) == 0


@pytest.mark.parametrize("written", [0, -1])
def test_the_ends_of_a_long_chain_of_joins_may_be_one_array(written):
    def f(x, read):
        chain = [x * 2]
        for k in range(25):
            last = chain[-1]
            chain.append(gk.cond(x[0] > k, lambda a=last: a + 1, lambda a=last: a))
        chain[written][1] = 9
        return chain[read].sum()

    function = gk.function(f, autograph=False)
    assert function(DOWN, written) == f(DOWN, written)
    with pytest.raises(gk.TraceError, match="overlaps another"):
        function(DOWN, ~written)
