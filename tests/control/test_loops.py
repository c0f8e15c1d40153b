"""Loops: what they compute, and that long ones stay loops."""

# ruff: noqa: B007, B905, C416

import itertools

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.flow import agrees, graph_text, refused

UP, DOWN = np.array([1.0, 2.0, 3.0]), np.array([-1.0, -5.0, 2.0])
LONG = np.sin(np.arange(20.0))
OUTER = []
COUNTS = np.int64(0), np.int64(1), np.int64(7)


@agrees(
    *[tuple(map(np.int64, b)) for b in ((0, 9, 2), (9, 0, -3), (5, 5, 1), (3, -4, 1), (0, 3, 0))]
)
def test_range_with_traced_bounds(start, stop, step):
    total = 0
    for i in range(start, stop, step):
        total = total * 3 + i
    return total


@agrees(*COUNTS)
def test_reversed_enumerate_and_zip(n):
    total = 0.0
    for k, (i, v) in enumerate(zip(reversed(range(n)), LONG), start=2):
        total += k * i * v
    return total


@agrees((LONG, LONG), (LONG, LONG[1:]))
def test_strict_zip(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


@agrees(*COUNTS)
def test_tensor_range(n):
    total = gk.constant(0)
    for i in gk.range(n):
        total += gk.cast(i, gk.int32)
    return total


@agrees(LONG, np.abs(LONG), UP, DOWN)
def test_for_else(x):
    for i, value in enumerate(x):
        if value < 0:
            break
    else:
        i = -1
    return i


@agrees(*COUNTS, np.int64(100))
def test_while_else_and_continue(n):
    k = total = 0
    while k < n:
        k += 1
        if k % 2:
            continue
        if k > 20:
            break
        total += k
    else:
        total = -total
    return total


@agrees(LONG, LONG + 5)
def test_return_from_two_loops(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] < -1.5:
                return i, j, x[j:i] * 2
    return None


@agrees(LONG, LONG + 5)
def test_else_of_an_inner_loop_continues_the_outer(x):
    for i in range(10):
        for j in range(10):
            if x[i + j] < -0.99:
                break
        else:
            continue
        break
    return i, j


@agrees(LONG, LONG + 5, LONG - 5)
def test_variable_that_is_dead_only_where_the_else_returns(x):
    y = x * 1
    for value in x:
        if value < -0.9:
            break
    else:
        if x[0] > 0:
            y = x * 2
            return y
        return None
    return y, value


@agrees(*COUNTS)
def test_carried_dict_is_returned_from_the_loop(n):
    state = {"x": UP * 1}
    for _ in range(n):
        state = {"x": state["x"] * 2}
        if state["x"][0] > 8:
            return state
    return state


@agrees(UP, DOWN * 100)
def test_break_from_a_loop_over_python_objects(x):
    for name, layer in {"a": np.sin, "b": np.exp, "c": np.cos}.items():
        if np.abs(x).max() > 2.5:
            x = layer(x)
        else:
            break
    return name, x


@agrees(np.float64(1e6), np.float64(0.5))
def test_endless_count_and_product(x):
    for n in itertools.count(1):
        x /= 2
        if x < 1:
            break
    total = 0
    for i, j in itertools.product(range(n), range(5)):
        total += i * j
    return n, total


@agrees(*COUNTS)
def test_zero_becomes_an_array_only_if_the_loop_runs(n):
    total = 0
    for i in range(n):
        total += UP * i
    return total


@agrees(*COUNTS)
def test_dtype_widens_pass_by_pass(n):
    a, b, c = np.int8(1), np.int16(1), np.float32(1)
    for _ in range(n):
        a, b = a + b, b + c
    return a, b


@agrees(*COUNTS)
def test_array_grows(n):
    x = np.zeros(0)
    for i in range(n):
        x = np.concatenate([x, [i, x.sum()]])
    return x


@agrees(np.int64(5), np.int64(62))
def test_python_int_is_exact_up_to_64_bits(n):
    power = 1
    for _ in range(n):
        power *= 2
    return power


def test_python_int_never_wraps():
    def double(n):
        power = 1
        for _ in range(n):
            power *= 2
        return power

    with pytest.raises(OverflowError):
        gk.function(double)(np.int64(70))


@agrees(UP)
def test_plain_loop_leaves_python_values(x):
    size, big = 1, 1
    while size < 100:
        size *= 2
    for i in range(1, 30):
        big *= i
    return [x] * (size // 64), big, f"{size}"


@agrees(UP)
def test_loop_that_needs_its_index_is_unrolled(x):
    layers = {f"w{i}": np.sin if i % 2 else np.cos for i in range(12)}
    names = []
    for i in range(12):
        names.append(i)
        x = layers[f"w{i}"](x)
    k = 0
    while k < 20:
        x = [np.sin, np.cos][k % 2](x)
        k += 1
    return x, names


@agrees(*COUNTS)
def test_body_that_always_raises(n):
    for i in range(n):
        raise KeyError(i)
    return n


@agrees(*COUNTS)
def test_abandoned_attempts_leave_no_trace(n):
    state, seen = {"x": 0}, [0, 0]
    for i in range(n):
        state["x"] += 0.5
        seen[0], seen[1] = seen[1], seen[0] + 1
    return state, seen


@agrees(*COUNTS, np.int64(40))
def test_list_grows_and_is_read_in_every_way(n):
    items = [1.5]
    for i in range(n):
        items.append(items[-1] + items[i // 2])
    doubled = [2 * v for v in items if v > 2]
    return items, len(doubled), sum(items), max(items), np.mean(items), items[1:], bool(doubled)


@agrees(*COUNTS)
def test_list_of_arrays_is_joined(n):
    rows = []
    for i in range(n):
        rows.append(UP * i)
    return np.array(rows), np.stack(rows, axis=1), np.concatenate(rows), np.vstack(rows), rows


@agrees(*COUNTS)
def test_list_is_filled_through_a_helper(n):
    def fill(target):
        for i in range(n):
            target.append({"i": i, "half": i / 2 if i % 2 else None})

    records = []
    fill(records)
    return records, records == []


@agrees(*COUNTS)
def test_list_as_a_queue(n):
    queue, order = [n], []
    while queue:
        k = queue.pop(0)
        order.append(k)
        if k > 1:
            queue += [k // 2, k // 3]
    return order, 2 in order


@agrees(*COUNTS)
def test_errors_of_an_empty_list(n):
    items = [i for i in range(n)]
    return items[0], items.pop(), min(items)


@agrees(LONG)
def test_list_of_known_length_can_be_unpacked(x):
    sums = []
    for i in range(10):
        sums.append(x[i] + x[i + 1])
    first, *middle, last = sums
    return first, last, middle[2], np.array(sums).shape


@agrees(LONG, np.abs(LONG))
def test_any_and_all_stop_early(x):
    return any(x[i] < 0 for i in range(100) if i < 20), all(
        x[i] >= 0 for i in range(25) if x[3] < 2
    )


@agrees(LONG)
def test_extremes_with_keys(x):
    return max(range(len(x)), key=lambda i: x[i]), min((v for v in x if v > 2), default=None)


@agrees(LONG)
def test_nested_comprehensions_make_a_matrix(x):
    rows = [[x[i] * x[j] if i != j else 0 for j in range(12)] for i in range(10)]
    return np.array(rows), rows[3][4], rows, np.array([rows[0], rows[1]])


@agrees(*COUNTS)
def test_list_is_reordered(n):
    items = [LONG[0]]
    for i in range(n):
        items.insert(i // 2, LONG[i % 3])
    items.reverse()
    ranked = sorted(items, reverse=True)
    items.sort()
    return items.pop(len(items) // 2), items, ranked


@agrees(LONG, np.zeros(20))
def test_sorted_is_stable(x):
    medians = [sorted([x[i - 1], x[i], 0])[1] for i in range(1, len(x))]
    return medians, sorted([(0, x[2]), (1, x[5]), (2, x[2])], key=lambda p: p[1], reverse=True)


@agrees(*[(UP, n) for n in COUNTS])
def test_short_list_of_objects_takes_a_traced_index(x, n):
    buffers = [x * 1, x * 2]
    for i in range(n):
        buffers[i % 2][:] += [np.sin, np.cos][i % 2](buffers[1 - i % 2])
    return buffers


@agrees(LONG, LONG + 5)
def test_next_and_smallest_tuple(x):
    best = (np.inf, -1)
    for i, value in enumerate(x):
        best = min(best, (value, i))
    first = next((i for i, value in enumerate(x) if value < -0.9), None)
    return best, first, len(range(int(x[1] * 9))), next(v for v in x if v < 0)


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)


@agrees(*COUNTS)
def test_objects_with_operators_are_carried(n):
    position, velocity = Vector(0, 0), Vector(1.5, 2)
    for _ in range(n):
        velocity.y -= 1
        position = position + velocity
    return position.x, position.y, velocity.y


@agrees(LONG + 0.5, -LONG - 1, LONG + 5)
def test_walrus_after_and(x):
    i = total = 0
    while i < len(x) and (value := x[i]) > 0:
        total += value
        i += 1
    return total, value, [half for v in x if (half := v / 2) > 0.3], half


@agrees(np.arange(20), np.array([1, 2, 7, 8] * 5))
def test_match_and_table_on_traced_numbers(x):
    total = 0
    for value in x:
        match value % 6:
            case 0:
                continue
            case 1 | 5 if value > 3:
                total += 10
            case _:
                total += {1: 0.5, 2: 1.5, 5: 4}[value % 6]
    return total


@agrees(*COUNTS)
def test_tuple_in_a_growing_list(n):
    seen = [(i, i + 1) for i in range(n)]
    return (2, 3) in seen, (2, 2) in seen, (0, 1) not in seen


@agrees(UP)
def test_python_loops_advance_an_iterator_once(x):
    first, second = iter(range(100)), (k * k for k in range(100))
    for _ in range(20):
        x = x + next(first)
    while (k := next(second)) < 500:
        x = x + k
    return x, next(first), next(second)


def test_length_of_a_huge_range_is_not_cut_short():
    with pytest.raises(OverflowError):
        gk.function(lambda k: len(range(0, k, 3)))(np.int64(2**53))


def test_nest_of_short_loops_stays_small():
    def nest(x):
        for _ in range(2):
            for _ in range(2):
                for _ in range(2):
                    for _ in range(2):
                        for layer in [np.sin] * 200:
                            x = layer(x)
        return x

    assert graph_text(nest, UP).count("graph.sin") <= 600


def test_loop_over_an_unknown_length_is_traced_once():
    def total(x):
        result = 0.0
        for row in x:
            result += row.sum()
        return result

    concrete = gk.function(total).get_concrete_function(gk.TensorSpec([None, 2], np.float64))
    for rows in (0, 3):
        assert_same(concrete(np.ones((rows, 2))), total(np.ones((rows, 2))))


def test_graph_does_not_grow_with_the_count():
    def iterate(x, n):
        for i in range(n):
            k = 0
            while k < n:
                x = x + np.sin(x) * i
                k += 1
        return x

    short, long = (graph_text(iterate, UP, n) for n in (20, 20000))
    assert short.count("\n") == long.count("\n") and long.count("graph.while") == 2


def test_nested_loops_are_not_traced_exponentially_often(capsys):
    def nest(x, depth):
        total = 0
        for i in range(12):
            if depth:
                total += inner(x, depth - 1)
            else:
                print("traced")
                total += x[i]
        return total

    inner = nest
    graph_text(nest, LONG, 6)
    assert capsys.readouterr().out.count("traced") < 2**6


def test_indices_of_counted_loops_need_no_checks():
    def sweep(a):
        for i in range(1, a.shape[0]):
            for j in range(a.shape[1] - 1, i, -1):
                a[i, j] += a[i - 1, j] + a[i, j - 1]

    assert "graph.check" not in graph_text(sweep, gk.TensorSpec([None, None], np.float64))


@refused("axis", UP, np.int64(2))
def test_python_index_in_a_loop_of_unknown_length_is_refused(x, n):
    for i in range(n):
        x = np.sum(x, axis=i, keepdims=True)  # refused
    return x


@refused("different shapes", np.int64(3))
def test_ragged_list_is_refused(n):
    rows = []
    for i in range(n):  # refused
        rows.append(np.zeros(i))
    return rows


@refused("one by one", np.int64(3))
def test_unpacking_a_list_of_unknown_length_is_refused(n):
    items = [i for i in range(n)]
    a, b, c = items  # refused
    return a + b + c


@refused("while a loop runs over it", np.int64(3))
def test_list_that_grows_under_its_own_loop_is_refused(n):
    items = [n]
    for item in items:  # refused
        if item > 0:
            items.append(item - 1)
    return items


@refused("outer list", UP)
def test_outer_list_that_is_read_and_grows_is_refused(x):
    if len(OUTER) < x[0]:  # refused
        OUTER.append(x[0])
    return len(OUTER)


@refused("ends early", UP)
def test_traced_break_from_a_generator_is_refused(x):
    for k in (k for k in range(5)):  # refused
        if x[0] < k:
            break
    return k


def test_list_of_mixed_numbers_is_updated_one_item_at_a_time():
    def table(x):
        sums = [0.0] * len(x)
        for i in range(2, len(x)):
            sums[i] = sums[i - 2] + x[i]
        return sums[-1]

    x = np.arange(50.0)
    assert gk.function(table)(x) == table(x)
    assert "xi1" not in graph_text(table, x)


@agrees(np.cos(np.arange(200, dtype=np.float32)), np.full(200, -1, np.float32))
def test_long_arrays_become_lists(x):
    rows, positive, scalars = x.reshape(-1, 2).tolist(), x[x > 0].tolist(), list(x)
    x[0] = 5
    positive.append(0.5)
    return rows, rows[3][1], positive, max(scalars), sorted(x)[5], sum(a * b for a, b in rows[:9])


def test_long_loop_over_alternating_buffers_stays_a_loop():
    def smooth(x):
        buffers = [x, x.copy()]
        for t in range(101):
            buffers[1 - t % 2][1:] = buffers[t % 2][:-1] * 0.5 + t
        return buffers

    agrees(UP)(smooth)()
    assert graph_text(smooth, UP).count("graph.multiply") < 10


@agrees(np.array([1.0, 2.0, 3.0]))
def test_a_list_that_each_pass_replaces_is_compared_item_by_item(shifts):
    roots = [1.0, 2.0, 3.0]
    for _ in range(100):
        better = [root / 2 + shifts[k] for k, root in enumerate(roots)]
        if all(abs(old - new) < 1e-9 for old, new in zip(roots, better, strict=True)):
            break
        roots = better
    return roots


@agrees(*((np.arange(1.0, 7.0).reshape(shape), np.int64(3)) for shape in [6, (2, 3)]))
def test_a_growing_list_is_stacked_as_columns(x, n):
    basis, sums = [x], [x.sum()]
    for _ in range(n):
        basis.append(basis[-1] * x)
        sums.append(basis[-1].sum())
    return np.column_stack(basis), np.column_stack(sums)
