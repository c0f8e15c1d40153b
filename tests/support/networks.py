"""The formulas of neural networks, in plain NumPy."""

import numpy as np


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def lstm(x, kernel, recurrent_kernel, bias, h=None, c=None, mask=None):
    if h is None:
        h = c = np.zeros((len(x), len(recurrent_kernel)))
    outputs = []
    for t in range(x.shape[1]):
        i, f, g, o = np.split(x[:, t] @ kernel + h @ recurrent_kernel + bias, 4, axis=1)
        new_c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        counts = True if mask is None else mask[:, t, None]
        h, c = np.where(counts, sigmoid(o) * np.tanh(new_c), h), np.where(counts, new_c, c)
        outputs.append(h)
    return np.stack(outputs, 1), h, c
