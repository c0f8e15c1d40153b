"""Runs of nodes that are computed as one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphkiln as gk
from support.onnx_text import load, normal, op_types, parse

reference = pytest.importorskip("onnx.reference")

NORM = {"s": normal(4), "t": normal(4, seed=1), "m": normal(4, seed=2), "v": normal(4, seed=3) ** 2}


@pytest.mark.parametrize(
    ("conv", "weights", "outputs", "is_folded"),
    [
        ("Conv<group = 2, pads = [1, 0, 1, 0]>(x, w, b)", (4, 1, 3, 2), "", True),
        ("Conv(x, w)", (4, 2, 1, 1), "", True),
        ("ConvTranspose<strides = [2, 2]>(x, w, b)", (2, 4, 2, 2), "", True),
        ("Conv(x, w)", (4, 2, 1, 1), ", float[] c", False),
    ],
)
def test_batch_norm_is_folded_into_convolution(conv, weights, outputs, is_folded):
    text = f"""g (float[1, 2, 5, 5] x) => (float[] y{outputs}) {{
        c = {conv}
        y = BatchNormalization<epsilon = 0.1>(c, s, t, m, v)
    }}"""
    model, x = parse(text, w=normal(*weights), b=normal(4, seed=4), **NORM), normal(1, 2, 5, 5)
    function = gk.onnx.load(model)
    assert ("multiply" not in op_types(function.get_concrete_function())) == is_folded
    expected = reference.ReferenceEvaluator(model).run(None, {"x": x})
    for actual, wanted in zip(function(x).values(), expected, strict=True):
        assert_allclose(actual, wanted, atol=1e-5)


def test_weights_that_the_caller_may_replace_are_not_folded():
    text = """g (float[1, 2, 5] x, float[4, 2, 1] w) => (float[] y) {
        c = Conv(x, w)
        y = BatchNormalization(c, s, t, m, v)
    }"""
    model, feeds = parse(text, w=normal(4, 2, 1), **NORM), {"x": normal(1, 2, 5)}
    feeds["w"] = normal(4, 2, 1, seed=1)
    (expected,) = reference.ReferenceEvaluator(model).run(None, feeds)
    assert_allclose(gk.onnx.load(model)(**feeds)["y"], expected, rtol=1e-4)


def test_the_log_of_a_sum_of_exponentials_keeps_large_and_small_terms():
    model = load(
        """g (float[2, 2] x) => (float[2] y) {
            e = Exp(x)
            s = ReduceSum<axes = [1], keepdims = 0>(e)
            y = Log(s)
        }""",
        11,
    )
    x = np.float32([[0, -30], [500, 499]])
    assert_allclose(model(x)["y"], np.logaddexp(*x.astype(float).T), rtol=1e-6)
