"""Arrays that are not plain, aligned and native give NumPy's answer, or are refused."""

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same


def byte_swapped(x, _):
    return x.astype(x.dtype.newbyteorder())


def unaligned(x, _):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    moved[...] = x
    assert not moved.flags.aligned
    return moved


def field_of_records(x, _):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype.newbyteorder())])
    records["value"] = x
    return records["value"]


def memory_mapped(x, folder):
    mapped = np.memmap(folder / "mapped", x.dtype, "w+", offset=3, shape=x.shape)
    mapped[...] = x
    return mapped


def work(x):
    x[1::2] += x[0]
    return x * 2, x.T @ x, x.sum(0), x[x.real > 3], np.where(x == 5, 1, x)


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8", "c16"])
def test_they_are_read_and_written_as_numpy_does(dtype, tmp_path):
    function = gk.function(work)
    for unusual in [byte_swapped, unaligned, field_of_records, memory_mapped] * 2:
        plain = (np.arange(77) % 9).reshape(7, 11).astype(dtype)
        given = unusual(plain, tmp_path)
        assert_same(function(given), work(plain))
        np.testing.assert_equal(np.asarray(given), plain)


def test_a_mapped_file_is_read_when_called_and_keeps_its_mode(tmp_path):
    writer = memory_mapped(np.ones(5), tmp_path)
    reader = np.memmap(tmp_path / "mapped", np.float64, "r", offset=3)
    total = gk.function(lambda: reader.sum())
    assert total() == 5
    writer[0] = 3
    assert total() == 7
    with pytest.raises(ValueError, match="read-only"):
        gk.function(lambda x: x.fill(0))(reader)


def changed_copy(x):
    y = x.copy()
    y += 1
    return y.view(np.uint32)


@pytest.mark.parametrize(
    "bits", [lambda x: x.view(np.uint32), lambda x: x[[1, 0]].view(np.uint32), changed_copy]
)
def test_the_bits_of_a_byte_swapped_array_are_not_viewed(bits):
    function, x = gk.function(bits), np.float32([1.5, -2])
    for _ in range(3):
        np.testing.assert_equal(function(x), bits(x))
    with pytest.raises(gk.TraceError, match="x is byte-swapped"):
        function(x.astype(x.dtype.newbyteorder()))


def test_the_bits_of_what_is_computed_from_it_are():
    def bits(x):
        return (x * 2).view(np.uint32)

    x = byte_swapped(np.float32([1.5, -2]), None)
    assert_same(gk.function(bits)(x), bits(x))


class Metres(np.ndarray):
    pass


X = np.arange(4.0).reshape(2, 2)


@pytest.mark.parametrize(
    "special", [np.ma.masked_less(X, 2), X.view(np.matrix), X.view(Metres)], ids=type
)
def test_subclasses_are_refused_wherever_they_are(special):
    compiled = gk.function(lambda x: x * x)
    declared = gk.function(lambda x: x * x, [gk.TensorSpec([None, 2], np.float64)])
    for _ in range(3):
        compiled(X), declared(X)
    for call in (
        lambda: compiled(special),
        lambda: declared(special),
        lambda: gk.function(lambda x: x * special)(X),
        lambda: gk.function(lambda xs: xs["a"][0].sum())({"a": [special]}),
    ):
        with pytest.raises(gk.TraceError, match=type(special).__name__):
            call()
