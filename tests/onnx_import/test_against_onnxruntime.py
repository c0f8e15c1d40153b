"""Ops in forms that the node tests lack, with sizes that vary, and real models."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphkiln as gk
from support.onnx_text import call_library, normal, onnx, op_types, parse

HERE = Path(__file__).parent


def session(model):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return runtime.InferenceSession(source, options)


def assert_agree(function, peer, feeds, tolerance=2e-5):
    for actual, expected in zip(function(**feeds).values(), peer.run(None, feeds), strict=True):
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


def case(nodes, opset=19, outputs="float[] y", **initializers):
    """The input `x` is float[n, 4, h, w]."""
    text = f"g (float[n, 4, h, w] x) => ({outputs}) {{ {nodes} }}"
    model = parse(text, opset, **initializers)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return pytest.param(model, id=f"{nodes.split('=', 1)[1].split()[0][:24]}-{opset}")


def recurrent(op, gates, attributes):
    return case(
        f"""t = ReduceMean<axes = [3], keepdims = 0>(x)
        s = Transpose<perm = [2, 0, 1]>(t)
        first = ReduceMax<axes = [1, 2], keepdims = 0>(t)
        long = Greater(first, half)
        lengths = Where(long, five, two)
        y, z = {op}<hidden_size = 3, direction = "bidirectional", {attributes}>(s, k, r, b, lengths)
        """,
        14,
        "float[] y, float[] z",
        k=normal(2, 3 * gates, 4),
        r=normal(2, 3 * gates, 3),
        b=normal(2, 6 * gates),
        half=np.float32(0.8),
        five=np.int32(5),
        two=np.int32(2),
    )


QUANTIZED = {
    "s": np.float32(0.02),
    "z": np.uint8(120),
    "ks": np.float32([0.01, 0.02, 0.03]),
    "kz": np.zeros(3, np.uint8) + 128,
}
SMALL_WEIGHTS = (normal(3, 4, 2, 2) * 15 + 128).astype(np.uint8)
CASES = [
    case(
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3], group = 2>(x, k)', k=normal(6, 2, 2, 3)
    ),
    case(
        "y = Conv<dilations = [2, 1], pads = [0, 1, 2, 0], group = 4>(x, k)", k=normal(4, 1, 3, 3)
    ),
    case(
        "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 2], "
        "output_padding = [1, 2], group = 2>(x, k)",
        k=normal(4, 3, 3, 2),
    ),
    case(
        'y = ConvTranspose<strides = [2, 2], auto_pad = "SAME_LOWER">(x, k)', k=normal(4, 1, 3, 3)
    ),
    case(
        "y, i = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1], "
        "ceil_mode = 1>(x)",
        outputs="float[] y, int64[] i",
    ),
    case(
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 0, 1, 0], "
        "ceil_mode = 1, count_include_pad = 1>(x)"
    ),
    case('y = AveragePool<kernel_shape = [2, 3], auto_pad = "SAME_UPPER">(x)'),
    case('y = Resize<mode = "linear">(x, "", s)', s=np.float32([1, 1, 0.7, 2])),
    case(
        'y = Resize<coordinate_transformation_mode = "asymmetric", '
        'nearest_mode = "floor">(x, "", s)',
        s=np.float32([1, 1, 2, 3]),
    ),
    case('y = Resize<mode = "cubic", antialias = 1, axes = [2, 3]>(x, "", "", s)', s=[3, 4]),
    case('y = Upsample<mode = "linear">(x, s)', 9, s=np.float32([1, 1, 2, 2])),
    case("y = Softmax(x)", 11),
    case("y = Clip<min = -0.5>(x)", 9),
    case("y = Pad<pads = [0, 0, 1, -1, 0, 0, 2, 1], value = 3.0>(x)", 10),
    case('y = Pad<mode = "reflect">(x, p)', 11, p=[0, 0, 2, 1, 0, 0, 0, 3]),
    case(
        "y = Slice(x, a, b, c, d)",
        a=[-1, -99, 1],
        b=[-(2**63), -(2**63), 2**63 - 1],
        c=[2, 1, -1],
        d=[-2, -1, 2],
    ),
    case("y, z = Split<axis = 3, num_outputs = 2>(x)", outputs="float[] y, float[] z"),
    case("y = GroupNormalization<num_groups = 2>(x, s, b)", 21, s=normal(4), b=normal(4, seed=1)),
    case("y = LRN<size = 3, alpha = 0.5>(x)"),
    case(
        """q = QuantizeLinear(x, s, z)
        c = QLinearConv<pads = [1, 1, 0, 0]>(q, s, z, k, ks, kz, s, z, b)
        y = DequantizeLinear(c, s, z)""",
        k=SMALL_WEIGHTS,
        b=np.int32([100, -200, 0]),
        **QUANTIZED,
    ),
    recurrent("LSTM", 4, "clip = 2.0, input_forget = 1"),
    recurrent("GRU", 3, "linear_before_reset = 1"),
    recurrent(
        "RNN",
        1,
        'activations = ["LeakyRelu", "HardSigmoid"], activation_alpha = [0.1, 0.3], '
        "activation_beta = [0.4]",
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("model", CASES)
def test_ops_at_several_sizes(model):
    function, peer = gk.onnx.load(model), session(model)
    for batch, height, width in [(1, 5, 6), (3, 10, 7)]:
        assert_agree(function, peer, {"x": normal(batch, 4, height, width)})
    assert function.experimental_get_tracing_count() == 1


@pytest.mark.slow
def test_minilm():
    pytest.importorskip("huggingface_hub")
    from support.onnx_models import minilm_path

    model, peer = gk.onnx.load(minilm_path()), session(minilm_path())
    rng = np.random.default_rng(0)
    for shape in [(1, 128), (3, 17), (2, 1), (1, 512)]:
        feeds = {
            "input_ids": rng.integers(0, 30522, shape),
            "attention_mask": np.sort(rng.integers(0, 9, shape).clip(0, 1))[:, ::-1].copy(),
            "token_type_ids": rng.integers(0, 2, shape),
        }
        feeds["attention_mask"][:, 0] = 1
        assert_agree(model, peer, feeds, 1e-4)
    assert model.experimental_get_tracing_count() == 1
    # One check for each of the two lookups, and one that there are enough positions.
    ops = op_types(model.get_concrete_function())
    assert (ops.count("check"), ops.count("bind"), ops.count("concatenate")) == (3, 0, 0)


@pytest.mark.slow
def test_resnet18(tmp_path):
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    from support.onnx_models import resnet18_path

    path = resnet18_path(tmp_path)
    model, peer = gk.onnx.load(path), session(path)
    for batch in (1, 2):
        assert_agree(model, peer, {"image": normal(batch, 3, 224, 224)}, 1e-4)


def keras_samples(folder):
    with np.load(folder / "keras.npz") as data:
        return [({k: data[k + n] for k in ("image", "tokens")}, data["out" + n]) for n in "01"]


@pytest.mark.slow
def test_a_model_from_keras_gives_what_keras_gave():
    model = gk.onnx.load(HERE / "data" / "keras.onnx")
    for feeds, expected in keras_samples(HERE / "data"):
        assert_allclose(*model(**feeds).values(), expected, atol=1e-6)


@pytest.mark.slow
def test_a_model_from_keras_is_exported_without_a_heap(tmp_path):
    feeds, expected = keras_samples(HERE / "data")[0]
    specs = map(gk.TensorSpec.from_tensor, feeds.values())
    pinned = gk.onnx.load(HERE / "data" / "keras.onnx").get_concrete_function(*specs)
    gk.export(pinned, tmp_path / "libkeras.so")
    assert_allclose(
        call_library(tmp_path, "keras", *feeds.values(), expected * 0), expected, atol=1e-6
    )


@pytest.mark.full
def test_a_model_that_keras_exports_now(tmp_path):
    if not all(map(importlib.util.find_spec, ("tensorflow", "keras", "tf2onnx"))):
        pytest.skip("needs tensorflow, keras and tf2onnx")
    script = HERE.parents[1] / "tools" / "export_keras_onnx.py"
    subprocess.run([sys.executable, script, tmp_path], check=True, capture_output=True)
    model, peer = gk.onnx.load(tmp_path / "keras.onnx"), session(tmp_path / "keras.onnx")
    for feeds, expected in keras_samples(tmp_path):
        assert_agree(model, peer, feeds)
        assert_allclose(*model(**feeds).values(), expected, atol=1e-6)
