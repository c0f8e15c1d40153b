"""One row for each public op on tensors, run eagerly and compiled against a NumPy reference."""

import importlib
import math
from functools import cache

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same

_random = np.random.default_rng(0)
X = _random.uniform(-0.9, 0.9, (3, 5)).astype(np.float32)
P = _random.uniform(1.1, 3, (3, 5)).astype(np.float32)
C = _random.normal(size=(2, 3, 5)).astype(np.float32)
N = np.array([[-7, 2, 0, 5, 9], [3, -4, 8, -1, -8], [6, 6, -2, 1, 0]], np.int32)
S = np.array([0, -1.5, 2.5, np.inf, -np.inf, np.nan], np.float32)
B = X > 0
K = np.array([[2, 0], [1, 1]], np.int32)
WIDE = np.array([-200, -20, 0, 20, 200], np.float32)
INPUTS = {"x": X, "p": P, "c": C, "n": N, "s": S, "b": B, "k": K, "wide": WIDE}


def f32(value):
    return np.asarray(value, np.float32)


def i32(value):
    return np.asarray(value, np.int32)


def exactly(function, array):
    """`function` of each element, computed by Python in double precision."""
    return f32(np.vectorize(function)(array.astype(float)))


def softmax(array, axis):
    weights = np.exp(array.astype(float))
    return weights / weights.sum(axis, keepdims=True)


def gelu_with_tanh(v):
    return v / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3)))


# The op's name, a function of the inputs that it names, and the expected result.
ROWS = [
    ("add", lambda x, p: gk.add(x, p), X + P),
    ("add", lambda: gk.add(1, 2), i32(3)),
    ("gather_nd", lambda n, k: gk.gather_nd(n, k), i32([6, -4])),
    ("gather_nd", lambda x: gk.gather_nd(x, [[2], [0]]), X[[2, 0]]),
    ("repeat", lambda k: gk.repeat(k, 2), i32([2, 2, 0, 0, 1, 1, 1, 1])),
    ("repeat", lambda x: gk.repeat(x, [2, 0, 1], axis=0), X[[0, 0, 2]]),
    ("roll", lambda x: gk.roll(x, 1, 0), X[[2, 0, 1]]),
    ("subtract", lambda x: gk.subtract(1, x), 1 - X),
    ("multiply", lambda x: gk.multiply(x, [1, 2, 3, 4, 5]), X * f32([1, 2, 3, 4, 5])),
    ("divide", lambda n: gk.divide(n, 4), N / 4),
    ("truediv", lambda n: gk.truediv(gk.cast(n, gk.int8), 4), f32(N / 4)),
    ("floordiv", lambda n: gk.math.floordiv(n, 2), N // 2),
    ("floormod", lambda n: gk.math.floormod(n, -3), N % -3),
    ("mod", lambda p: gk.math.mod(p, 0.5), P % 0.5),
    ("pow", lambda p, x: gk.pow(p, x), P**X),
    ("maximum", lambda s: gk.maximum(s, 1), np.maximum(S, 1)),
    ("minimum", lambda s: gk.minimum(s, 1), np.minimum(S, 1)),
    ("atan2", lambda x, p: gk.atan2(y=x, x=p), np.arctan2(X, P)),
    ("abs", lambda n: gk.abs(n), np.abs(N)),
    ("negative", lambda n: gk.negative(n), -N),
    ("sign", lambda n: gk.sign(n), np.sign(N)),
    ("square", lambda n: gk.square(n), N * N),
    ("sqrt", lambda p: gk.sqrt(p), np.sqrt(P)),
    ("sqrt", lambda: gk.sqrt(4.0), f32(2)),
    ("rsqrt", lambda p: gk.math.rsqrt(p), P**-0.5),
    ("reciprocal", lambda p: gk.math.reciprocal(p), 1 / P),
    ("floor", lambda s: gk.floor(s), np.floor(S)),
    ("ceil", lambda s: gk.math.ceil(s), np.ceil(S)),
    ("rint", lambda s: gk.math.rint(s), np.rint(S)),
    ("round", lambda s, n: [gk.round(s), gk.round(n)], [np.rint(S), N]),
    ("exp", lambda x: gk.exp(x), np.exp(X)),
    ("expm1", lambda x: gk.math.expm1(x), np.expm1(X)),
    ("log", lambda p: gk.math.log(p), np.log(P)),
    ("log1p", lambda x: gk.math.log1p(x), np.log1p(X)),
    ("sin", lambda x: gk.sin(x), np.sin(X)),
    ("cos", lambda x: gk.cos(x), np.cos(X)),
    ("tan", lambda x: gk.tan(x), np.tan(X)),
    ("sinh", lambda x: gk.sinh(x), np.sinh(X)),
    ("cosh", lambda x: gk.cosh(x), np.cosh(X)),
    ("tanh", lambda x: gk.tanh(x), np.tanh(X)),
    ("asin", lambda x: gk.asin(x), np.arcsin(X)),
    ("acos", lambda x: gk.acos(x), np.arccos(X)),
    ("atan", lambda x: gk.atan(x), np.arctan(X)),
    ("asinh", lambda x: gk.asinh(x), np.arcsinh(X)),
    ("acosh", lambda p: gk.acosh(p), np.arccosh(P)),
    ("atanh", lambda x: gk.atanh(x), np.arctanh(X)),
    ("erf", lambda x: gk.math.erf(x), exactly(math.erf, X)),
    ("erfc", lambda p: gk.math.erfc(p), exactly(math.erfc, P)),
    ("sigmoid", lambda wide: gk.sigmoid(wide), exactly(lambda v: 1 / (1 + math.exp(-v)), WIDE)),
    ("softplus", lambda wide: gk.nn.softplus(wide), f32(np.logaddexp(0, WIDE.astype(float)))),
    ("squared_difference", lambda n: gk.math.squared_difference(n, 2), (N - 2) ** 2),
    (
        "divide_no_nan",
        lambda wide: gk.math.divide_no_nan(2, wide),
        f32([-0.01, -0.1, 0, 0.1, 0.01]),
    ),
    ("add_n", lambda x, p: gk.add_n([x, p, x]), X + P + X),
    ("clip_by_value", lambda s: gk.clip_by_value(s, -1, 2), np.clip(S, -1, 2)),
    ("equal", lambda n: gk.equal(n, 6), N == 6),
    ("not_equal", lambda n: gk.not_equal(n, 6), N != 6),
    ("less", lambda n: gk.less(n, 2), N < 2),
    ("less_equal", lambda n: gk.less_equal(n, 2), N <= 2),
    ("greater", lambda n: gk.greater(n, 2), N > 2),
    ("greater_equal", lambda n: gk.greater_equal(n, 2), N >= 2),
    ("is_nan", lambda s: gk.math.is_nan(s), np.isnan(S)),
    ("is_inf", lambda s: gk.math.is_inf(s), np.isinf(S)),
    ("is_finite", lambda s: gk.math.is_finite(s), np.isfinite(S)),
    ("logical_and", lambda b, n: gk.logical_and(b, n > 0), B & (N > 0)),
    ("logical_or", lambda b, n: gk.logical_or(b, n > 0), B | (N > 0)),
    ("logical_xor", lambda b, n: gk.math.logical_xor(b, n > 0), B ^ (N > 0)),
    ("logical_not", lambda b: gk.logical_not(b), ~B),
    ("reduce_sum", lambda n: gk.reduce_sum(n), i32(N.sum())),
    ("reduce_sum", lambda c: gk.reduce_sum(c, [0, -1], True), C.sum((0, 2), keepdims=True)),
    ("reduce_sum", lambda n: gk.reduce_sum(n, axis=[]), N),
    ("reduce_prod", lambda n: gk.reduce_prod(n, gk.constant(0)), i32(N.prod(0))),
    ("reduce_mean", lambda x: gk.reduce_mean(x, axis=1), X.mean(1)),
    ("reduce_mean", lambda n: gk.reduce_mean(n, axis=1), i32([1, 0, 2])),
    ("reduce_max", lambda n: gk.reduce_max(n, axis=0), N.max(0)),
    ("reduce_max", lambda x: gk.reduce_max(x[:0]), f32(-np.inf)),
    ("reduce_min", lambda x: gk.reduce_min(x, keepdims=True), X.min(keepdims=True)),
    ("reduce_min", lambda n: gk.reduce_min(n[:0]), i32(2**31 - 1)),
    ("reduce_all", lambda n: gk.reduce_all(n > -5, 1), (N > -5).all(1)),
    ("reduce_any", lambda n: gk.reduce_any(n > 7, 1), (N > 7).any(1)),
    ("reduce_variance", lambda x: gk.math.reduce_variance(x, 1), X.var(1)),
    ("reduce_std", lambda x: gk.math.reduce_std(x), X.std()),
    ("reduce_logsumexp", lambda wide: gk.reduce_logsumexp(wide), f32(200)),
    ("reduce_logsumexp", lambda x: gk.reduce_logsumexp(x, 1), np.log(np.exp(X).sum(1))),
    ("count_nonzero", lambda n: gk.math.count_nonzero(n, 1), np.array([4, 5, 4])),
    ("argmax", lambda x: gk.argmax(x), X.argmax(0)),
    ("argmin", lambda x: gk.argmin(x, 1, output_type=gk.int32), i32(X.argmin(1))),
    ("cumsum", lambda n: gk.cumsum(n), i32(N.cumsum(0))),
    ("cumsum", lambda n: gk.cumsum(n[0], exclusive=True, reverse=True), i32([16, 14, 14, 9, 0])),
    ("cumprod", lambda n: gk.math.cumprod(n[1], exclusive=True), i32([1, 3, -12, -96, 96])),
    ("matmul", lambda x, p: gk.matmul(x, p, transpose_b=True), X @ P.T),
    ("matmul", lambda c, p: gk.linalg.matmul(c, p, transpose_a=True), C.mT @ P),
    ("matvec", lambda c, p: gk.linalg.matvec(c, p[:2]), np.einsum("bij,bj->bi", C, P[:2])),
    ("matrix_transpose", lambda c: gk.linalg.matrix_transpose(c), C.mT),
    ("einsum", lambda c, p: gk.einsum("bij,kj->bki", c, p), np.einsum("bij,kj->bki", C, P)),
    ("tensordot", lambda c, p: gk.tensordot(c, p, 2), np.tensordot(C, P, 2)),
    ("tensordot", lambda c, p: gk.tensordot(c, p, [[1], [0]]), np.tensordot(C, P, (1, 0))),
    ("norm", lambda c: gk.norm(c), np.sqrt((C * C).sum())),
    ("norm", lambda x: gk.norm(x, ord=1, axis=1), np.abs(X).sum(1)),
    ("relu", lambda s: gk.nn.relu(s), f32([0, 0, 2.5, np.inf, 0, np.nan])),
    ("leaky_relu", lambda wide: gk.nn.leaky_relu(wide), f32([-40, -4, 0, 20, 200])),
    ("gelu", lambda x: gk.nn.gelu(x), exactly(lambda v: v / 2 * (1 + math.erf(v / 2**0.5)), X)),
    ("gelu", lambda x: gk.nn.gelu(x, approximate=True), exactly(gelu_with_tanh, X)),
    ("softmax", lambda wide: gk.nn.softmax(wide), f32(softmax(WIDE, 0))),
    ("softmax", lambda c: gk.nn.softmax(c, axis=1), f32(softmax(C, 1))),
    ("log_softmax", lambda c: gk.nn.log_softmax(c), f32(np.log(softmax(C, -1)))),
    ("constant", lambda: gk.constant([[1, 2.5]]), f32([[1, 2.5]])),
    ("constant", lambda: gk.constant(7, shape=[2]), i32([7, 7])),
    ("convert_to_tensor", lambda n: gk.convert_to_tensor([n[0, 0], 4]), i32([-7, 4])),
    ("cast", lambda p: gk.cast(-p, gk.int32), i32(-P)),
    ("stop_gradient", lambda x: gk.stop_gradient(x), X),
    ("identity", lambda x: gk.identity(x), X),
    ("zeros", lambda x: gk.zeros(gk.shape(x)), f32(np.zeros((3, 5)))),
    ("ones", lambda: gk.ones([2], gk.bool), np.array([True, True])),
    ("fill", lambda n: gk.fill([2, 1], n[0, 1]), i32([[2], [2]])),
    ("zeros_like", lambda n: gk.zeros_like(n), N * 0),
    ("ones_like", lambda n: gk.ones_like(n, dtype=gk.float64), np.ones((3, 5))),
    ("eye", lambda: gk.eye(2, 3, batch_shape=[2]), f32([np.eye(2, 3)] * 2)),
    ("range", lambda: gk.range(4), i32([0, 1, 2, 3])),
    ("range", lambda n: gk.range(n[0, 3], 0, -2), i32([5, 3, 1])),
    ("range", lambda: gk.range(1, 1.3, 0.1), f32([1, 1.1, 1.2])),
    ("range", lambda: gk.range(2, dtype=gk.float64), np.array([0.0, 1.0])),
    ("linspace", lambda: gk.linspace(1.0, 2.0, 3), f32([1, 1.5, 2])),
    ("one_hot", lambda k: gk.one_hot(k[0] - 1, 3), f32([[0, 1, 0], [0, 0, 0]])),
    ("one_hot", lambda k: gk.one_hot(k[0], 3, 5, -1, axis=0), i32([[-1, 5], [-1, -1], [5, -1]])),
    ("shape", lambda c: gk.shape(c), i32([2, 3, 5])),
    ("size", lambda c: gk.size(c, out_type=gk.int64), np.array(30)),
    ("rank", lambda c: gk.rank(c), i32(3)),
    ("reshape", lambda c: gk.reshape(c, [gk.shape(c)[0], -1]), C.reshape(2, 15)),
    ("broadcast_to", lambda x: gk.broadcast_to(x, [2, 3, 5]), np.stack([X, X])),
    ("transpose", lambda c: [gk.transpose(c), gk.transpose(c, [0, 2, 1])], [C.T, C.mT]),
    ("expand_dims", lambda x: gk.expand_dims(x, -1), X[..., None]),
    ("newaxis", lambda x: x[:, gk.newaxis], X[:, None]),
    ("squeeze", lambda c: [gk.squeeze(c[:1, :1]), gk.squeeze(c[:1, :1], [1])], [C[0, 0], C[:1, 0]]),
    ("reverse", lambda x: gk.reverse(x, [1]), X[:, ::-1]),
    ("concat", lambda x: gk.concat([x, np.ones((1, 5))], 0), f32([*X, np.ones(5)])),
    ("stack", lambda x, p: gk.stack([x, p], axis=-1), np.stack([X, P], -1)),
    ("unstack", lambda k: gk.unstack(k, axis=1), [K[:, 0], K[:, 1]]),
    ("split", lambda c: gk.split(c, 2), [C[:1], C[1:]]),
    ("split", lambda x: gk.split(x, [1, -1, 2], axis=1), [X[:, :1], X[:, 1:3], X[:, 3:]]),
    ("tile", lambda k: gk.tile(k, [1, 2]), i32([[2, 0, 2, 0], [1, 1, 1, 1]])),
    (
        "pad",
        lambda k: gk.pad(k[:1], [[1, 0], [0, 1]], constant_values=9),
        i32([[9] * 3, [2, 0, 9]]),
    ),
    ("pad", lambda n: gk.pad(n[0], [[2, 1]], "REFLECT"), i32([0, 2, -7, 2, 0, 5, 9, 5])),
    ("gather", lambda x, k: gk.gather(x, k, axis=1), X[:, K]),
    ("gather", lambda k: gk.gather([10, 20, 30], k), i32([[30, 10], [20, 20]])),
    ("gather", lambda c, k: gk.gather(c, k, batch_dims=1), np.stack([C[0, K[0]], C[1, K[1]]])),
    (
        "gather",
        lambda c, k: gk.gather(c, k, axis=2, batch_dims=1),
        np.stack([C[0][:, K[0]], C[1][:, K[1]]]),
    ),
    ("boolean_mask", lambda x, b: gk.boolean_mask(x, b), X[B]),
    ("where", lambda b: gk.where(b, 1.0, 0), f32(B)),
    ("where", lambda b: gk.where(b), np.argwhere(B)),
]

# Rows are compiled a few at a time, which keeps the table quick and a failure easy to place.
BATCH = 8


def run_rows(rows, inputs):
    return [op(*[inputs[name] for name in op.__code__.co_varnames]) for _, op, _ in rows]


def tensors():
    return {name: gk.constant(array) for name, array in INPUTS.items()}


@cache
def compiled_batch(number):
    rows = ROWS[number * BATCH : (number + 1) * BATCH]
    return gk.function(lambda inputs: run_rows(rows, inputs))(tensors())


def check(result, expected):
    if isinstance(expected, list):
        assert type(result) is list
        for part, expected_part in zip(result, expected, strict=True):
            check(part, expected_part)
    else:
        assert type(result) is gk.Tensor
        assert_same(np.array(result), np.array(expected), rtol=1e-5, atol=1e-6, signed_zero=False)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_eager_op_agrees_with_numpy(row):
    check(*run_rows([row], tensors()), row[2])


@pytest.mark.parametrize("number", range(len(ROWS)), ids=lambda number: ROWS[number][0])
def test_compiled_op_agrees_with_numpy(number):
    check(compiled_batch(number // BATCH)[number % BATCH], ROWS[number][2])


def test_every_public_op_has_a_row():
    modules = ("constructors", "linalg", "math", "shapes")
    modules = [importlib.import_module(f"graphkiln.frontend.tensor.{name}") for name in modules]
    public = {name for module in modules for name in module.__all__}
    # Those of `gk.nn` are counted in test_nn.py.
    public |= {name for name, *_ in ROWS if hasattr(gk.nn, name)}
    assert {name for name, *_ in ROWS} == public | {"constant", "convert_to_tensor"}
