"""Fourier transforms and convolutions, at the lengths where their algorithms change."""

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same


def noise(*shape, dtype="c16"):
    parts = np.random.default_rng(shape).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if dtype[0] == "c" else parts[0]).astype(dtype)


def assert_accurate(actual, expected):
    """Within a few roundings of the root mean square, as NumPy's own transform is."""
    scale = np.finfo(expected.dtype).eps * np.sqrt(np.mean(abs(expected) ** 2))
    assert_same(actual, expected, atol=24 * scale, signed_zero=False)


def test_one_compiled_transform_serves_every_length():
    compiled = gk.function(lambda x: np.fft.fft(x), input_signature=[gk.TensorSpec([None], "c16")])
    for length in (*range(1, 140), 17 * 127, 2 * 131, 4096, 10_007, 30_030, 100_000):
        x = noise(length)
        assert_accurate(compiled(x), np.fft.fft(x))


@pytest.mark.parametrize(
    ("length", "dtype"),
    [(1, "f8"), (2, "f4"), (131, "f4"), (254, "f8"), (1000, "f8"), (32768, "f4")],
)
def test_real_transforms_of_known_length(length, dtype):
    def there_and_back(x):
        return (spectrum := np.fft.rfft(x)), np.fft.irfft(spectrum * 1j, length)

    x = noise(3, length, dtype=dtype)
    for pair in zip(gk.function(there_and_back)(x), there_and_back(x), strict=True):
        assert_accurate(*pair)


def test_real_terms_of_a_spectrum_have_no_phase():
    x = -abs(noise(262, dtype="f8"))
    phases = gk.function(lambda x: np.angle(np.fft.rfft(x)[[0, -1]]))(x)
    assert_same(phases, np.angle(np.fft.rfft(x)[[0, -1]]))


@pytest.mark.parametrize("taps", [None, 4])
def test_convolution_of_every_pair_of_lengths(taps):
    def all_modes(x, y):
        return [f(x, y, m) for f in (np.convolve, np.correlate) for m in ("full", "same", "valid")]

    specs = [gk.TensorSpec([None], "f8"), gk.TensorSpec([taps], "f8")]
    compiled, rng = gk.function(all_modes, input_signature=specs), np.random.default_rng(0)
    for n in (*range(1, 10), 40):
        for m in [taps] if taps else range(1, 21):
            x, y = (rng.integers(1, 9, size).astype(float) for size in (n, m))
            assert_same(compiled(x, y), all_modes(x, y))
            # Zeros beyond the ends of the signal would turn this into NaN.
            y[0] = np.inf
            assert_same(compiled(x, y), all_modes(x, y))
