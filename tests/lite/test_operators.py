"""Each operator against TensorFlow Lite Micro: int8 bit for bit, and floats to rounding."""

import numpy as np
import pytest

import graphkiln as gk

pytest.importorskip("tflite")

from support.lite_cases import RECIPES, built
from support.lite_models import needs_oracle, oracle

pytestmark = [pytest.mark.slow, needs_oracle]


@pytest.mark.parametrize(
    ("dtype", "name"), [(dtype, name) for dtype in RECIPES for name in RECIPES[dtype]]
)
def test_an_operator_agrees_with_the_oracle(dtype, name, tmp_path):
    model = built(name, dtype)
    contents = model.finish()
    (tmp_path / "model.tflite").write_bytes(contents)
    function = gk.lite.load(tmp_path / "model.tflite")
    for _ in range(4):
        inputs = model.random_inputs()
        for ours, expected in zip(
            function(*inputs).values(), oracle(contents, inputs), strict=True
        ):
            if dtype == np.float32:
                np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5, strict=True)
            else:
                assert len(np.unique(expected)) > 10, "the oracle's result is saturated"
                np.testing.assert_array_equal(ours, expected, strict=True)
