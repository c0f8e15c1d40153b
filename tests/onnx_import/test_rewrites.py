"""Runs of nodes that are computed as one."""

import math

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


def some_bytes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype)


@pytest.mark.parametrize(
    ("layer", "x", "weights", "axis", "is_integral"),
    [
        ("Conv<pads = [1, 0, 2, 1], group = 2>(d, w, b)", (2, 4, 5, 6), (6, 2, 3, 3), 0, True),
        ("Conv<strides = [2]>(d, w)", (1, 6, 9), (6, 6, 2), None, True),
        ("Conv(d, w)", (1, 6, 9), (6, 6, 2), 1, False),
        ("MatMul(d, w)", (2, 3, 6), (6, 6), -1, True),
        ("MatMul(d, w)", (6,), (6, 6), 0, False),
        ("Gemm<transB = 1>(d, w, b)", (3, 9), (6, 9), 0, True),
        ("Gemm(d, w, b)", (3, 9), (9, 6), None, True),
        ("Gemm<alpha = 2.0>(d, w, b)", (3, 9), (9, 6), None, False),
    ],
)
def test_a_layer_between_dequantizations_multiplies_bytes(layer, x, weights, axis, is_integral):
    text = f"""g (uint8{list(x)} x) => (float[] y) {{
        d = DequantizeLinear(x, s, z)
        w = DequantizeLinear<axis = {axis or 0}>(q, scales, zeros)
        y = {layer}
    }}"""
    each = () if axis is None else (6,)
    constants = {"s": np.float32(0.02), "z": np.uint8(101), "b": normal(6)}
    constants |= {"scales": abs(normal(*each)) / 99, "zeros": some_bytes(np.int8, *each) // 9}
    model, x = parse(text, 21, q=some_bytes(np.int8, *weights), **constants), some_bytes("u1", *x)
    function = gk.onnx.load(model)
    operations = function.get_concrete_function().dump("graph").splitlines()
    (product,) = (line for line in operations if "matmul" in line or "convolve" in line)
    assert ("xi32>" in product) == is_integral
    (expected,) = reference.ReferenceEvaluator(model).run(None, {"x": x})
    assert_allclose(function(x)["y"], expected, rtol=1e-5, atol=1e-5, strict=True)


def test_quantized_tables_and_weights_are_exported_as_bytes(tmp_path):
    text = """g (int64[3] x) => (float[3, 128] y) {
        floats = DequantizeLinear(table, s)
        rows = Gather(floats, x)
        q = QuantizeLinear(rows, s, z)
        d = DequantizeLinear(q, s, z)
        narrow = QuantizeLinear(trained, s, z)
        w = DequantizeLinear(narrow, s, z)
        y = MatMul(d, w)
    }"""
    table, trained, x = some_bytes(np.int8, 99, 64), normal(64, 128), np.array([5, 0, -1])
    model = parse(text, 21, table=table, trained=trained, s=np.float32(1 / 32), z=np.int8(0))
    function = gk.onnx.load(model)
    assert_allclose(function(x)["y"], *reference.ReferenceEvaluator(model).run(None, {"x": x}))
    needs = gk.export(function, tmp_path / "g.o", target="cortex-m3").needs
    assert needs.data_bytes < 1.1 * (table.size + trained.size)


def test_the_erfc_that_keras_writes_for_gelu():
    x = np.float32([-2, 0, 0.5, 8])
    model = load("g (float[4] x) => (float[4] y) { y = Erfc(x) }", 15)
    assert_allclose(model(x)["y"], list(map(math.erfc, x)), rtol=1e-6)
