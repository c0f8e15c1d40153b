"""Sizes that are negative, impossible, or merely very large."""

import os

import numpy as np
import pytest

import graphkiln as gk

X = np.ones(4)
MAKERS = {
    "zeros": lambda x, n: np.zeros(n),
    "a square": lambda x, n: np.ones((n, n)) * x[0],
    "eye": lambda x, n: np.eye(n),
    "linspace": lambda x, n: np.linspace(0, 1, n),
    "repeat": lambda x, n: np.repeat(x, n),
    "tile": lambda x, n: np.tile(x, n),
    "pad": lambda x, n: np.pad(x, n),
    "bincount": lambda x, n: np.bincount(np.full(1, n)),
    "a temporary": lambda x, n: np.cumsum(np.tile(x, n))[::-1].cumsum()[-1],
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_negative_or_impossible_size_is_refused(name):
    function = gk.function(MAKERS[name])
    with pytest.raises(ValueError):
        function(X, np.int64(-1))
    for n in 2**45, 2**47, 2**61, 2**62, 2**63 - 1:
        with pytest.raises((MemoryError, ValueError)):
            function(X, np.int64(n))
    np.testing.assert_equal(function(X, np.int64(3)), MAKERS[name](X, 3))


@pytest.mark.parametrize(("n", "rank"), [(2**32, 2), (2**16, 4), (2**22 + 1, 3), (2**31, 2)])
def test_a_product_of_sizes_does_not_wrap(n, rank):
    """Each comes to a small number of elements or of bytes, modulo 2**64."""

    def block(n):
        return np.zeros((n,) * rank)

    def outer(x):
        return np.zeros(x.shape[:1] * rank)

    with pytest.raises((MemoryError, ValueError)):
        gk.function(block)(np.int64(n))
    with pytest.raises((MemoryError, ValueError)):
        gk.function(block)(n)
    with pytest.raises((MemoryError, ValueError)):
        gk.function(outer, [gk.TensorSpec([None, 0], np.int8)])(np.empty((n, 0), np.int8))


def beyond_31_bits(x, far):
    table = x[: len(x) // 3 * 3].reshape(-1, 3)
    x[far - 1] = 5
    return (
        x[far],
        x[far - 2 :].copy(),
        x[np.stack([far, -1 - far])],
        x[::-1][:9].copy(),
        x[:: 2**30].copy(),
        table[far // 3].copy(),
        table.max(0),
        x.argmax(),
        np.count_nonzero(x == 0),
    )


@pytest.mark.slow
@pytest.mark.parametrize("known", [True, False], ids=["static", "dynamic"])
def test_arrays_of_more_than_2_to_the_32_elements(known):
    """Pages that are only read take no memory."""
    size, far = 2**32 + 13, np.int64(2**32 + 7)
    x = np.zeros(size, np.int8)
    x[[2**31, 2**31 + 1, far, 5]] = 1, 2, 9, 3
    specs = [gk.TensorSpec([size if known else None], np.int8), gk.TensorSpec([], np.int64)]
    *picked, tops, top, zeros = gk.function(beyond_31_bits, specs)(x, far)
    table = x[: size // 3 * 3].reshape(-1, 3)
    assert x[far - 1] == 5
    np.testing.assert_equal(
        picked, [x[far], x[far - 2 :], x[[far, 5]], x[::-1][:9], x[:: 2**30], table[far // 3]]
    )
    places = np.array([5, 2**31, 2**31 + 1, far - 1, far])
    assert tops.tolist() == [x[places[places % 3 == k]].max(initial=0) for k in range(3)]
    assert (top, zeros) == (far, size - len(places))


@pytest.mark.slow
@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") < 2**21, reason="needs 8 GB of memory")
def test_a_result_of_more_than_2_to_the_31_elements():
    rows, columns = np.arange(2**16 + 1).astype(np.uint8), np.arange(2**15 + 3).astype(np.uint8)
    table = gk.function(lambda a, b: a[:, None] ^ b)(rows, columns)
    assert table.size > 2**31
    for k in 0, 2**15, 2**16 - 9, 2**16:
        np.testing.assert_equal(table[k], rows[k] ^ columns)


def test_tracing_does_not_compute_a_vast_index():
    def picked(x, order):
        return np.take_along_axis(x, order, 1)

    specs = gk.TensorSpec([2**40, 3]), gk.TensorSpec([2**40, 2], np.int64)
    traced = gk.function(picked).get_concrete_function(*specs)
    assert traced.structured_outputs.shape == (2**40, 2)


def test_tracing_does_not_compute_a_vast_array_for_a_few_of_its_elements():
    def picked(x):
        return x[(np.arange(len(x)) * 3)[:4]]

    traced = gk.function(picked).get_concrete_function(gk.TensorSpec([2**40]))
    assert traced.structured_outputs.shape == (4,)
