"""Files that TensorFlow's own converter writes from Keras models."""

import numpy as np
import pytest

import graphkiln as gk

pytest.importorskip("tflite")

from support.lite_models import needs_oracle, oracle, with_every_layer_as_an_output

pytestmark = [pytest.mark.full, needs_oracle]

IMAGES = np.random.default_rng(0).normal(size=(12, 1, 16, 16, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="module")
def model(tf):
    tf.keras.utils.set_random_seed(0)
    layers, image = tf.keras.layers, tf.keras.Input((16, 16, 3), name="image")
    x = layers.Conv2D(8, 3, 2, activation="hard_swish")(layers.ZeroPadding2D(1)(image))
    y = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, activation="relu6")(x)
    y = layers.Conv2D(8, 3, padding="same", dilation_rate=2)(layers.BatchNormalization()(y))
    gate = layers.Dense(8, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    x = layers.Concatenate()([x + y * gate, layers.Activation("tanh")(x)])
    x = layers.AveragePooling2D(2)(layers.MaxPooling2D(2)(layers.Cropping2D(((0, 1), (1, 0)))(x)))
    return tf.keras.Model(image, layers.Dense(7, "softmax")(layers.Flatten()(x)))


def converted(tf, model, path, batch=None, **settings):
    image = tf.keras.Input((16, 16, 3), batch, name="image")
    converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.Model(image, model(image)))
    vars(converter).update(settings)
    path.write_bytes(converter.convert())
    return path


def test_a_float_model_gives_what_keras_does_at_any_batch_size(tf, model, tmp_path):
    function = gk.lite.load(converted(tf, model, tmp_path / "m.tflite"))
    expected = model(IMAGES[:, 0]).numpy()
    np.testing.assert_allclose(function(image=IMAGES[0])["output_0"], expected[:1], atol=1e-6)
    for batch in 12, None:
        batched = function.get_concrete_function(gk.TensorSpec([batch, 16, 16, 3], np.float32))
        np.testing.assert_allclose(batched(IMAGES[:, 0])["output_0"], expected, atol=1e-6)
        assert "graph.bind" not in batched.dump("optimized")


def test_every_layer_of_an_int8_model_equals_the_oracles(tf, model, tmp_path):
    path = converted(
        tf,
        model,
        tmp_path / "m.tflite",
        batch=1,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([x] for x in IMAGES),
    )
    path.write_bytes(contents := with_every_layer_as_an_output(path.read_bytes()))
    function = gk.lite.load(path)
    for x in IMAGES[:4]:
        for (name, ours), expected in zip(function(x).items(), oracle(contents, [x]), strict=True):
            np.testing.assert_array_equal(ours, expected, name, strict=True)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_a_recurrent_layer_that_became_a_loop(tf, name, tmp_path):
    steps, x = tf.keras.Input((16, 3), 1), IMAGES[0, :, 0]
    model = tf.keras.Model(steps, getattr(tf.keras.layers, name)(5, return_sequences=True)(steps))
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    function = gk.lite.load(tmp_path / "m.tflite")
    np.testing.assert_allclose(function(x)["output_0"], model(x).numpy(), atol=1e-6)
    gk.export(function, tmp_path / "m.o", target="cortex-m4")
