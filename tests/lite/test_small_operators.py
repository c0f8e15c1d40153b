"""Operators whose meaning is one line of NumPy, or a short table."""

import math

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.graph.interpreter import interpret

pytest.importorskip("tflite")

from support.lite_models import ModelBuilder

X = np.float32([[0.5, -1.5, 2.25], [4.0, -0.75, 1.5]])
Y = np.float32([1.5, -1.5, 0.5])
P, Q = X > 0, np.array([True, False, False])
WHOLE = np.int32([7, -7, 6])
ERF = np.vectorize(math.erf, otypes=[np.float32])
# The operator, its operands, its result, and perhaps its options.
CASES = [
    ("ARG_MAX", [X, 1], np.int32([2, 0])),
    ("ARG_MIN", [X, 0], np.int64([0, 0, 1])),
    ("BROADCAST_TO", [Y, [2, 3]], np.stack([Y, Y])),
    ("CAST", [X], np.int32([[0, -1, 2], [4, 0, 1]])),
    ("CEIL", [X], np.ceil(X)),
    ("COS", [X], np.cos(X)),
    ("DIV", [WHOLE, [2]], np.int32([3, -3, 3])),
    ("EQUAL", [X, Y], np.equal(X, Y)),
    ("FILL", [[2, 2], np.float32(3)], np.full((2, 2), 3, np.float32)),
    ("FLOOR", [X], np.floor(X)),
    ("FLOOR_DIV", [WHOLE, [2]], np.int32([3, -4, 3])),
    ("FLOOR_MOD", [WHOLE, [2]], np.int32([1, 1, 0])),
    ("GELU", [X], X * (1 + ERF(X / 2**0.5)) / 2),
    ("GREATER", [X, Y], X > Y),
    ("GREATER_EQUAL", [X, Y], X >= Y),
    ("LESS_EQUAL", [X, Y], X <= Y),
    ("LOG", [abs(X)], np.log(abs(X))),
    ("LOGICAL_AND", [P, Q], P & Q),
    ("LOGICAL_NOT", [P], ~P),
    ("LOGICAL_OR", [P, Q], P | Q),
    ("MINIMUM", [X, Y], np.minimum(X, Y)),
    ("NOT_EQUAL", [X, Y], np.not_equal(X, Y)),
    ("PADV2", [Y, [[1, 0]], np.float32([9])], np.float32([9, *Y])),
    ("POW", [abs(X), Y], abs(X) ** Y),
    ("REDUCE_ALL", [P, [0]], P.all(0)),
    ("REDUCE_ANY", [P, [1]], P.any(1)),
    ("REDUCE_MIN", [X, [-1, 1]], X.min(1)),
    ("REDUCE_PROD", [X, [0]], X.prod(0, keepdims=True), "Reducer", {"KeepDims": True}),
    ("RELU_N1_TO_1", [X], np.clip(X, -1, 1)),
    ("RESHAPE", [X], X.reshape(3, 2), "Reshape", {"NewShape": np.int32([-1, 2])}),
    ("RESHAPE", [X], X.reshape(6)),
    (
        "RESIZE_NEAREST_NEIGHBOR",
        [Y.reshape(1, 1, 3, 1), [1, 5]],
        Y[[0, 0, 1, 2, 2]].reshape(1, 1, 5, 1),
        "ResizeNearestNeighbor",
        {"HalfPixelCenters": True},
    ),
    ("REVERSE_V2", [X, [1]], X[:, ::-1]),
    ("RSQRT", [abs(X)], abs(X) ** -0.5),
    ("SELECT_V2", [P, X, Y], np.where(P, X, Y)),
    ("SHAPE", [X], np.int32([2, 3])),
    ("SIGN", [X], np.sign(X)),
    ("SIN", [X], np.sin(X)),
    ("SPLIT_V", [X, [-1], 1], X),
    ("SQRT", [abs(X)], np.sqrt(abs(X))),
    (
        "STRIDED_SLICE",
        [X, [0, 0, 1], [0, 0, 3], [1, 1, 1]],
        X[:, None, 1:],
        "StridedSlice",
        {"EllipsisMask": 1, "NewAxisMask": 2},
    ),
    ("TILE", [X, [2, 1]], np.tile(X, (2, 1))),
    ("ZEROS_LIKE", [X], np.zeros_like(X)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_small_operator(case, tmp_path):
    name, operands, expected, *options = case
    m, (table, fields) = ModelBuilder(), options or (None, {})
    result = m.tensor(expected.shape, expected.dtype)
    m.operator(name, list(map(m.constant, operands)), result, table, **fields)
    (tmp_path / "m.tflite").write_bytes(m.finish())
    graph = gk.lite.load(tmp_path / "m.tflite").get_concrete_function().standalone_module()
    np.testing.assert_allclose(*interpret(graph, []), expected, rtol=1e-6, strict=True)
