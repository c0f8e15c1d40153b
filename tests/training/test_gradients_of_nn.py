"""The gradients of `gk.nn` and its kin, on an eager tape and compiled, by central differences."""

import functools

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import nn
from support.compare import assert_same

X = np.random.default_rng(1).normal(size=(3, 4))
FUNCTIONS = {
    "activations": lambda x: nn.relu6(4 * x) + nn.selu(x) + nn.silu(x) + nn.softsign(x),
    "entropy": lambda x: nn.softmax_cross_entropy_with_logits(x * x, x),
    "sparse_entropy": lambda x: nn.sparse_softmax_cross_entropy_with_logits([3, 0, 0], x),
    "sigmoid_entropy": lambda x: nn.sigmoid_cross_entropy_with_logits(x[::-1], x - X[0, 0]),
    "normalisation": lambda x: nn.layer_normalization(x, x[0], x[1]) + nn.l2_normalize(x, 0),
    "embedding": lambda x: nn.embedding_lookup(x, [2, 0, 2], max_norm=1.3),
    "attention": lambda x: nn.scaled_dot_product_attention(x, x[::-1], x, is_causal=True),
    "lstm": lambda x: nn.lstm(x[:2, :, None], x[:1], x[1:2], x[2], mask=X[:2] < 0.5)[0],
    "cell": lambda x: nn.lstm_cell(x[:, :1], (x[:, 1:2], x[:, 2:3]), x[:1], x[1:2])[0],
    "top_k": lambda x: nn.top_k(x, 2).values + gk.sort(x)[:, :2],
    "clipping": lambda x: gk.clip_by_global_norm([x, x[0]], 1)[0][0] + gk.clip_by_norm(x, 1.5, 1),
    "scatter": lambda x: gk.tensor_scatter_nd_update(x, [[1]], x[:1] ** 2),
    "segments": lambda x: gk.math.unsorted_segment_sum(x, [1, -1, 1], 2),
    "scan": lambda x: gk.scan(lambda total, row: total * row, gk.map_fn(gk.tanh, x)),
    "samples": lambda x: gk.random.stateless_normal([4], [1, 2], x[0], x[1], gk.float64),
}


def total(name, x):
    return gk.reduce_sum(gk.sin(FUNCTIONS[name](x)))


def gradients(x):
    with gk.GradientTape(persistent=True) as tape:
        tape.watch(x)
        totals = {name: total(name, x) for name in FUNCTIONS}
    return {name: tape.gradient(each, x) for name, each in totals.items()}


@functools.cache
def results(is_compiled):
    return (gk.function(gradients) if is_compiled else gradients)(gk.constant(X))


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradient(name, is_compiled):
    steps = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    changes = [total(name, gk.constant(X + h)) - total(name, gk.constant(X - h)) for h in steps]
    expected = np.reshape([float(change) / 2e-6 for change in changes], X.shape)
    assert_same(results(is_compiled)[name].numpy(), expected, atol=1e-6, signed_zero=False)
