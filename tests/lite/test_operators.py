"""Each operator against TensorFlow Lite Micro: int8 bit for bit, and floats to rounding."""

import math
import pickle

import numpy as np
import pytest

import graphkiln as gk

pytest.importorskip("tflite")

from support.lite_cases import RECIPES, built
from support.lite_models import ModelBuilder, needs_oracle, oracle

pytestmark = [pytest.mark.slow, needs_oracle]


@pytest.mark.parametrize(
    ("dtype", "name"), [(dtype, name) for dtype in RECIPES for name in RECIPES[dtype]]
)
def test_an_operator_agrees_with_the_oracle(dtype, name, tmp_path):
    model = built(name, dtype)
    if (name, dtype) == ("relu6", np.int8):
        # The oracle does not read the output's scale, so it is right only if that is the input's.
        model.tensors[1]["Quantization"] = model.tensors[0]["Quantization"]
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


@pytest.mark.parametrize(
    ("name", "curve"),
    [("EXP", math.exp), ("GELU", lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2)],
)
def test_a_curve_that_the_oracle_lacks_gives_the_nearest_step(name, curve, tmp_path):
    m, steps = ModelBuilder(), np.arange(-128, 128, dtype=np.int8)
    m.operator(name, [m.input([256], np.int8, 1 / 64, 9)], m.tensor([256], np.int8, 1 / 64, -99))
    (tmp_path / "model.tflite").write_bytes(m.finish())
    expected = np.clip([round(64 * curve((x - 9) / 64)) - 99 for x in steps.tolist()], -128, 127)
    np.testing.assert_array_equal(
        *gk.lite.load(tmp_path / "model.tflite")(steps).values(), expected
    )


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_stateful_lstm_follows_one_interpreter_from_call_to_call(dtype, tmp_path):
    from tflite_micro.python.tflite_micro import runtime

    model = built("lstm", dtype)
    (tmp_path / "model.tflite").write_bytes(contents := model.finish())
    peer = runtime.Interpreter.from_bytes(contents, arena_size=2**20)
    function = gk.lite.load(tmp_path / "model.tflite", stateful=True)

    def check(*functions):
        (x,) = model.random_inputs()
        peer.set_input(x, 0)
        peer.invoke()
        for each in functions:
            np.testing.assert_allclose(*each(x).values(), peer.get_output(0), 0, 1e-5, strict=True)

    check(function)
    check(function)
    gk.saved_model.save(function, tmp_path / "saved")
    copies = pickle.loads(pickle.dumps(function)), gk.saved_model.load(tmp_path / "saved")
    check(function, *copies)
    check(gk.function(lambda x: function(x)), *copies)
    function.reset_all_variables()
    peer.reset()
    check(function)
