"""What a loaded TFLite model can do, and how files that are odd or damaged are treated."""

import contextlib
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.cli.main import main
from graphkiln.formats.errors import FormatError
from graphkiln.formats.lite.operators import OPERATORS

pytest.importorskip("tflite")

from support.lite_cases import built
from support.lite_models import RELU, VALID, ModelBuilder

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(3, 12)).astype(np.float32)
X, SHIFT = RNG.normal(size=(5, 2, 6)).astype(np.float32), np.ones((1, 3), np.float32)


def small_model():
    """Its reshape states a batch size of one."""
    m = ModelBuilder()
    x, shift = (
        m.input((1, 2, 6), np.float32, Name="in:0"),
        m.input((1, 3), np.float32, Name="shift"),
    )
    flat = m.operator("RESHAPE", [x, m.constant([1, 12])], m.tensor((1, 12), np.float32))
    y = m.operator("FULLY_CONNECTED", [flat, m.constant(WEIGHTS)], m.tensor((1, 3), np.float32))
    z = m.tensor((1, 3), np.float32, Name="scores")
    m.operator("ADD", [y, shift], z, "Add", FusedActivationFunction=RELU)
    return m


def scores(x):
    return np.maximum(x.reshape(-1, 12) @ WEIGHTS.T + SHIFT, 0)


@pytest.fixture
def load(tmp_path):
    def loaded(model):
        (tmp_path / "m.tflite").write_bytes(model if isinstance(model, bytes) else model.finish())
        return gk.lite.load(tmp_path / "m.tflite")

    return loaded


def assert_scores(outputs, x=X[:1]):
    assert list(outputs) == ["scores"]
    assert type(outputs["scores"]) is np.ndarray
    np.testing.assert_allclose(outputs["scores"], scores(x), rtol=1e-5, atol=1e-6, strict=True)


def test_it_is_a_function_like_any_other(load, tmp_path):
    function = load(small_model())
    assert isinstance(function, gk.Function)
    assert [tuple(spec.shape) for spec in function.input_signature] == [(1, 2, 6), (1, 3)]
    assert_scores(function(X[:1], SHIFT))
    assert_scores(function(shift=SHIFT, **{"in:0": X[:1]}))
    assert_scores(gk.function(lambda x: function(-x, SHIFT))(-X[:1]))
    assert "graph.matmul" in function.get_concrete_function().dump("graph")
    gk.saved_model.save(function, tmp_path / "saved")
    assert_scores(gk.saved_model.load(tmp_path / "saved")(X[:1], SHIFT))
    pickled = pickle.dumps(function)
    (tmp_path / "m.tflite").unlink()
    assert_scores(pickle.loads(pickled)(X[:1], SHIFT))


@pytest.mark.parametrize("batch", [5, "n"])
def test_the_batch_size_can_be_changed(load, batch):
    function = load(small_model()).get_concrete_function(gk.TensorSpec([batch, 2, 6], np.float32))
    assert_scores(function(X, SHIFT), X)


def test_sizes_that_the_model_cannot_take_are_not_blamed_on_the_file(load):
    with pytest.raises(ValueError, match=r"cannot take inputs of these sizes: operator \d"):
        load(small_model()).get_concrete_function(gk.TensorSpec([1, 2, 5], np.float32))


def test_the_signature_names_the_inputs_and_outputs(load):
    m = small_model()
    ends = {"Inputs": [("second", 1), ("first", 0)], "Outputs": [("y", len(m.tensors) - 1)]}
    m.signatures.append(
        {
            side: [("TensorMap", {"Name": name, "TensorIndex": k}) for name, k in named]
            for side, named in ends.items()
        }
    )
    assert_scores({"scores": load(m)(X[:1], second=SHIFT)["y"]})


def test_int8_sums_are_rounded_twice(load):
    """First halves up, after the multiplier's mantissa, and then halves away from zero."""
    m = ModelBuilder()
    x, weights = m.input((256, 1), np.int8, 1, 3), m.constant(np.int8([[1]]), 3 / 16)
    m.operator("FULLY_CONNECTED", [x, weights], m.tensor((256, 1), np.int8, 1, -5))
    values = np.arange(-128, 128).reshape(256, 1)
    first = np.floor((values - 3) * 0.75 + 0.5)
    expected = np.sign(first) * np.floor(abs(first) / 4 + 0.5) - 5
    assert np.any(expected != np.floor((values - 3) * 3 / 16 + 0.5) - 5)
    np.testing.assert_array_equal(*load(m)(values.astype(np.int8)).values(), expected)


def test_a_file_may_bend_the_schema(load):
    straight, bent = built("depthwise-multiplier", np.int8), built("depthwise-multiplier", np.int8)
    for tensor in bent.tensors:
        tensor["Quantization"][1]["QuantizedDimension"] = 3
    del bent.codes[0]["DeprecatedBuiltinCode"]
    bent.operators[0]["BuiltinOptions"][1]["DepthMultiplier"] = 0
    inputs = straight.random_inputs()
    np.testing.assert_array_equal(*load(bent)(*inputs).values(), *load(straight)(*inputs).values())


@pytest.mark.parametrize("kind", ["float16", "int8", "int4"])
def test_compressed_weights_of_a_float_model(load, kind):
    m, whole = ModelBuilder(), RNG.integers(-8, 8, (3, 5), np.int8)
    if kind == "float16":
        half = m.constant((whole / 4).astype(np.float16))
        weights = m.operator("DEQUANTIZE", [half], m.tensor((3, 5), np.float32))
    else:
        nibbles = np.append(whole, np.int8(0)) & 15
        weights = m.constant(whole if kind == "int8" else nibbles[::2] | nibbles[1::2] << 4)
        weights = m.tensor((3, 5), kind, [0.25] * 3, Buffer=m.tensors[weights]["Buffer"])
    m.operator(
        "FULLY_CONNECTED", [m.input((1, 5), np.float32), weights], m.tensor((1, 3), np.float32)
    )
    x = np.float32([[1, 2, 3, 4, 5]])
    np.testing.assert_array_equal(*load(m)(x).values(), x @ whole.T / 4)


def doubling(step="ADD"):
    """Doubles a vector until its first element is at least 100."""
    m, vector = ModelBuilder(), ((2,), np.float32)
    test, body = m.inner_graph(), m.inner_graph()
    first = test.operator(
        "GATHER", [test.input(*vector), test.constant(0)], test.tensor((), np.float32)
    )
    test.operator("LESS", [first, test.constant(np.float32(100))], test.tensor((), bool))
    body.operator(step, [body.input(*vector)] * 2, body.tensor(*vector))
    graphs = {"CondSubgraphIndex": 1, "BodySubgraphIndex": 2}
    m.operator("WHILE", [m.input(*vector)], m.tensor(*vector, Name="y"), "While", **graphs)
    return m


def test_loops_and_branches(load):
    function = load(doubling())
    assert function(np.float32([3, 1]))["y"].tolist() == [192, 64]
    assert function(np.float32([100, 1]))["y"].tolist() == [100, 1]
    m, vector = ModelBuilder(), ((2,), np.float32)
    for name in "NEG", "SQUARE":
        arm = m.inner_graph()
        arm.operator(name, [arm.input(*vector)], arm.tensor(*vector))
    operands, arms = (
        [m.input((1,), bool), m.input(*vector)],
        {"ThenSubgraphIndex": 1, "ElseSubgraphIndex": 2},
    )
    m.operator("IF", operands, m.tensor(*vector, Name="y"), "If", **arms)
    function, x = load(m), np.float32([3, 4])
    assert [function(np.array([c]), x)["y"].tolist() for c in (True, False)] == [[-3, -4], [9, 16]]


def test_faults_inside_a_loop_are_found_when_loading(load):
    with pytest.raises(FormatError, match=r"not supported: RFFT2D$"):
        load(doubling("RFFT2D"))
    with pytest.raises(
        FormatError, match=r"\(WHILE\): operator 0 \(LESS\) of graph 2: it gives bool"
    ):
        load(doubling("LESS"))
    endless = doubling()
    change_options(BodySubgraphIndex=0)(endless)
    with pytest.raises(FormatError, match="call each other without end"):
        load(endless)


def test_one_message_lists_all_that_is_not_supported(load):
    m = ModelBuilder()
    x = m.input((1, 4), np.float32)
    for name in ("RFFT2D", "TANH", "CUSTOM", "RFFT2D"):
        x = m.operator(name, [x], m.tensor((1, 4), np.float32))
    m.codes[2]["CustomCode"] = "MyOp"
    wide = m.operator("QUANTIZE", [x], m.tensor((1, 4), np.int16, 0.1))
    m.operator("SOFTMAX", [wide], m.tensor((1, 4), np.int16, 0.1))
    m.operator("RESHAPE", [m.tensor((2,), "string")], m.tensor((2,), np.float32))
    listed = r"CUSTOM 'MyOp', RESHAPE on string, RFFT2D \(2 times\), SOFTMAX on int16$"
    with pytest.raises(FormatError, match=listed):
        load(m)


def change_tensor(number, **fields):
    return lambda m: m.tensors[number].update(fields)


def change_scales(number, **fields):
    return lambda m: m.tensors[number]["Quantization"][1].update(fields)


def change_options(**fields):
    return lambda m: m.operators[0]["BuiltinOptions"][1].update(fields)


# The tensors of the convolution are its input, its weights, its result and its bias.
DAMAGE = {
    "takes 1728 bytes, but its data has 1512": change_tensor(1, Shape=np.int32([24, 3, 3, 8])),
    "impossible shape": change_tensor(0, Shape=np.int32([2, -9, 11, 8])),
    r"shape \(2,9,11,21\), but": change_tensor(2, Shape=np.int32([2, 9, 12, 21])),
    r"shape \(2,7,9,21\), but": change_options(Padding=VALID),
    "cannot convolve": change_tensor(0, Shape=np.int32([2, 9, 11, 7])),
    "has 3 axes": change_tensor(0, Shape=np.int32([9, 11, 8])),
    "has no buffer": change_tensor(1, Buffer=99),
    "has no data": change_tensor(1, Buffer=0),
    "its bias is float32": change_tensor(3, Type=0),
    "has 2 scales": change_scales(1, Scale=np.float32([1, 2])),
    "invalid scale": change_scales(0, Scale=np.float32([np.nan])),
    "impossible factor": change_scales(2, Scale=np.float32([0])),
    "zero point that int8 cannot hold": change_scales(0, ZeroPoint=np.int64([300])),
    "strides must be": change_options(StrideH=0),
    "tensor number 7, of 4": lambda m: m.operators[0].update(Inputs=np.int32([0, 7])),
    "lacks its input number 1": lambda m: m.operators[0].update(Inputs=np.int32([0])),
    "has no code": lambda m: m.operators[0].update(OpcodeIndex=1),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_file_that_contradicts_itself_is_refused(load, message):
    model = built("conv", np.int8)
    DAMAGE[message](model)
    with pytest.raises(FormatError, match=rf"m\.tflite: .*{message}"):
        load(model)


def test_a_truncated_file_is_refused(load):
    contents = small_model().finish()
    for length in range(0, len(contents) - 16, 5):
        with pytest.raises(FormatError, match=r"truncated or corrupt|not a TFLite model"):
            load(contents[:length])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["depthwise-valid", "strided-slice", "lstm-time-major", "softmax"])
def test_a_corrupt_byte_is_refused_or_gives_another_model(load, name):
    contents, rng, refused = built(name, np.int8).finish(), np.random.default_rng(0), 0
    for position in rng.choice(len(contents), 120):
        damaged = bytearray(contents)
        damaged[position] ^= rng.choice([1, 4, 128, 255])
        refused += 1
        with contextlib.suppress(FormatError):
            load(bytes(damaged))
            refused -= 1
    assert refused > 20


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[2] / "docs/tflite.md").read_text()
    table = manual.partition("## Operators")[2].partition("Weights may")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(OPERATORS)


def test_data_on_the_command_line_sets_the_sizes(tmp_path):
    (tmp_path / "m.tflite").write_bytes(small_model().finish())
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "shift.npy", SHIFT)
    model, x, shift, out = (str(tmp_path / x) for x in ("m.tflite", "x.npy", "shift.npy", "y.npz"))
    done = CliRunner().invoke(main, ["run", model, "--arg", x, "--arg", shift, "-o", out])
    assert done.exit_code == 0, done.output
    assert_scores(dict(np.load(out)), X)


def test_an_argument_that_does_not_fit_is_not_blamed_on_what_started_the_command(tmp_path):
    (model := tmp_path / "m.tflite").write_bytes(built("dense", np.int8).finish())
    done = CliRunner().invoke(main, ["dump", str(model), "--arg", "f32[1,200]", "--stage", "graph"])
    assert done.output.startswith("Error: SignatureError: the argument t0 of m does not match")


def test_a_stateful_model_keeps_the_batch_size_of_its_state(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(built("lstm", np.int8).finish())
    model = gk.lite.load(path, stateful=True)
    piece = model.get_concrete_function(gk.TensorSpec([2, None, 6], np.int8))
    assert [y.shape for y in piece(np.ones((2, 4, 6), np.int8)).values()] == [(2, 4, 10)]
    with pytest.raises(ValueError, match="cannot take inputs of these sizes"):
        model.get_concrete_function(gk.TensorSpec([3, 9, 6], np.int8))


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_an_lstm_whose_weights_do_not_fit_is_refused_when_loading(load, dtype):
    model = built("lstm", dtype)
    model.tensors[0]["Shape"] = np.int32([2, 9, 7])
    with pytest.raises(FormatError, match="UNIDIRECTIONAL_SEQUENCE_LSTM"):
        load(model)


def test_custom_quantisation_is_not_read_as_the_usual_kind(tmp_path):
    m = ModelBuilder()
    m.operator("RELU", [m.input([4], np.int8, 0.5)], m.tensor([4], np.int8, 0.5))
    m.tensors[0]["Quantization"][1]["DetailsType"] = 1
    (tmp_path / "m.tflite").write_bytes(m.finish())
    with pytest.raises(ValueError, match="custom-quantised int8"):
        gk.lite.load(tmp_path / "m.tflite")
