"""What a caller sees of memory that its arguments share with results, and of overlapping writes."""

import itertools

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.flow import agrees, outcome

UP, DOWN = np.arange(1.0, 10.0), -np.arange(1.0, 10.0)
COUNTS = np.int64(0), np.int64(1), np.int64(3), np.int64(70)


def writes_through(function, *calls):
    """The result must be the very elements of the argument that NumPy's is."""
    compiled = gk.function(function)
    for array, *others in calls:
        arrays = array.copy(), array.copy()
        results = compiled(arrays[0], *others), function(arrays[1], *others)
        assert_same(*results)
        for result in results:
            result[...] = 100 + np.arange(result.size).reshape(result.shape)
        assert_same(*arrays)


def test_view_at_an_offset_that_one_arm_computes():
    def tail(x, k):
        return x[k::2] if x[0] > 0 else x * 2

    writes_through(tail, *itertools.product((UP, DOWN), COUNTS))


def test_view_of_what_may_be_the_argument():
    def corner(x):
        if x[0, 0] < 0:
            x = np.concatenate([x, x])
        return x.T[::-1, 1:]

    writes_through(corner, (UP.reshape(3, 3),), (DOWN.reshape(3, 3),))


def test_view_that_each_pass_narrows():
    def narrowed(x, n):
        for _ in range(n):
            x = x[::-2] if x[0] > 0 else -x
        return x

    writes_through(narrowed, *itertools.product((UP, DOWN), COUNTS))


@agrees(*itertools.product((UP, DOWN), COUNTS[:3]))
def test_write_through_a_view_at_an_offset_that_one_arm_computes(x, k):
    part = x[k:] if x[0] > 0 else x * 2
    part[0] = 50
    return x.sum()


@agrees(*itertools.product((UP, DOWN), COUNTS[2:]))
def test_write_under_another_name_outlasts_a_failed_check(x, k):
    if x[0] < 0:
        x = x * 2
    x[1] = 50
    x[2] = x[k]
    x[3] = 60


def test_a_failed_check_in_a_loop_says_if_writes_are_lost():
    @gk.function
    def swapping(u, v, picks):
        for k in picks:
            u, v = v, u
            u[0] += 1
            u[1] = v[k]

    with pytest.raises(IndexError, match="has not reached it"):
        swapping(UP.copy(), DOWN.copy(), np.array([0] * 20 + [70]))


def test_a_result_of_another_size_than_the_argument_that_it_may_be_is_saved(tmp_path):
    def thinned(x):
        return x if x[0] > 0 else x[::2] * 2

    gk.saved_model.save(gk.function(thinned, [gk.TensorSpec([9], "f8")]), tmp_path)
    for x in (UP, DOWN):
        assert_same(gk.saved_model.load(tmp_path)(x), thinned(x))


def row_from_column(m, i, j):
    m[i] = m[:, j]


def column_from_row(m, i, j):
    m[::-1, j] = m[i, ::-1]


@pytest.mark.parametrize("function", [row_from_column, column_from_row])
@pytest.mark.parametrize("order", "CF")
def test_overlapping_vectors_are_assigned_as_in_numpy_or_refused(function, order):
    compiled, refusals = gk.function(function), []
    for i, j in itertools.product(np.arange(4), repeat=2):
        arguments = np.array(np.arange(16.0).reshape(4, 4), order=order), i, j
        try:
            assert_same(outcome(compiled, arguments), outcome(function, arguments))
        except gk.TraceError as error:
            assert "already overwritten" in str(error)
            refusals.append((i, j))
    assert refusals and all(i != j for i, j in refusals)


@agrees(UP)
def test_elements_are_gathered_at_the_front(x):
    x[:5] = x[::2]


def test_elements_that_numpy_would_smear_are_refused():
    @gk.function
    def spread(x):
        x[::2] = x[:5]

    with pytest.raises(gk.TraceError, match="already overwritten"):
        spread(UP.copy())


@agrees(UP)
def test_a_bool_is_no_length(x):
    return x.reshape(True, -1)


def written_through_a_reshape(x):
    y = x if x[0, 0] > 0 else x.T * 2
    y.reshape(-1)[0] = 50


def read_through_a_reshape(x):
    line = (x if x[0, 0] > 0 else x.T * 2).reshape(-1)
    x[0] = 50
    return line.sum()


def written_beside_a_view_of_bits(x):
    own = x + 1
    either, bits = own if x[0, 0] > 0 else -x, own.view(np.int64)
    either[0] = 50
    return bits.sum()


def viewed_in_a_later_branch(x):
    either = x if x[0, 0] > 0 else -x
    bits = either.view(np.int64) if x[0, 1] > 0 else x.astype(np.int64)
    x[0] = 50
    return bits.sum()


@pytest.mark.parametrize(
    "function",
    [
        written_through_a_reshape,
        read_through_a_reshape,
        written_beside_a_view_of_bits,
        viewed_in_a_later_branch,
    ],
)
def test_a_write_is_not_lost_between_a_branch_and_an_uncertain_view(function):
    with pytest.raises(gk.TraceError, match=r"which arrays see the write|overlaps another"):
        gk.function(function)(UP.reshape(3, 3).copy())


@agrees(UP[:2], DOWN[:2])
def test_a_sorted_list_that_holds_an_argument_is_sliced(start):
    def cost(p):
        return (p[0] - 1) ** 2 + 3 * (p[1] + p[0]) ** 2

    simplex = [start, start + np.array([1, 0]), start + np.array([0, 1])]
    for _ in range(20):
        simplex.sort(key=cost)
        centre = np.mean(simplex[:-1], axis=0)
        mirrored = 2 * centre - simplex[-1]
        simplex[-1] = mirrored if cost(mirrored) < cost(simplex[1]) else (centre + simplex[-1]) / 2
    return simplex[0].copy()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[...],
        lambda x: x.ravel(),
        lambda x: x.T,
        lambda x: x.squeeze(),
        lambda x: np.float64(x),
        lambda x: np.broadcast_arrays(x, 1)[0],
        lambda x: x if x[0] > 0 else x[1:],
        lambda x: x if x[0] > 0 else -x,
        lambda x: (x if x[0] > 0 else -x)[:],
    ],
)
def test_a_view_of_all_of_an_argument_is_another_object(function):
    for x in (UP, DOWN):
        actual, expected = gk.function(function)(x), function(x)
        assert_same(actual, expected)
        assert (actual is x) == (expected is x)
        assert np.shares_memory(actual, x) == np.shares_memory(expected, x)


@agrees(UP, DOWN)
def test_identity_of_views_that_a_branch_chooses(x):
    head = x[:2]
    trimmed = x if x[0] > 0 else x[1:]
    chosen = head if x[0] > 0 else x[2:4]
    either = head if x[0] > 0 else head * 2
    return trimmed is x, chosen is head, chosen is x[:2], either is head, either is x[:2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x.view(np.int64),
        lambda x, k: x.T.view(np.int64)[1:].view(np.float64)[::-1],
        lambda x, k: x[:, :k].reshape(-1),
        lambda x, k: x[:, :k].ravel()[1:],
        lambda x, k: np.ascontiguousarray(x[:, :k]),
        lambda x, k: (x if k > 2 else x.T * 2).reshape(-1),
        lambda x, k: (x if k > 2 else x[1:] * 2).reshape(-1)[1:],
    ],
)
def test_a_result_is_a_view_wherever_numpys_is(function):
    grid = UP.reshape(3, 3)
    writes_through(function, (grid, np.int64(3)), (grid, np.int64(2)))


def test_a_view_of_the_bits_of_another_result_shares_its_memory():
    def both(x):
        doubled = x * 2
        return doubled.view(np.int64), doubled

    actual, expected = gk.function(both)(UP), both(UP)
    actual[1][0] = expected[1][0] = 50
    assert_same(actual, expected)


def test_a_view_of_an_arguments_bits_is_saved(tmp_path):
    def bits(x):
        return x.view(np.int64)[1:]

    gk.saved_model.save(gk.function(bits, [gk.TensorSpec([None], "f8")]), tmp_path)
    assert_same(gk.saved_model.load(tmp_path)(UP), bits(UP))


@pytest.mark.parametrize("steps", [(1, 1), (0, 1), (3, 1), (1, 3), (2, 3)])
def test_an_argument_that_overlaps_itself_sees_its_own_writes(steps):
    def bumped(windows):
        windows[0, 1] += 50
        return windows * 2

    compiled = gk.function(bumped)
    compiled(np.zeros((3, 3)))
    lines = np.arange(12.0), np.arange(12.0)
    mine, theirs = (
        np.lib.stride_tricks.as_strided(x, (3, 3), np.multiply(steps, 8)) for x in lines
    )
    for _ in range(2):
        assert_same(compiled(mine), bumped(theirs))
        assert_same(*lines)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: np.asarray(x, float),
        lambda x: np.ascontiguousarray(x[1:], np.float64),
        lambda x: x.astype("f8", copy=False),
        lambda x: np.asarray(x, x.dtype),
    ],
)
def test_converting_a_byte_swapped_argument_copies_it_as_in_numpy(convert):
    def centred(x):
        y = convert(x)
        y -= 5
        return y * 2

    compiled = gk.function(centred)
    for dtype in ("<f8", ">f8") * 2:
        assert_same(outcome(compiled, (UP.astype(dtype),)), outcome(centred, (UP.astype(dtype),)))


def test_a_returned_memory_map_is_that_object(tmp_path):
    def filled(x):
        x[:] = UP
        return x

    mapped = np.memmap(tmp_path / "mapped", np.float64, "w+", shape=9)
    assert gk.function(filled)(mapped) is mapped
    assert_same(np.asarray(mapped), UP)
    with pytest.raises(gk.TraceError, match=r"flush of an np\.memmap"):
        gk.function(lambda x: x.flush())(mapped)


@agrees(*((UP[:8] * 1j + DOWN[:8]).astype(dtype).reshape(2, 4) for dtype in "FD"))
def test_complex_numbers_are_viewed_as_pairs_of_floats_and_back(z):
    floats = z.view(z.real.dtype)
    return floats[:, 1:], floats * 2, (floats + 1).view(z.dtype)


@agrees(UP[:8], UP)
def test_floats_are_viewed_as_complex_numbers_if_they_pair_up(x):
    return x.view(complex) * 1j


def test_a_view_that_is_returned_twice_is_one_object():
    first, second = gk.function(lambda x: (x.view(np.int64),) * 2)(UP)
    assert first is second
    assert_same(first, UP.view(np.int64))
