"""`gk.lite.quantize`, against the float functions that it is given."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from support import boards

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 24)).astype(np.float32)


def weights(*shape):
    return (RNG.normal(size=shape) / np.prod(shape[:-1]) ** 0.5).astype(np.float32)


W1, B1, W2 = weights(24, 96), weights(96) / 3, weights(96, 20)


def network(x):
    return np.maximum(x @ W1 + B1, 0) @ W2


def concrete(function, *shape, dtype=np.float32):
    return gk.function(function).get_concrete_function(gk.TensorSpec(shape, dtype))


def error(ours, exact):
    return np.linalg.norm(np.asarray(ours) - exact) / np.linalg.norm(exact)


@pytest.fixture(scope="module")
def quantized():
    return gk.lite.quantize(concrete(network, None, 24), X)


def test_the_report_gives_the_error_that_the_function_has(quantized):
    result, (first, last) = quantized(X), quantized.report.layers
    assert (type(result), result.dtype) == (np.ndarray, np.float32)
    assert 0.002 < error(result, network(X)) < 0.03
    assert last.error == pytest.approx(error(result, network(X)), rel=1e-3)
    assert last.largest_error == pytest.approx(abs(result - network(X)).max(), rel=1e-3)
    assert first.scale == pytest.approx(np.maximum(X @ W1 + B1, 0).max() / 255, rel=1e-5)
    assert (first.weights, first.zero_point, last.scale) == ((24, 96), -128, None)
    assert first.location.startswith("test_quantize.py:")
    assert all(x in str(quantized.report) for x in ("dense_0", "dense_1", f"{last.error:.2%}"))


def test_it_is_composed_saved_and_pickled_like_any_function(quantized, tmp_path):
    expected = quantized(X[:7])
    np.testing.assert_array_equal(gk.function(lambda x: -quantized(x=x))(X[:7]), -expected)
    gk.saved_model.save(quantized, tmp_path / "model")
    np.testing.assert_array_equal(gk.saved_model.load(tmp_path / "model")(X[:7]), expected)
    copy = pickle.loads(pickle.dumps(quantized))
    np.testing.assert_array_equal(copy(X[:7]), expected)
    assert copy.report == quantized.report


@pytest.mark.slow
@boards.on_board("cortex-m4")
def test_it_is_exported_with_int8_weights(quantized, tmp_path):
    needs = gk.export(quantized, tmp_path / "f.o", target="cortex-m4", name="f").needs
    assert W1.size + W2.size <= needs.data_bytes < (W1.nbytes + W2.nbytes) / 3
    call = boards.Call("f", [5, X[:5], np.zeros((5, 20), np.float32), boards.Workspace(4096)])
    (result,) = boards.run("cortex-m4", [tmp_path / "f.o"], [call])
    np.testing.assert_array_equal(result.arrays[1], quantized(X[:5]))


@pytest.mark.slow
def test_samples_come_in_many_forms():
    function = concrete(network, 1, 24)
    forms = [X[:9], X[:9, None], list(X[:9]), [{"x": X[:9].astype(float)}]]
    forms.append(lambda: ([x[None]] for x in X[:9]))
    reports = [gk.lite.quantize(function, form).report for form in forms]
    assert all(report == reports[0] for report in reports)


def test_matrices_on_the_left_vectors_and_float64():
    first, second, bias = (x.astype(float) for x in (W1.T, W2, B1))

    def model(x, shift):
        return {"y": np.tanh(first @ x + bias) @ second + shift}

    specs = gk.TensorSpec([24], np.float64), gk.TensorSpec([20], np.float64)
    samples = [(x, np.ones(20)) for x in X]
    quantized = gk.lite.quantize(gk.function(model).get_concrete_function(*specs), samples)
    assert [x.name for x in quantized.report.outputs] == ["y"]
    assert len(quantized.report.layers) == 2
    x, shift = X[3].astype(float), np.zeros(20)
    assert error(quantized(x, shift)["y"], model(x, shift)["y"]) < 0.04


@pytest.mark.slow
def test_a_residual_network_with_batch_norm_keeps_its_activations_in_bytes():
    filters = [gk.Variable(weights(3, 3, n, 16)) for n in (3, 16)]
    per_channel, last = gk.Variable(weights(3, 3, 16, 1)), weights(16, 5)
    mean, variance, gain = weights(16) / 4, 1 + weights(16) ** 2, weights(16)

    def model(x):
        x = gk.nn.conv2d(x, filters[0], 1, "SAME")
        x = gk.nn.relu6(gk.nn.batch_normalization(x, mean, variance, None, gain, 1e-3))
        y = gk.nn.relu(gk.nn.depthwise_conv2d(x, per_channel, [1, 1, 1, 1], "SAME"))
        x = gk.nn.relu(x + gk.nn.conv2d(y, filters[1], 1, "SAME"))
        x = gk.nn.avg_pool2d(gk.nn.max_pool2d(x, 2, 2, "VALID"), 2, 2, "VALID")
        return gk.reduce_mean(x, [1, 2]) @ last

    images = RNG.normal(size=(20, 1, 16, 16, 3)).astype(np.float32)
    quantized = gk.lite.quantize(concrete(model, 1, 16, 16, 3), images)
    assert [x.name for x in quantized.report.layers] == ["conv_0", "conv_1", "conv_2", "dense_3"]
    assert max(x.error for x in quantized.report.layers) < 0.06
    assert error(quantized(images[0]), model(images[0]).numpy()) < 0.03
    kernels = quantized.get_concrete_function().dump("kernel")
    assert "buffer<4096, i8>" in kernels
    assert not any(
        f"buffer<{n}, {wide}>" in kernels for n in (4096, 1024) for wide in ("i32", "f32")
    )


def test_a_convolution_written_with_einsum():
    filter_, images = weights(3, 3, 2, 8), RNG.normal(size=(30, 6, 6, 2)).astype(np.float32)

    def model(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
        return np.einsum("nhwcij,ijco->nhwo", windows, filter_)

    quantized = gk.lite.quantize(concrete(model, None, 6, 6, 2), images)
    assert 0.002 < error(quantized(images), model(images)) < 0.03


def test_a_channel_that_is_only_a_bias_survives():
    dead, bias = W1 * (np.arange(96) > 2) + np.float32(1e-12), B1 + 1
    quantized = gk.lite.quantize(concrete(lambda x: x @ dead + bias, None, 24), X)
    np.testing.assert_allclose(quantized(X)[:, :3], np.tile(bias[:3], (200, 1)), rtol=1e-5)


def test_what_stays_in_float_is_reported():
    report = gk.lite.quantize(concrete(lambda x: (x @ W1).T @ x, 8, 24), X).report
    assert len(report.layers) == len(report.left_in_float) == 1


@pytest.mark.parametrize(
    ("samples", "kind", "message"),
    [
        ([], ValueError, "at least one sample"),
        (X[:, :5], ValueError, r"shape \(200, 5\), which does not fit"),
        ([(X, X)], ValueError, "has 2 arrays"),
        (X * np.inf, ValueError, "NaN or infinity"),
        (X.astype(complex), TypeError, "complex128"),
        (3, TypeError, "samples must be"),
    ],
)
def test_bad_samples_are_refused(samples, kind, message):
    with pytest.raises(kind, match=message):
        gk.lite.quantize(concrete(network, None, 24), samples)


def test_functions_that_cannot_be_quantised_are_refused():
    calls = gk.Variable(0, name="calls")

    def counting(x):
        calls.assign_add(1)
        return network(x)

    with pytest.raises(ValueError, match="changes the variable 'calls"):
        gk.lite.quantize(concrete(counting, None, 24), X)
    with pytest.raises(ValueError, match="nothing to quantise"):
        gk.lite.quantize(concrete(lambda x: x.T @ x, None, 24), X)
    with pytest.raises(TypeError, match="needs one graph"):
        gk.lite.quantize(network, X)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dense", "convolutional"])
def test_the_digits_lose_under_a_point_with_a_quarter_of_the_weights(name):
    pytest.importorskip("sklearn")
    digits = runpy.run_path(Path(__file__).parents[2] / "examples/digits.py")
    model, images, labels, accuracy = digits["train"](digits[name], epochs=15)
    quantized = gk.lite.quantize(concrete(model, None, 64), digits["load"]()[0][:200])
    assert accuracy > 0.95
    assert np.mean(np.argmax(quantized(images), 1) == labels) > accuracy - 0.01
    assert quantized.report.float_bytes >= sum(x.numpy().nbytes for x in model.trainable_variables)
    assert quantized.report.float_bytes > 3.5 * quantized.report.quantized_bytes
