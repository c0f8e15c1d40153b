"""Trains a two-layer network and a convolutional one on scikit-learn's 8 x 8 digits.

pip install '.[examples]'
python examples/digits.py
"""

from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import graphkiln as gk
from graphkiln import layers


class Trained(NamedTuple):
    """The model gives ten logits for each row of 64 pixels. The images were held out."""

    model: layers.Sequential
    images: np.ndarray
    labels: np.ndarray
    accuracy: float


def load():
    """Training images, test images, and the labels of each. Pixels are float32, from 0 to 1."""
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32)
    return train_test_split(images, labels, test_size=0.25, random_state=0, stratify=labels)


def dense():
    return layers.Sequential(
        [layers.Input([64]), layers.Dense(128, "relu"), layers.Dropout(0.2), layers.Dense(10)]
    )


def convolutional():
    return layers.Sequential(
        [
            layers.Input([64]),
            layers.Reshape([8, 8, 1]),
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(10),
        ]
    )


def train(network=dense, epochs=40, seed=0):
    gk.random.set_seed(seed)
    images, test_images, labels, test_labels = load()
    batches = gk.data.Dataset.from_tensor_slices((images, labels))
    batches = batches.shuffle(len(images), seed=seed).batch(32, drop_remainder=True)
    steps = len(images) // 32

    model = network()
    optimizer = gk.optimizers.AdamW(gk.optimizers.schedules.CosineDecay(0.01, epochs * steps))
    cross_entropy = gk.losses.SparseCategoricalCrossentropy(from_logits=True)

    @gk.function
    def epoch():
        total = gk.constant(0.0)
        for x, y in batches:
            with gk.GradientTape() as tape:
                loss = cross_entropy(y, model(x, training=True))
            weights = model.trainable_variables
            optimizer.apply(tape.gradient(loss, weights), weights)
            total += loss
        return total / steps

    for _ in (progress := trange(epochs, desc=network.__name__, unit="epoch")):
        progress.set_postfix(loss=float(epoch()), refresh=False)
    predicted = np.argmax(model(test_images).numpy(), axis=1)
    return Trained(model, test_images, test_labels, float(np.mean(predicted == test_labels)))


if __name__ == "__main__":
    for network in (dense, convolutional):
        print(f"{network.__name__}: {train(network).accuracy:.1%} of the held-out digits")
