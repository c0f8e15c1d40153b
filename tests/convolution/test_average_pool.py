"""An average leaves the padding out of its count."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphkiln as gk
from graphkiln.frontend.tensor.windows import average_pool

_UNKNOWN_SIZES = [2, None, None, 3], [2, 7, None, 3], [None, None, 9, 3]


@pytest.mark.parametrize("seed", range(20))
def test_the_count_is_of_the_taps_that_miss_the_padding(seed):
    rng = np.random.default_rng(seed)
    window, strides, gaps = (tuple(x) for x in rng.integers(1, 4, (3, 2)).tolist())
    spans = [(n - 1) * gap + 1 for n, gap in zip(window, gaps, strict=True)]
    padding = [tuple(rng.integers(0, span, 2).tolist()) for span in spans]
    x = rng.normal(size=(2, 7, 9, 3))
    padded = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=np.nan)
    windows = sliding_window_view(padded, spans, (1, 2))
    taps = windows[:, :: strides[0], :: strides[1], :, :: gaps[0], :: gaps[1]]

    def pooled(x):
        return average_pool(x, window, strides, padding, gaps)

    if seed < len(_UNKNOWN_SIZES):
        spec = gk.TensorSpec(_UNKNOWN_SIZES[seed], np.float64)
        pooled = gk.function(pooled, input_signature=[spec])
    np.testing.assert_allclose(pooled(x), np.nanmean(taps, (-2, -1)), rtol=0, atol=1e-14)


def test_tracing_does_not_visit_each_tap_of_a_vast_window():
    pooled = gk.function(lambda x: average_pool(x, (2**30, 2), 1, "SAME"))
    traced = pooled.get_concrete_function(gk.TensorSpec([1, 4, 4, 1]))
    assert traced.structured_outputs.shape == (1, 4, 4, 1)
