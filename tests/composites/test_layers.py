"""The package's own lowerings: the LSTM, and batch norm."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.frontend.function import exporting
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.text.parser import parse_module
from graphkiln.lowering.pipeline import lower
from support.compare import assert_same
from support.graphs import compiled


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def weights_for(features, units, dtype=np.float32):
    shapes = (features, 4 * units), (units, 4 * units), (4 * units,)
    return [normal(*shape, dtype=dtype) / units**0.5 for shape in shapes]


def reference(x, kernel, recurrent, bias, state=(0, 0), mask=None, backwards=False):
    batch, time, _ = x.shape
    hidden, cell = (np.zeros((batch, len(recurrent)), x.dtype) + part for part in state)
    outputs = np.empty((batch, time, len(recurrent)), x.dtype)
    for step, t in enumerate(range(time)[:: -1 if backwards else 1]):
        gates = np.split(x[:, t] @ kernel + hidden @ recurrent + bias, 4, 1)
        admit, keep, _, show = (1 / (1 + np.exp(-gate)) for gate in gates)
        new = keep * cell + admit * np.tanh(gates[2])
        is_due = True if mask is None else mask[:, t, None]
        hidden, cell = np.where(is_due, (show * np.tanh(new), new), (hidden, cell))
        outputs[:, step] = hidden
    return [outputs, hidden, cell]


def assert_close(actual, expected):
    tolerance = 1e-5 if expected[0].dtype == np.float32 else 1e-13
    assert_same(list(map(np.asarray, actual)), expected, atol=tolerance)


def is_fused(concrete):
    text = concrete.dump("optimized")
    assert ("graph.lstm_steps" in text) != ("graph.tanh" in text or "graph.maximum" in text)
    return "graph.lstm_steps" in text


@pytest.mark.parametrize(
    ("batch", "units", "dtype"),
    [(1, 32, "f4"), (13, 21, "f4"), (3, 9, "f8"), (1, 200, "f4"), (29, 64, "f4")],
)
def test_the_lstm_agrees_with_numpy(batch, units, dtype):
    arrays = normal(batch, 9, 5, dtype=dtype), *weights_for(5, units, dtype)
    concrete = gk.function(gk.nn.lstm).get_concrete_function(*arrays)
    assert is_fused(concrete)
    assert "gk.lstm" in [op.type for op in concrete.graph.get_operations()]
    assert_close(concrete(*arrays), reference(*arrays))


def test_masks_states_and_direction_with_sizes_of_any_value():
    weights = weights_for(3, 200)

    def run(x, hidden, mask):
        return gk.nn.lstm(x, *weights, (hidden, 0.5), mask=mask, go_backwards=True)

    specs = gk.TensorSpec(["b", "t", 3]), gk.TensorSpec(["b", 200]), gk.TensorSpec(["b", "t"], bool)
    concrete = gk.function(run).get_concrete_function(*specs)
    assert is_fused(concrete)
    for batch, time in (1, 5), (7, 1), (30, 4), (0, 3), (2, 0):
        x, hidden, mask = normal(batch, time, 3), normal(batch, 200), normal(batch, time) > -0.5
        expected = reference(x, *weights, (hidden, np.float32(0.5)), mask, backwards=True)
        assert_close(concrete(x, hidden, mask), expected)
        weights[1] *= -1


def test_constant_weights_are_packed_when_compiling_for_any_target():
    x, weights = normal(7, 3, 4), weights_for(4, 10)
    concrete = gk.function(lambda x: gk.nn.lstm(x, *weights)).get_concrete_function(x)
    assert not is_fused(concrete)
    module, expected = concrete.standalone_module(), reference(x, *weights)
    narrow = jit_target()._replace(vector_bytes=16, vector_registers=16)
    for target in jit_target(), narrow:
        optimized = lower(module, target, "optimized")
        (steps,) = (op for op in optimized.entry.body.ops if op.kind.name == "graph.lstm_steps")
        assert steps.operands[1].producer.kind.name == "graph.constant"
        assert_close(interpret(optimized, [x]), expected)
        assert_close(compiled(optimized, narrow)(x), expected)


def test_other_activations_and_gradients_use_the_body():
    x = normal(2, 9, 4)
    usual, other = (gk.layers.LSTM(16, activation) for activation in ("tanh", "relu"))
    for layer in usual, other:
        expected, function = layer(x).numpy(), gk.function(layer)
        assert_same(function(x).numpy(), expected, atol=1e-5)
        assert is_fused(function.get_concrete_function(x)) == (layer is usual)
    slope = gk.function(gk.grad(lambda x: gk.reduce_sum(usual(x))))
    assert not is_fused(slope.get_concrete_function(x))


def test_the_stages_of_a_fused_lstm_are_text():
    concrete = gk.function(gk.nn.lstm).get_concrete_function(normal(2, 9, 5), *weights_for(5, 8))
    arrays = normal(2, 9, 5), *weights_for(5, 8)
    for stage in "optimized", "kernel":
        assert_close(compiled(parse_module(concrete.dump(stage)))(*arrays), reference(*arrays))


def ops_when_exported(function, x):
    module = gk.function(function).get_concrete_function(x).standalone_module()
    return ops_of(module, x, function(x))


def ops_of(module, x, expected):
    assert_same(compiled(module)(x)[0], np.asarray(expected), atol=2e-5)
    ops = lower(module, jit_target(), "optimized").entry.body.ops
    return [
        op.kind.short_name for op in ops[:-1] if op.operands and "broadcast" not in op.kind.name
    ]


FILTER, MATRIX, IMAGES = normal(3, 3, 4, 6), normal(4, 6), normal(2, 5, 5, 4)
STATISTICS = [gk.constant(x) for x in np.abs(normal(4, 6)) + 0.5]


def test_batch_norm_is_folded_into_constant_weights():
    def convolution(x):
        y = gk.nn.conv2d(x, FILTER, 1, "SAME") + MATRIX[0]
        return gk.nn.batch_normalization(y, *STATISTICS, 1e-3)

    def dense(x):
        return gk.nn.batch_normalization(x @ MATRIX, *STATISTICS[:2], None, None, 1e-3)

    assert ops_when_exported(convolution, IMAGES) == ["convolve", "add"]
    assert ops_when_exported(dense, IMAGES[0, 0]) == ["matmul", "add"]


def test_batch_norm_stays_if_folding_would_change_or_repeat_something():
    def used_twice(x):
        y = gk.nn.conv2d(x, FILTER, 1, "SAME")
        return gk.nn.batch_normalization(y, *STATISTICS, 1e-3) + y

    def along_the_rows(x):
        statistics = (part[:5, None] for part in STATISTICS)
        return gk.nn.batch_normalization(gk.nn.conv2d(x, FILTER, 1, "SAME"), *statistics, 1e-3)

    def without_variance(x):
        return gk.nn.batch_normalization(gk.nn.conv2d(x, FILTER, 1, "SAME"), 0, 0, 0, 1, 0.0)

    for function in used_twice, along_the_rows, without_variance:
        with np.errstate(divide="ignore"):
            ops = ops_when_exported(function, IMAGES)
        assert ops.count("convolve") == 1
        assert "multiply" in ops


@pytest.mark.parametrize("first", ["Conv2D", "DepthwiseConv2D"])
def test_batch_norm_of_layers_is_folded_in_an_export(first):
    layer = gk.layers.Conv2D(6, 3) if first == "Conv2D" else gk.layers.DepthwiseConv2D(3)
    model = gk.layers.Sequential([layer, gk.layers.BatchNormalization()])
    model(IMAGES, training=True)
    concrete = gk.function(lambda x: model(x, training=False)).get_concrete_function(IMAGES)
    graph = concrete.standalone()
    weights = {k: variable.numpy() for k, variable in enumerate(graph.variables, 1)}
    module = exporting._with_constants(graph.module, weights)
    assert ops_of(module, IMAGES, model(IMAGES)) == ["convolve", "add"]
