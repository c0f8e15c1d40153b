"""Arrays that are read or written against their layout, at sizes around every tile's edge."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target, named_target
from graphkiln.lowering.loops import jamming
from graphkiln.lowering.pipeline import lower
from support.graphs import assert_each_runs_like_numpy, count, traced, whole_numbers


def add_in_place(x, y):
    x += y.T
    return x.sum(1)


def graph(function, *shapes, dtype):
    return traced(function, *(gk.TensorSpec(shape, dtype) for shape in shapes))


def check(function, declared, calls, dtype, target=None):
    """Each call has the shapes of its arguments, which end at pages that cannot be touched."""
    arrays = [
        [whole_numbers(*x, dtype=dtype, seed=k) for k, x in enumerate(call)] for call in calls
    ]
    assert_each_runs_like_numpy(graph(function, *declared, dtype=dtype), arrays, target)


def check_static(function, *shapes, dtype, target=None):
    check(function, shapes, [shapes], dtype, target)


def transpose(x):
    return x.T.copy()


EDGES = [0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65, 255, 256, 257, 264, 515]
slow = pytest.mark.slow


@pytest.mark.parametrize("dtype", ["f4", "u1", *(pytest.param(x, marks=slow) for x in "?eq")])
def test_a_transpose_of_any_size(dtype):
    check(transpose, [(None, None)], [[(m, n)] for m in EDGES for n in EDGES], dtype)


@pytest.mark.parametrize("dtype", ["f4", *(pytest.param(x, marks=slow) for x in "Bd")])
@pytest.mark.parametrize(
    "shape", [(2, 99), (99, 3), (5, 70), (70, 7), (16, 33), (17, 17), (259, 41), (300, 513)]
)
def test_a_transpose_of_a_known_size(shape, dtype):
    check_static(transpose, shape, dtype=dtype)


def test_a_transposed_operand_may_be_broadcast_or_added_in_place():
    sizes = [1, 7, 8, 19, 260]
    calls = [[(m, n), (n, m)] for m in sizes for n in sizes]
    calls += [[(40, 19), shape] for shape in [(1, 40), (19, 1), (1, 1)]]
    check(add_in_place, [(None, None)] * 2, calls, "f4")
    check_static(add_in_place, (263, 21), (21, 263), dtype="f4")


@slow
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0), (2, 3, 0, 1)])
def test_axes_change_places(order):
    def function(x):
        return (x[:, :, ::-1, ::-1].transpose(order) + 1).copy()

    shapes = [(2, 3, 19, 21), (9, 20, 5, 3), (3, 33, 17, 18)]
    check(function, [(None,) * 4], [[shape] for shape in shapes], "f4")
    for shape in shapes:
        check_static(function, shape, dtype="f4")


def on_short_rows(x):
    columns = [x[:, k] for k in range(x.shape[1])]
    return x.sum(1), x.argmax(1), x.cumsum(1), x[:, ::-1] - x[:, :1], np.stack(columns[::-1], 1)


@pytest.mark.parametrize(
    "width, dtype",
    [
        (3, "f"),
        *(pytest.param(*x, marks=slow) for x in zip([2, 3, 4, 5, 10, 17], "dBfBfd", strict=True)),
    ],
)
def test_short_rows(width, dtype):
    check(on_short_rows, [(None, width)], [[(n, width)] for n in EDGES], dtype)


@pytest.mark.parametrize("dtype", ["f4", *(pytest.param(x, marks=slow) for x in "Bd")])
def test_short_strides_read_nothing_beyond_the_array(dtype):
    def function(x):
        return [x[::step] + 1 for step in (2, 3, 4, -2, -3)], x[::3].sum()

    check(function, [(None,)], [[(n,)] for n in range(140)], dtype)
    check_static(function, (193,), dtype=dtype)


@slow
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_last_vectors_of_any_length(dtype):
    def function(x, y):
        x += y
        return x - y, x.sum(1), x.max(0)

    calls = [[(3, n), (3, m)] for n in range(1, 140) for m in (1, n)]
    check(function, [(None, None)] * 2, calls, dtype)


@slow
@pytest.mark.parametrize("vector_bytes", [16, 64])
def test_other_widths_of_vectors(vector_bytes):
    target = jit_target()._replace(vector_bytes=vector_bytes)
    for dtype in "Bf":
        check(transpose, [(None, None)], [[(m, n)] for m in EDGES for n in EDGES], dtype, target)
        check_static(on_short_rows, (133, 3), dtype=dtype, target=target)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize("function", [transpose, lambda x: x.reshape(-1, 3) * x[0, :3]])
def test_no_vector_is_put_together_from_single_elements(function, target):
    module = lower(graph(function, (192, 96), dtype="f4"), named_target(target))
    assert count(module, "vector.shuffle") > 0
    assert count(module, "vector.from_elements") == count(module, "vector.extract") == 0


def test_short_rows_meet_every_row_of_another_array():
    def function(x, y):
        return ((x[:, None] - y[:, ::-1]) ** 2).sum(-1).argmin(1)

    check(function, [(None, 3)] * 2, [[(n, 3), (m, 3)] for n in EDGES for m in (1, 5, 40)], "f4")


@slow
def test_a_stencil_on_an_array_too_small_to_have_an_inside():
    def function(x):
        u = x + 1
        u[1:-1, 2:-1] = u[:-2, 2:-1] + u[2:, 1:-2]
        return u

    sizes = [0, 1, 2, 3, 4, 45]
    check(function, [(None, None)], [[(m, n)] for m in sizes for n in sizes], "f4")


def bags(table, ids):
    return table[ids].sum(1), table[ids[:, 0]] * 2


@pytest.mark.parametrize("known", [True, False], ids=["static", "dynamic"])
def test_rows_that_are_fetched_ahead(known):
    """No index is read beyond the last."""
    calls = [
        [whole_numbers(90, 70), np.random.default_rng(0).integers(-90, 90, shape)]
        for shape in [(7, 19), (1, 1), (3, 40)][: 1 if known else 3]
    ]
    specs = gk.TensorSpec([90, 70], "f4"), gk.TensorSpec([7, 19] if known else [None] * 2, "i8")
    module, target = traced(bags, *specs), jit_target()._replace(l2_bytes=8192)
    assert count(lower(module, target), "memref.prefetch")
    assert_each_runs_like_numpy(module, calls, target)


def small_filter(x, taps):
    width = x.shape[1] - 5
    return sum(x[:, k : k + width] * taps[k] for k in range(6))


@pytest.mark.parametrize("width", [None, 16, 19])
def test_neighbours_that_share_their_loads(width, monkeypatch):
    monkeypatch.setattr(jamming, "_LEAST_WORK", 0)
    declared = (3, width, 37), (6, 37)
    calls = [[(3, n, 37), (6, 37)] for n in ([width] if width else range(5, 15))]
    check(small_filter, declared, calls, "f4")
    module = graph(small_filter, *declared, dtype="f4")
    jammed = count(lower(module, jit_target()), "vector.store")
    monkeypatch.setattr(jamming, "_FEWEST_SHARED_LOADS", 7)
    assert jammed > count(lower(module, jit_target()), "vector.store")
