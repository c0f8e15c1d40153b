"""`gk.nn` without convolution, and the other ops of training code, against float64 formulas."""

import functools
import importlib

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.networks import lstm, sigmoid, softmax

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, 3, 4)) * 3
SEQUENCE, K, U, B = (rng.normal(size=shape) for shape in ((2, 5, 3), (3, 8), (2, 8), (8,)))
IDS, TIES = np.array([3, 0, 1]), np.array([[1.0, 3, 3, 2], [5, 5, 5, 7]])
MASK = np.array([[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]], bool)
NORMS = np.linalg.norm(X, axis=1, keepdims=True)
BOTH = np.hypot(np.linalg.norm(X), np.linalg.norm(Y))
STANDARD = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-3)
nn = gk.nn

# The op, a function of X and Y, and its result.
ROWS = [
    ("relu6", lambda x, y: nn.relu6(2 * x), np.clip(2 * X, 0, 6)),
    ("elu", lambda x, y: nn.elu(x), np.where(X > 0, X, np.exp(X) - 1)),
    (
        "selu",
        lambda x, y: nn.selu(x),
        1.05070098735548 * np.where(X > 0, X, 1.67326324235438 * (np.exp(X) - 1)),
    ),
    ("silu", lambda x, y: nn.silu(x), X * sigmoid(X)),
    ("swish", lambda x, y: nn.swish(x, 2), X * sigmoid(2 * X)),
    ("softsign", lambda x, y: nn.softsign(x), X / (1 + abs(X))),
    ("bias_add", lambda x, y: nn.bias_add(x, y[0]), X + Y[0]),
    ("bias_add", lambda x, y: nn.bias_add(x[None], y[:, 0], "NCW"), (X + Y[:, :1])[None]),
    ("dropout", lambda x, y: nn.dropout(x, 0), X),
    ("l2_loss", lambda x, y: nn.l2_loss(x), (X * X).sum() / 2),
    (
        "softmax_cross_entropy_with_logits",
        lambda x, y: nn.softmax_cross_entropy_with_logits(nn.softmax(y, 0), x + 1000, axis=0),
        -(softmax(Y.T) * np.log(softmax(X.T))).sum(1),
    ),
    (
        "sparse_softmax_cross_entropy_with_logits",
        lambda x, y: nn.sparse_softmax_cross_entropy_with_logits(labels=IDS, logits=x + 1000),
        -np.log(softmax(X)[range(3), IDS]),
    ),
    (
        "sigmoid_cross_entropy_with_logits",
        lambda x, y: nn.sigmoid_cross_entropy_with_logits(nn.sigmoid(y), 400 * x),
        sigmoid(Y) * np.logaddexp(0, -400 * X) + sigmoid(-Y) * np.logaddexp(0, 400 * X),
    ),
    ("moments", lambda x, y: nn.moments(x, [0]), (X.mean(0), X.var(0))),
    (
        "batch_normalization",
        lambda x, y: nn.batch_normalization(x, y[0], y[1] ** 2, y[2], 2, 0.1),
        2 * (X - Y[0]) / np.sqrt(Y[1] ** 2 + 0.1) + Y[2],
    ),
    ("layer_normalization", lambda x, y: nn.layer_normalization(x, y[0], 1), STANDARD * Y[0] + 1),
    ("embedding_lookup", lambda x, y: nn.embedding_lookup(x, [[2], [0]]), X[[[2], [0]]]),
    ("embedding_lookup", lambda x, y: nn.embedding_lookup(x, [1], 0.5), X[1:2] / NORMS[1] / 2),
    ("lstm", lambda x, y: nn.lstm(SEQUENCE, K, U, B), lstm(SEQUENCE, K, U, B)),
    (
        "lstm",
        lambda x, y: nn.lstm(
            SEQUENCE, K, U, None, [x[:2, :2], y[:2, :2]], mask=MASK, go_backwards=True
        ),
        lstm(SEQUENCE[:, ::-1], K, U, 0, X[:2, :2], Y[:2, :2], MASK[:, ::-1]),
    ),
    (
        "lstm_cell",
        lambda x, y: nn.lstm_cell(SEQUENCE[:, 0], (x[:2, :2], y[:2, :2]), K, U, B),
        lstm(SEQUENCE[:, :1], K, U, B, X[:2, :2], Y[:2, :2])[1:],
    ),
    (
        "scaled_dot_product_attention",
        lambda x, y: nn.scaled_dot_product_attention(x, y, x, is_causal=True),
        softmax(np.where(np.tri(3), X @ Y.T / 2, -np.inf)) @ X,
    ),
    (
        "scaled_dot_product_attention",
        lambda x, y: nn.scaled_dot_product_attention(x, y, x, IDS[:, None] > 0, scale=0.1),
        softmax(X @ Y.T / 10) @ X * (IDS[:, None] > 0),
    ),
    ("l2_normalize", lambda x, y: gk.math.l2_normalize(x, 1), X / NORMS),
    ("clip_by_norm", lambda x, y: gk.clip_by_norm(x, 4, [1]), X * np.minimum(1, 4 / NORMS)),
    ("clip_by_norm", lambda x, y: gk.clip_by_norm(0 * x, 4), 0 * X),
    ("global_norm", lambda x, y: gk.linalg.global_norm([x, None, y]), BOTH),
    (
        "clip_by_global_norm",
        lambda x, y: gk.clip_by_global_norm([x, y], 2),
        ([2 * X / BOTH, 2 * Y / BOTH], BOTH),
    ),
    ("sort", lambda x, y: gk.sort(x, 0, "DESCENDING"), -np.sort(-X, 0)),
    ("argsort", lambda x, y: gk.argsort(x), np.argsort(X).astype(np.int32)),
    (
        "top_k",
        lambda x, y: tuple(nn.top_k(TIES, 2)),
        (np.array([[3.0, 3], [7, 5]]), np.int32([[1, 2], [3, 0]])),
    ),
    ("top_k", lambda x, y: gk.math.top_k(x).values, X.max(1, keepdims=True)),
    ("in_top_k", lambda x, y: nn.in_top_k([3, 1], TIES, 2), np.array([False, True])),
    ("slice", lambda x, y: gk.slice(x, [1, 2], [-1, 1]), X[1:, 2:3]),
    ("ensure_shape", lambda x, y: gk.ensure_shape(x, [None, 4]), X),
    ("sequence_mask", lambda x, y: gk.sequence_mask(IDS), np.arange(3) < IDS[:, None]),
    ("band_part", lambda x, y: gk.linalg.band_part(x, -1, 1), np.tril(X, 1)),
    (
        "unsorted_segment_sum",
        lambda x, y: gk.math.unsorted_segment_sum(x, [1, -1, 1], 2),
        np.stack([0 * X[0], X[0] + X[2]]),
    ),
    (
        "map_fn",
        lambda x, y: gk.map_fn(lambda row: {"dot": row[0] @ row[1], "x": row[0]}, (x, y)),
        {"dot": (X * Y).sum(1), "x": X},
    ),
    ("map_fn", lambda x, y: gk.map_fn(lambda row: row[:2], x[:0]), X[:0, :2]),
    ("scan", lambda x, y: gk.scan(lambda a, row: a * row, x), X.cumprod(0)),
    (
        "scan",
        lambda x, y: gk.scan(lambda a, row: a + row, x, y[0], reverse=True),
        Y[0] + X[::-1].cumsum(0)[::-1],
    ),
]


def run_rows(x, y):
    return [function(x, y) for _, function, _ in ROWS]


@functools.cache
def results(is_compiled):
    return (gk.function(run_rows) if is_compiled else run_rows)(gk.constant(X), gk.constant(Y))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("number", range(len(ROWS)), ids=lambda number: ROWS[number][0])
def test_op_agrees_with_its_formula(number, is_compiled):
    expected = gk.nest.map_structure(gk.constant, ROWS[number][2])
    assert_same(results(is_compiled)[number], expected, rtol=1e-11, atol=1e-11, signed_zero=False)


def test_every_public_op_has_a_row():
    files = ("activations", "entropies", "normalization", "sequences")
    modules = (*(f"nn.{name}" for name in files), "norms", "ordering", "parts")
    lists = (importlib.import_module(f"graphkiln.frontend.tensor.{x}").__all__ for x in modules)
    missing = set().union(*lists) - {name for name, *_ in ROWS}
    # These are in test_tensor_ops.py.
    elsewhere = "gelu leaky_relu log_softmax relu sigmoid softmax softplus tanh"
    assert " ".join(sorted(missing)) == elsewhere


def test_an_lstm_of_any_length_is_one_loop_around_one_product():
    compiled = gk.function(lambda x: nn.lstm(x, K, U, B))
    concrete = compiled.get_concrete_function(gk.TensorSpec([None, None, 3], gk.float64))
    before, loop = concrete.dump("optimized").split("graph.while")
    assert (before.count("graph.matmul"), loop.count("graph.matmul")) == (1, 1)
    assert_same(concrete(SEQUENCE)[0].numpy(), lstm(SEQUENCE, K, U, B)[0], atol=1e-12)
    assert_same(concrete(SEQUENCE[:, :0])[1].numpy(), np.zeros((2, 2)))


def test_map_fn_may_branch_and_update_variables():
    count = gk.Variable(0)

    def magnitude(x):
        if x < 0:
            count.assign_add(1)
            return -x
        return x

    assert_same(gk.function(lambda x: gk.map_fn(magnitude, x))(X[0]).numpy(), abs(X[0]))
    assert count.numpy() == (X[0] < 0).sum()


@pytest.mark.parametrize("run", [lambda f: f, gk.function])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda ids: nn.sparse_softmax_cross_entropy_with_logits(ids - 1, X), "label is negative"),
        (lambda ids: nn.sparse_softmax_cross_entropy_with_logits(ids + 1, X), "number of classes"),
        (lambda ids: nn.softmax_cross_entropy_with_logits(ids, X), "shape of the logits"),
        (lambda ids: nn.embedding_lookup(X, -ids), "id is negative"),
        (lambda ids: nn.lstm(SEQUENCE, U, U), "kernels of an LSTM"),
        (lambda ids: nn.top_k(ids, 4), "k must lie"),
        (lambda ids: gk.slice(ids, [2], [2]), "inside axis 0"),
    ],
)
def test_bad_input(run, function, message):
    with pytest.raises(ValueError, match=message):
        run(function)(IDS)


def test_nest_goes_by_sorted_keys_and_keeps_their_order():
    tree = {"b": [1, (2,)], "a": 3}
    assert gk.nest.flatten(tree) == [3, 1, 2]
    summed = gk.nest.map_structure(lambda x, y: x + y, tree, {"a": 10, "b": [20, (30,)]})
    assert list(summed.items()) == [("b", [21, (32,)]), ("a", 13)]
    with pytest.raises(ValueError, match="structures differ"):
        gk.nest.map_structure(max, tree, {"a": 1, "b": [2]})
    with pytest.raises(ValueError, match="3 leaves, not 1"):
        gk.nest.pack_sequence_as(tree, [1])
