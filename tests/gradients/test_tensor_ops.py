"""The gradient of each row in the `gk.` op tables, eagerly and traced, by finite differences."""

import numpy as np
import pytest
from tensor import test_nn, test_tensor_ops

import graphkiln as gk
from graphkiln.ir.graph.interpreter import interpret
from support.differences import slope

# The inputs that hold infinities and NaN, or values at which the ops are flat or have corners.
ORDINARY = {"s": np.linspace(-1.7, 2.6, 6), "wide": np.linspace(-3.1, 2.7, 5)}
INPUTS = test_tensor_ops.INPUTS | ORDINARY
EXEMPT = {"stop_gradient": "its gradient is meant to differ from its slope"}


def case(name, op, inputs):
    names = op.__code__.co_varnames[: op.__code__.co_argcount]
    arrays = [x.astype(float) if x.dtype.kind == "f" else x for x in map(inputs.get, names)]
    return pytest.param(op, arrays, id=name) if any(x.dtype == float for x in arrays) else None


CASES = [
    *(case(name, op, INPUTS) for name, op, _ in test_tensor_ops.ROWS if name not in EXEMPT),
    *(case(name, op, {"x": test_nn.X, "y": test_nn.Y}) for name, op, _ in test_nn.ROWS),
]
CASES = list(filter(None, CASES))


def loss(op, tensors):
    floats = [x for x in gk.nest.flatten(op(*tensors)) if x.dtype == gk.float64]
    total = gk.constant(0.0, gk.float64)
    for phase, x in enumerate(floats):
        flat = gk.reshape(gk.where(gk.math.is_finite(x), x, 0), [-1])
        total += gk.reduce_sum(flat * np.cos(1.7 * np.arange(flat.shape[0]) + phase))
    return total


def taped(op, tensors):
    sources = [x for x in tensors if x.dtype == gk.float64]
    with gk.GradientTape() as tape:
        tape.watch(sources)
        total = loss(op, tensors)
    return tape.gradient(total, sources, unconnected_gradients="zero")


def check(op, arrays, gradients):
    rng = np.random.default_rng(0)
    directions = {k: rng.normal(size=x.shape) for k, x in enumerate(arrays) if x.dtype == float}

    def moved(t):
        shifted = (x + t * directions[k] if k in directions else x for k, x in enumerate(arrays))
        return loss(op, [*map(gk.constant, shifted)])

    pairs = zip(gradients([*map(gk.constant, arrays)]), directions.values(), strict=True)
    actual = sum(np.vdot(np.asarray(grad), direction) for grad, direction in pairs)
    assert actual == pytest.approx(slope(moved, 0.0, 1.0), rel=1e-7, abs=1e-8)


@pytest.mark.parametrize(("op", "arrays"), CASES)
def test_eager(op, arrays):
    check(op, arrays, lambda tensors: taped(op, tensors))


@pytest.mark.slow
@pytest.mark.parametrize(("op", "arrays"), CASES)
def test_traced(op, arrays):
    def interpreted(tensors):
        concrete = gk.function(lambda tensors: taped(op, tensors)).get_concrete_function(tensors)
        return interpret(concrete.standalone_module(), arrays)

    check(op, arrays, interpreted)
