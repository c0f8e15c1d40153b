"""A loaded model behaves as any other function."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphkiln as gk
from support.onnx_text import call_library, load, normal, onnx, op_types, parse

W, B = normal(3, 2), normal(2)
DENSE = """
dense (float[batch, 3] "input:0", float[batch, 2] skip) => (float[batch, 2] z, float total) {
    y = Gemm("input:0", w, b)
    t = Tanh(y)
    z = Add(t, skip)
    total = ReduceSum<keepdims = 0>(z)
}"""


def dense(x, skip, w=W):
    return np.tanh(x @ w + B) + skip


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "dense.onnx"
    onnx.save(parse(DENSE, w=W, b=B), path)
    return gk.onnx.load(path)


def test_one_compile_serves_all_sizes_and_ways_to_call(model):
    assert isinstance(model, gk.Function)
    for batch in (1, 4, 0, 37):
        x, skip = normal(batch, 3), normal(batch, 2)
        for result in (model(x, skip), model(skip=skip, **{"input:0": x}), model(x, skip=skip)):
            assert list(result) == ["z", "total"]
            assert {type(array) for array in result.values()} == {np.ndarray}
            assert_allclose(result["z"], dense(x, skip), atol=1e-6)
            assert_allclose(result["total"], dense(x, skip).sum(), atol=1e-5)
    assert model.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((normal(2, 4), normal(2, 2)), {}, r"got shape \(2, 4\)"),
        ((normal(2, 3), normal(5, 2)), {}, "'batch' is 2"),
        ((np.ones((2, 3)), normal(2, 2)), {}, "float64"),
        ((normal(2, 3),), {}, "missing .* 'skip'"),
        ((normal(2, 3), normal(2, 2)), {"w": W}, "no input 'w'"),
    ],
)
def test_wrong_inputs_are_refused(model, args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        model(*args, **kwargs)


def test_one_spec_pins_a_named_size_in_all_inputs(model):
    pinned = model.get_concrete_function(gk.TensorSpec([4, 3]))
    assert pinned.structured_outputs["z"].shape == (4, 2)
    assert "?" not in pinned.dump("optimized")
    x, skip = normal(4, 3), normal(4, 2)
    assert_allclose(pinned(x, skip)["z"], dense(x, skip), atol=1e-6)
    with pytest.raises(TypeError, match="does not match"):
        pinned(x[:2], skip[:2])
    with pytest.raises(TypeError, match="does not match"):
        model.get_concrete_function(gk.TensorSpec([4, 5]))


def test_a_function_that_calls_a_model_sees_it_replaced(model):
    held = [model]
    twice = gk.function(lambda x, skip: held[0](x, held[0](x, skip)["z"])["z"])
    x, skip = normal(2, 3), normal(2, 2)
    assert_allclose(twice(x, skip), dense(x, dense(x, skip)), atol=1e-6)
    held[0] = load(DENSE, w=-W, b=B)
    assert_allclose(twice(x, skip), dense(x, dense(x, skip, -W), -W), atol=1e-6)


def test_its_gradient(model):
    x, skip = normal(2, 3), normal(2, 2)
    expected = (1 - np.tanh(x @ W + B) ** 2) @ W.T
    assert_allclose(gk.grad(lambda x: model(x, skip)["total"])(x), expected, atol=1e-5)
    with gk.GradientTape() as tape:
        tape.watch(watched := gk.constant(x))
        total = model(watched, skip)["total"]
    assert_allclose(tape.gradient(total, watched), expected, atol=1e-5)


@pytest.mark.parametrize("op", ["Sigmoid", "Softplus", "LogSoftmax", "Softmax", "Elu", "Gelu"])
def test_gradients_of_activations_agree_with_finite_differences(op):
    model = load(f"g (double[4] x) => (double[4] y) {{ y = {op}(x) }}", 20)
    x, weights = np.array([0.0, -1.5, 2.0, 2.0]), np.array([1.0, 2.0, -3.0, 0.5])

    def loss(x):
        return (model(x)["y"] * weights).sum()

    expected = [(loss(x + step) - loss(x - step)) / 2e-6 for step in np.eye(4) * 1e-6]
    assert_allclose(gk.grad(loss)(x), expected, atol=1e-5)


def test_it_is_pickled_with_its_weights(model):
    x, skip = normal(2, 3), normal(2, 2)
    assert_array_equal(pickle.loads(pickle.dumps(model))(x, skip)["z"], model(x, skip)["z"])


def test_it_is_saved_and_loaded(model, tmp_path):
    gk.saved_model.save(model, tmp_path / "saved")
    x, skip = normal(5, 3), normal(5, 2)
    assert_allclose(
        gk.saved_model.load(tmp_path / "saved")(x, skip)["z"], dense(x, skip), atol=1e-6
    )


@pytest.mark.slow
def test_it_is_exported(model, tmp_path):
    gk.export(model.get_concrete_function(gk.TensorSpec([2, 3])), tmp_path / "libdense.so")
    x, skip, z = normal(2, 3), normal(2, 2), np.zeros((2, 2), np.float32)
    call_library(tmp_path, "dense", x, skip, z, np.zeros(1, np.float32))
    assert_allclose(z, dense(x, skip), atol=1e-6)


def test_it_runs_when_functions_run_eagerly(model):
    x, skip = normal(2, 3), normal(2, 2)
    gk.config.run_functions_eagerly(True)
    try:
        result = model(skip=skip, **{"input:0": x})
    finally:
        gk.config.run_functions_eagerly(False)
    assert_allclose(result["z"], dense(x, skip), atol=1e-6)


def test_an_input_with_an_initializer_is_optional():
    model = load("g (float[2] x, float[2] b) => (float[2] y) { y = Sub(x, b) }", b=B)
    assert_array_equal(model(B * 3)["y"], B * 3 - B)
    assert_array_equal(model(B, b=-B)["y"], 2 * B)


def test_outputs_belong_to_the_caller():
    model = load(
        "g (float[2] x) => (float[2] y, float[2] z, float[2] b) {y=Identity(x) z=Identity(x)}", b=B
    )
    x = normal(2, seed=1)
    for array in model(x).values():
        array[:] = 0
    assert_array_equal(list(model(x).values()), [normal(2, seed=1)] * 2 + [B])


def test_an_input_of_unknown_rank():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    negate = gk.onnx.load(model)
    assert_array_equal(negate(W)["y"], -W)
    assert_array_equal(negate(B)["y"], -B)


def test_a_model_whose_ranks_follow_from_sizes_gets_a_graph_for_each():
    model = load("g (float[a, b] x) => (float[] y) { y = Squeeze(x) }")
    assert [model(normal(*shape))["y"].shape for shape in [(1, 3), (2, 3), (1, 1)]] == [
        (3,),
        (2, 3),
        (),
    ]
    with pytest.raises(gk.TraceError, match="Squeeze"):
        model.get_concrete_function()


def test_shape_arithmetic_leaves_nothing_to_run():
    model = load("""
    g (float[batch, length, 6] x) => (float[?, ?, 3] y) {
        zero = Constant<value_ints = [0]>()
        one = Constant<value_ints = [1]>()
        two = Constant<value_ints = [2]>()
        minus = Constant<value_ints = [-1]>()
        shape = Shape(x)
        batch, length, width = Split<num_outputs = 3>(shape)
        rows = Mul(length, two)
        columns = Div(width, two)
        asked = Concat<axis = 0>(zero, rows, columns)
        halves = Reshape(x, asked)
        wanted = Concat<axis = 0>(batch, minus, minus)
        rank = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)
        kept = Equal(wanted, minus)
        target = Where(kept, ones, wanted)
        y = Expand(halves, target)
    }""")
    assert op_types(model.get_concrete_function()) == ["reshape"]
    x = normal(2, 5, 6)
    assert_array_equal(model(x)["y"], x.reshape(2, 10, 3))


def test_a_failure_names_the_file_and_the_node(tmp_path):
    model = parse("g (int64[2] i) => (float[2] y) { j = Neg(i) [pick] y = Gather(b, j) }", b=B)
    onnx.save(model, tmp_path / "lookup.onnx")
    with pytest.raises(IndexError, match=r"lookup.onnx:2: index 7 .*\n.*Gather\(b, j\)  # pick"):
        gk.onnx.load(tmp_path / "lookup.onnx")(np.array([0, -7]))


def test_the_backend():
    backend = gk.onnx.Backend
    assert issubclass(backend, onnx.backend.base.Backend)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    x, skip = normal(2, 3), normal(2, 2)
    outputs = backend.run_model(parse(DENSE, w=W, b=B), [x, skip])
    assert outputs[0] is outputs["z"]
    assert_allclose(outputs.z, dense(x, skip), atol=1e-6)
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_array_equal(backend.run_node(node, [x, np.float32(0)])[0], np.minimum(x, 0))
    assert not backend.is_compatible(parse("g () => (float y) { y = local.Unknown() }"))


def test_ops_that_numpy_would_widen_keep_bfloat16():
    w, limit = np.full((300, 2), 0.5, gk.bfloat16), np.array(200, gk.bfloat16)
    text = "g (bfloat16[2,300] x) => (bfloat16[2,2] y) { p = MatMul(x, w) y = Clip(p, low, high) }"
    model = load(text, w=w, low=-limit, high=limit)
    x = np.array([[1], [2]], gk.bfloat16).repeat(300, 1)
    expected = np.array([[150, 150], [200, 200]], gk.bfloat16)
    np.testing.assert_array_equal(model(x)["y"], expected, strict=True)
