"""Whether a factor is worked out in float32 or in float64 shows in one result of a million.

These scales are searched for so that it does show, and the oracle says which is right.
"""

from functools import cache

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.formats.lite.fixed_point import Factor, rescale
from graphkiln.ir.graph.interpreter import interpret

pytest.importorskip("tflite")

from support.lite_models import ModelBuilder, needs_oracle, oracle

pytestmark = [pytest.mark.slow, needs_oracle]

VALUES = np.arange(-128, 128, dtype=np.int8)
SECOND = np.float32(0.7)


@cache
def telling_scales(has_second, sign):
    """Of an input and an output. The factor is their ratio, perhaps times `SECOND`."""
    first, last = np.float32(np.random.default_rng(0).uniform(0.01, 0.02, (2, 200_000)))
    exact = first.astype(float) * (SECOND if has_second else 1) / last
    rounded = (first * SECOND).astype(float) / last if has_second else first / last
    x = sign * np.arange(200, 228, dtype=np.int32)[:, None] * np.ones(len(first), np.int32)
    one, other = (rescale(x, Factor.of(factor)) for factor in (exact, rounded))
    found = np.flatnonzero(((one != other) & (abs(one) < 250)).any(0))[:4]
    assert len(found) == 4
    return [(first[k], last[k]) for k in found]


def one(m, *shape):
    return m.constant(np.ones(shape, np.int8), SECOND)


def per_channel(m):
    return m.constant(np.int8([[1], [1]]), [SECOND, 1])


STEPS = {"StrideH": 1, "StrideW": 1}
# The name, whether the factor has a second scale, the sign of the inputs that meet it, the shapes
# of the input and the output, the other operands, and the options.
CASES = [
    ("RELU", False, 1, (256,), None, lambda m: [], None, {}),
    ("QUANTIZE", False, -1, (256,), None, lambda m: [], None, {}),
    ("LEAKY_RELU", False, 1, (256,), None, lambda m: [], "LeakyRelu", {"Alpha": SECOND}),
    ("LEAKY_RELU", True, -1, (256,), None, lambda m: [], "LeakyRelu", {"Alpha": SECOND}),
    ("PRELU", False, 1, (256,), None, lambda m: [one(m, 1)], None, {}),
    ("PRELU", True, -1, (256,), None, lambda m: [one(m, 1)], None, {}),
    ("MUL", True, 1, (256,), None, lambda m: [one(m, 1)], "Mul", {}),
    ("SUM", False, 1, (256, 1), (256,), lambda m: [m.constant([1])], "Reducer", {}),
    ("MEAN", False, 1, (256, 1), (256,), lambda m: [m.constant([1])], "Reducer", {}),
    ("BATCH_MATMUL", True, 1, (1, 256, 1), None, lambda m: [one(m, 1, 1, 1)], "BatchMatMul", {}),
    ("FULLY_CONNECTED", True, 1, (256, 1), None, lambda m: [one(m, 1, 1)], "FullyConnected", {}),
    ("FULLY_CONNECTED", True, 1, (256, 1), (256, 2), lambda m: [per_channel(m)], None, {}),
    ("CONV_2D", True, 1, (1, 1, 256, 1), None, lambda m: [one(m, 1, 1, 1, 1)], "Conv2D", STEPS),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_factor_has_the_oracles_precision(case, tmp_path):
    name, has_second, sign, shape, result, others, table, options = case
    for first, last in telling_scales(has_second, sign):
        m, x = ModelBuilder(), VALUES.reshape(shape)
        operands = [m.input(shape, np.int8, first, -100 * sign), *others(m)]
        y = m.tensor(result or shape, np.int8, last, -127 * sign)
        m.operator(name, operands, y, table, **options)
        (tmp_path / "m.tflite").write_bytes(m.finish())
        graph = gk.lite.load(tmp_path / "m.tflite").get_concrete_function().standalone_module()
        np.testing.assert_array_equal(interpret(graph, [x]), oracle(m.finish(), [x]))
