"""Sorting and searching at every small length, on awkward orders, and inside users' loops."""

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same


def for_any_size(function, *specs):
    return gk.function(function, input_signature=[gk.TensorSpec(*spec) for spec in specs])


def orders(rng, length):
    rising = np.arange(length)
    yield from (rising, rising[::-1], np.minimum(rising, rising[::-1]), rising * 0, rising % 3)
    yield rng.integers(0, length // 2 + 1, length)


def test_every_length_is_sorted_stably():
    def both(x):
        return np.sort(x), np.argsort(x, kind="stable")

    compiled, rng = for_any_size(both, ((None, None), "i8")), np.random.default_rng(0)
    for length in (*range(140), 1023, 1024, 1025, 30_011):
        rows = np.stack(list(orders(rng, length)))
        assert_same(compiled(rows), both(rows))


def test_nans_of_either_sign_come_last_and_zeros_keep_their_order():
    def both(x):
        return np.sort(x, stable=True), np.argsort(x, stable=True)

    x = np.array([0.0, -np.nan, -0.0, np.inf, np.nan, 0.0, -np.inf, -5e-324])
    assert_same(gk.function(both)(x), both(x))


def test_complex_numbers_sort_as_in_numpy():
    parts = np.array([1, np.nan, -2, 0])
    z = np.empty((4, 4), complex)
    z.real, z.imag = parts[:, None], parts
    assert_same(
        gk.function(lambda z: np.argsort(z, None, "stable"))(z), np.argsort(z, None, "stable")
    )


def test_sorting_in_place_reaches_the_caller():
    x = np.random.default_rng(0).normal(size=(9, 6))
    expected = x.copy()
    expected[:, 1::2].sort(0)
    gk.function(lambda x: x[:, 1::2].sort(0))(x)
    assert_same(x, expected)


def test_search_in_tables_of_every_length():
    def both(table, x):
        return np.searchsorted(table, x), np.searchsorted(table, x, "right")

    compiled = for_any_size(both, ((None,), "f8"), ((None,), "i4"))
    for length in range(70):
        arguments = np.arange(length) // 2 * 2.0, np.arange(-1, length + 2, dtype="i4")
        assert_same(compiled(*arguments), both(*arguments))


def test_routines_on_sizes_that_depend_on_values_in_a_loop():
    def robust_means(x, labels):
        result = np.zeros(50)
        for label in range(50):
            group = x[labels == label]
            if group.size:
                result[label] = np.median(group) + np.unique(group).size
        return result

    rng = np.random.default_rng(0)
    arguments = rng.integers(0, 9, 200) / 2, rng.integers(0, 60, 200)
    assert_same(gk.function(robust_means)(*arguments), robust_means(*arguments))


def test_a_routine_on_constants_gives_a_constant():
    def repeated(x):
        return [x + k for k in np.unique([3, 1, 3]).tolist()]

    assert_same(gk.function(repeated)(np.ones(2)), repeated(np.ones(2)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_histogram_puts_values_at_the_edges_where_numpy_does(dtype):
    def counts(x):
        return np.histogram(x, 49, (0.1, 7.3))

    edges = counts(np.zeros(1, dtype))[1]
    x = np.concatenate([edges, np.nextafter(edges, -99), np.nextafter(edges, 99)])
    assert_same(gk.function(counts)(x), counts(x))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: np.histogram(x, "auto"), "bins='auto'"),
        (lambda x: np.quantile(x, 0.5, method="inverted_cdf", weights=x), "weights"),
        (lambda x: np.intersect1d(x, x, return_indices=True), "return_indices"),
    ],
)
def test_unsupported_arguments_are_refused(function, named):
    with pytest.raises(gk.TraceError, match=named) as refusal:
        gk.function(function)(np.ones(5))
    assert refusal.value.location.file == __file__
