"""Export a small Keras 3 model to ONNX, with sample inputs and what Keras gives for them.

`python tools/export_keras_onnx.py tests/onnx_import/data` remakes the tests' fixture. It needs
tensorflow, keras and tf2onnx.
"""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers


def build():
    image = keras.Input((12, 12, 3), name="image")
    x = layers.Conv2D(4, 3, padding="same")(image)
    x = layers.ReLU()(layers.BatchNormalization()(x))
    x = layers.SeparableConv2D(6, 3, strides=2, activation="elu")(layers.MaxPooling2D()(x))
    x = layers.Conv2DTranspose(4, 3, strides=2, padding="same", activation="swish")(x)
    x = layers.GlobalAveragePooling2D()(layers.UpSampling2D(interpolation="bilinear")(x))

    tokens = keras.Input((None,), dtype="int32", name="tokens")
    y = layers.Embedding(20, 8)(tokens)
    y = layers.LayerNormalization()(y + layers.MultiHeadAttention(2, 4)(y, y))
    y = layers.GRU(5)(layers.Bidirectional(layers.LSTM(3, return_sequences=True))(y))

    classes = layers.Dense(4, activation="softmax")(layers.Concatenate()([x, y]))
    return keras.Model([image, tokens], classes)


def main(folder):
    rng = np.random.default_rng(0)
    model = build()
    # New layers have biases of zero and variances of one, which would hide mistakes.
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name else -0.7
        weight.assign(rng.uniform(low, low + 1.4, weight.shape).astype(np.float32))
    samples = {}
    for number, (batch, length) in enumerate([(1, 4), (3, 9)]):
        image = rng.standard_normal((batch, 12, 12, 3), np.float32)
        tokens = rng.integers(0, 20, (batch, length), np.int32)
        expected = np.asarray(model([image, tokens]))
        samples |= {f"image{number}": image, f"tokens{number}": tokens, f"out{number}": expected}
    model.export(str(folder / "keras.onnx"), format="onnx", verbose=False)
    np.savez_compressed(folder / "keras.npz", **samples)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
