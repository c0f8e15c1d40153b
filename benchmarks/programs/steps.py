"""The networks that are trained, and one step of each in NumPy, with gradients derived by hand.

Weights have Keras's layouts and order. The loss is the mean cross-entropy of integer labels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

RATE = {"sgd": 0.05, "adam": 0.001}
BETAS = 0.9, 0.999
# With a smaller one, Adam's first step would be the sign of the gradient, rounding noise included.
EPSILON = 1e-4


class Task(NamedTuple):
    network: str
    optimizer: str


class Step(NamedTuple):
    """`run()` trains on the batch. `weights()` gives them as they are now."""

    run: Callable
    weights: Callable


def _initial(rng, *shapes):
    """A bias is not zero, so that a peer that left it out would be caught."""
    scales = [np.prod(shape[:-1]) ** -0.5 if shape[1:] else 0.1 for shape in shapes]
    return [
        rng.normal(0, s, shape).astype(np.float32) for s, shape in zip(scales, shapes, strict=True)
    ]


def build(inputs, shapes, rng):
    x, labels = rng.standard_normal(inputs, np.float32), rng.integers(10, size=inputs[0])
    return [x, labels, _initial(rng, *shapes)]


def _classify(features, labels, w, b):
    """The gradients of the loss by `features`, `w` and `b`."""
    logits = features @ w + b
    d = np.exp(logits - logits.max(axis=1, keepdims=True))
    d /= d.sum(axis=1, keepdims=True)
    d[np.arange(len(d)), labels] -= 1
    d /= len(d)
    return d @ w.T, features.T @ d, d.sum(axis=0)


def mlp(x, labels, w, b, *head):
    hidden = np.maximum(x @ w + b, 0)
    d, *of_head = _classify(hidden, labels, *head)
    d *= hidden > 0
    return [x.T @ d, d.sum(axis=0), *of_head]


def _windows(x, size, stride=1):
    """The axes are batch, height, width, the window's two, and channels."""
    return np.moveaxis(sliding_window_view(x, (size, size), (1, 2)), 3, -1)[:, ::stride, ::stride]


def _convolve_and_pool(x, w, b):
    """The result, and a function from its gradient to that of the convolution."""
    active = np.maximum(np.tensordot(_windows(x, len(w)), w, 3) + b, 0)
    pooled = _windows(active, 2, 2).max(axis=(3, 4))

    def back(d):
        whole, left = np.zeros_like(active), d * (pooled > 0)
        for row, column in np.ndindex(2, 2):
            part = np.s_[:, row : 2 * d.shape[1] : 2, column : 2 * d.shape[2] : 2]
            whole[part] = left * (active[part] == pooled)
            left = left - whole[part]
        return whole

    return pooled, back


def convnet(x, labels, w1, b1, w2, b2, *head):
    def of_layer(x, w, d):
        return np.tensordot(_windows(x, len(w)), d, [(0, 1, 2)] * 2), d.sum(axis=(0, 1, 2))

    first, back_first = _convolve_and_pool(x, w1, b1)
    second, back_second = _convolve_and_pool(first, w2, b2)
    d, *of_head = _classify(second.reshape(len(x), -1), labels, *head)
    d2 = back_second(d.reshape(second.shape))
    padded = np.pad(d2, [(0, 0), *[(len(w2) - 1,) * 2] * 2, (0, 0)])
    d1 = back_first(np.tensordot(_windows(padded, len(w2)), w2[::-1, ::-1].swapaxes(2, 3), 3))
    return [*of_layer(x, w1, d1), *of_layer(first, w2, d2), *of_head]


def lstm(x, labels, w, u, b, *head):
    h = c = np.zeros((len(x), len(u)), np.float32)
    tape = []
    for projected in x.swapaxes(0, 1) @ w + b:
        i, f, g, o = np.split(projected + h @ u, 4, axis=1)
        i, f, g, o = *(1 / (1 + np.exp(-z)) for z in (i, f)), np.tanh(g), 1 / (1 + np.exp(-o))
        following = f * c + i * g
        tape.append((h, c, i, f, g, o, squashed := np.tanh(following)))
        h, c = o * squashed, following
    dh, *of_head = _classify(h, labels, *head)
    dc, gates = 0, []
    for _, c, i, f, g, o, squashed in reversed(tape):
        dc = dc + dh * o * (1 - squashed**2)
        parts = dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g**2)
        gates.insert(0, np.concatenate([*parts, dh * squashed * o * (1 - o)], axis=1))
        dh, dc = gates[0] @ u.T, dc * f
    d = np.concatenate(gates)
    inputs, states = np.concatenate(x.swapaxes(0, 1)), np.concatenate([h for h, *_ in tape])
    return [inputs.T @ d, states.T @ d, d.sum(axis=0), *of_head]


def update(optimizer, number, weight, gradient, first, second):
    """The next weight and moments, as Keras has them. `number` counts steps from 1."""
    if optimizer == "sgd":
        return weight - RATE["sgd"] * gradient, first, second
    first = first + (gradient - first) * (1 - BETAS[0])
    second = second + (gradient * gradient - second) * (1 - BETAS[1])
    rate = RATE["adam"] * (1 - BETAS[1] ** number) ** 0.5 / (1 - BETAS[0] ** number)
    return weight - rate * first / (second**0.5 + EPSILON), first, second


def prepare(task, x, labels, weights):
    state, number = [(w, 0, 0) for w in weights], 0

    def run():
        nonlocal state, number
        gradients = globals()[task.network](x, labels, *(w for w, *_ in state))
        number += 1
        pairs = zip(state, gradients, strict=True)
        state = [update(task.optimizer, number, w, g, *moments) for (w, *moments), g in pairs]

    return Step(run, lambda: [w for w, *_ in state])
