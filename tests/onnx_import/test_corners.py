"""Corners that the node tests lack. The expected values are ONNX Runtime's or the schema's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphkiln as gk
from graphkiln.ir.graph.interpreter import interpret
from support.onnx_text import load, normal, parse


def result(node, dtype="float", opset=18, **constants):
    model = parse(f"g () => ({dtype} y) {{ {node} }}", opset, **constants)
    (y,) = interpret(gk.onnx.load(model).get_concrete_function().standalone_module(), [])
    return y


@pytest.mark.parametrize(("bounds", "count"), [((0, 0.3, 0.1), 4), ((1, 1.6, 0.2), 4)])
def test_a_range_of_floats_is_counted_in_float64(bounds, count):
    a, b, c = np.float32(bounds)
    assert_allclose(result("y = Range(a, b, c)", a=a, b=b, c=c), a + c * np.arange(count), 1e-6)


@pytest.mark.parametrize(("opset", "dtype"), [(9, np.float32), (10, bool)])
def test_the_mask_of_dropout_is_bool_only_from_opset_10(opset, dtype):
    mask = result("z, y = Dropout<ratio = 0.1>(x)", opset=opset, x=normal(2))
    assert_array_equal(mask, np.ones(2, dtype), strict=True)


def test_shrink_of_integers_keeps_the_fractions_of_its_attributes():
    y = result("y = Shrink<bias = 1.5, lambd = 1.5>(x)", "int32", x=np.int32([-3, 0, 3]))
    assert_array_equal(y, np.int32([-1, 0, 1]), strict=True)


def test_the_norm_of_integers_may_fit_where_their_squares_do_not():
    assert result("y = ReduceL2(x)", "int32", x=np.int32([50000, 50000])) == 70710


def test_a_small_variance_survives_a_large_mean():
    y = result("y = MeanVarianceNormalization<axes = [0]>(x)", x=np.float32([10000, 10001]))
    assert_allclose(y, [-1, 1])


@pytest.mark.parametrize("mask", [np.ones((2, 1), bool), np.zeros((2, 1), np.float32)])
def test_a_mask_of_one_column_is_broadcast_in_opset_23_and_padded_later(mask):
    values = np.float32([1, 2, 6]).reshape(1, 1, 3, 1)
    inputs = {"q": np.zeros((1, 1, 2, 1), np.float32), "v": values, "m": mask}
    for opset, expected in (23, 3), (24, 1):
        y = result("y = Attention(q, v, v, m)", opset=opset, **inputs)
        assert_allclose(y, expected, 1e-6)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_sequence_cannot_be_longer_than_the_input(length):
    model = load(
        'g (float[3, 1, 1] x) => (float[] y) { y = RNN<hidden_size = 1>(x, w, w, "", n) }',
        w=normal(1, 1, 1),
        n=np.int32([length]),
    )
    with pytest.raises(ValueError, match="sequence_lens"):
        model(normal(3, 1, 1))


def test_any_number_but_zero_is_a_true_bool():
    model = parse("g () => (bool[3] y) <bool[3] b = {0, 0, 0}> { y = Not(b) }")
    model.graph.initializer[0].int32_data[:] = [2, 256, 0]
    graph = gk.onnx.load(model).get_concrete_function().standalone_module()
    assert_array_equal(*interpret(graph, []), [False, False, True])
