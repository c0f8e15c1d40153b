"""float16 and bfloat16: every value through each conversion, and the rounding between fused ops."""

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.halves import HALVES, chains, conversions, every_value, operands_of_conversions


def check(function, *args, **tolerance):
    with np.errstate(all="ignore"):
        assert_same(gk.function(function)(*args), function(*args), **tolerance)


@HALVES
def test_conversions(half):
    check(conversions, *operands_of_conversions(half))


def test_bfloat16_beyond_an_integer_dtype_is_zero():
    check(lambda x: [x.astype(code) for code in "bBhHiIqQ"], every_value(gk.bfloat16))


@HALVES
def test_each_op_of_a_chain_rounds(half):
    x = every_value(half)
    check(chains, x, np.random.default_rng(0).permutation(x), signed_zero=False)


@HALVES
def test_moves_keep_every_bit(half):
    x = every_value(half)
    moved = gk.function(lambda x: np.where(x.view(np.int16) % 3 == 0, x, x[::-1]))(x)
    assert moved.tobytes() == np.where(x.view(np.int16) % 3 == 0, x, x[::-1]).tobytes()


@HALVES
def test_sums_are_kept_in_float32(half):
    def sums(x):
        return x.sum(0), x.sum(1), x[:, :9].sum(), x.mean(0), x.mean(), np.dot(x[0], x[1])

    x = np.random.default_rng(0).integers(0, 9, (700, 900)) / 8
    expected = tuple(total.astype(half) for total in sums(x))
    assert_same(gk.function(sums)(x.astype(half)), expected)


@HALVES
def test_a_trapezoid_is_summed_in_float32(half):
    def areas(y, x):
        return np.trapezoid(y), np.trapezoid(y, dx=0.5, axis=0), np.trapezoid(y, x, axis=0)

    rng = np.random.default_rng(0)
    y, x = rng.integers(0, 9, (60, 700)) / 8, rng.integers(0, 3, 60).cumsum() / 4
    expected = tuple(area.astype(half) for area in areas(y, x))
    assert_same(gk.function(areas)(y.astype(half), x.astype(half)), expected)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_routines_follow_numpy_on_bfloat16():
    def routines(phases, spikes):
        return np.unwrap(phases), np.median(phases[:0]), np.asarray_chkfinite(spikes)

    phases = np.random.default_rng(0).integers(0, 20, 40)
    check(routines, phases.astype(gk.bfloat16), np.array([np.nan, np.inf], gk.bfloat16))


@pytest.mark.parametrize(
    "call",
    [np.histogram, np.nanmedian, lambda x: np.einsum("i,i", x, x, optimize=True)],
)
def test_what_numpy_does_oddly_with_bfloat16_is_refused(call):
    with pytest.raises(gk.TraceError, match=r"bfloat16(?s:.*)float32"):
        gk.function(lambda x: call(x))(np.ones(4, gk.bfloat16))


@HALVES
def test_quantiles_interpolate(half):
    check(lambda x: (np.quantile(x, 0.375), np.percentile(x, 62.5)), np.arange(5).astype(half))
