"""Programs on whole arrays. A framework runs them with `np` bound to its own functions."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf

GAIN = 1.5
OFFSET = np.arange(4.0)


def start_up(x):
    """Unlike any workload, so that compiling it pays only for what every program needs."""
    return x - 1


def add(x, y):
    return x + y


def read_two_globals(x):
    return x * GAIN + OFFSET


def relu(x):
    return np.maximum(x, 0)


def linear(x, weight, bias):
    return x @ weight + bias


def dense(x, weight, bias):
    return np.tanh(linear(x, weight, bias))


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def gelu_erf(x):
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def softmax(x):
    weights = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def layer_norm(x, weight, bias, epsilon=1e-5):
    centred = x - np.mean(x, axis=-1, keepdims=True)
    variance = np.mean(centred * centred, axis=-1, keepdims=True)
    return centred / np.sqrt(variance + epsilon) * weight + bias


def arc_distance(lat1, lon1, lat2, lon2):
    h = np.sin((lat2 - lat1) / 2) ** 2
    h = h + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


def nearest(points, centres):
    return np.argmin(np.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1), axis=1)


def standardise_columns(x):
    centred = x - np.mean(x, axis=0)
    return centred / np.sqrt(np.mean(centred * centred, axis=0))


def max_over_time(x):
    return np.max(x, axis=1)


def symmetrise(x):
    return 0.5 * (x + np.transpose(x, (1, 0)))


def channels_last(images):
    return np.ascontiguousarray(np.transpose(images, (0, 2, 3, 1)))


def triad(x, y):
    return x + 3 * y


def embedding_bags(table, ids):
    return np.sum(np.take(table, ids, axis=0), axis=1)


def rms_norm(x, weight):
    wide = np.astype(x, np.float32)
    scale = 1 / np.sqrt(np.mean(wide * wide, axis=-1, keepdims=True) + 1e-5)
    return np.astype(wide * scale * np.astype(weight, np.float32), x.dtype)


def column_means(x):
    return np.astype(np.mean(np.astype(x, np.float32), axis=0), x.dtype)


def product(a, b):
    return a @ b


def product_left_transposed(a, b):
    return np.swapaxes(a, 0, 1) @ b


def product_right_transposed(a, b):
    return a @ np.swapaxes(b, 0, 1)


def batched_product(a, b):
    return a @ b


def half_product(a, b):
    return a @ b


def widened_product(a, b):
    return np.astype(product(np.astype(a, np.float32), np.astype(b, np.float32)), a.dtype)


def attention(q, k, v, mask=None):
    scores = q @ np.swapaxes(k, -1, -2) / math.sqrt(q.shape[-1])
    return softmax(scores if mask is None else np.where(mask, scores, -math.inf)) @ v


def causal_attention(q, k, v):
    positions = np.arange(q.shape[-2])
    return attention(q, k, v, positions <= positions[:, None])


def two_towers(x, left, right):
    """Two independent branches, of layers that are each too small to split between threads."""
    y = x
    for first, second in zip(left, right, strict=True):
        x, y = np.tanh(x @ first), np.tanh(y @ second)
    return x + y


def padded(images, size, fill=0):
    margin = (size // 2,) * 2
    return np.pad(images, ((0, 0), margin, margin, (0, 0)), constant_values=fill)


def _windows(images, size, stride, fill=0):
    """The axes are batch, height, width, the window's two, and channels."""
    windows = sliding_window_view(padded(images, size, fill), (size, size), (1, 2))
    return np.moveaxis(windows[:, ::stride, ::stride], 3, -1)


def convolve(images, layer, stride):
    """Channels are last. Half a window of zeros is added on each side."""
    filters = layer["filters"]
    return np.tensordot(_windows(images, len(filters), stride), filters, 3) + layer["bias"]


def max_pool(images):
    return _windows(images, 3, 2, -np.inf).max(axis=(3, 4))


def convolution(images, layer):
    return relu(convolve(images, layer, 1))


def strided_convolution(images, layer):
    return relu(convolve(images, layer, 2))


def depthwise_convolution(images, layer):
    (_, height, width, _), total = images.shape, layer["bias"]
    source = padded(images, 3)
    for i in range(3):
        for j in range(3):
            total = total + source[:, i : i + height, j : j + width] * layer["filters"][i, j, 0]
    return relu(total)
