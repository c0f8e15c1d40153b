"""What the backward graph of a loop keeps and computes. Each case also checks its gradient."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.ir import kernel
from graphkiln.ir.graph import control, reductions
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import evaluate
from graphkiln.lowering.pipeline import lower
from support.differences import slope

rng = np.random.default_rng(0)


def lowered(function, x, stage, spec=None):
    gradient = gk.function(gk.grad(function), input_signature=spec and [spec])
    direction = rng.normal(size=x.shape)
    assert np.vdot(gradient(x), direction) == pytest.approx(slope(function, x, direction), 1e-6)
    return lower(gradient.get_concrete_function(x).standalone_module(), jit_target(), stage)


def loops(module):
    return [op for op in module.entry.body.walk() if op.kind is control.while_]


def workspace_bytes(module, length):
    assert not any("graphkiln_reserve" in name for name in module.functions), "it needs a heap"
    signature = Signature.of(module.entry)
    return evaluate(signature.workspace_bytes, dict.fromkeys(signature.sizes, length))


def test_a_loop_keeps_neither_invariants_nor_what_is_cheap_to_compute_again():
    def f(x):
        y, scale = x, np.cos(x)
        for _ in range(100):
            y = np.sin((y * scale + 1) * 0.5) + np.exp(x)
        return y.sum()

    assert workspace_bytes(lowered(f, rng.normal(size=200), "loops"), 0) < 110 * 200 * 8


@pytest.mark.parametrize("spec", [None, gk.TensorSpec([None], np.float64)])
def test_a_loop_over_elements_costs_only_the_elements_that_it_touches(spec):
    def f(x):
        y = x.copy()
        for i in range(1, len(y)):
            if y[i] > -5:
                y[i] = np.sin(y[i] * y[i - 1]) + x[(i * 7) % len(x)]
        return y.sum()

    x = rng.uniform(-1, 1, 500)
    assert workspace_bytes(lowered(f, x, "loops", spec), 500) < 16 * x.nbytes
    for loop in loops(lowered(f, x, "kernel", spec)):
        assert not any(op.kind in (kernel.launch, kernel.for_) for op in loop.walk())


def test_the_gradient_of_a_weight_is_one_product_after_the_loop():
    inputs = rng.normal(size=(20, 4, 16))

    def f(weights):
        h, projected = np.zeros((4, 16)), inputs @ weights
        for row in projected:
            h = np.tanh(row + h @ weights.T)
        return h.sum()

    module = lowered(f, rng.normal(size=(16, 16)) / 8, "optimized")
    _, backward = loops(module)
    assert sum(op.kind is reductions.matmul for op in backward.walk()) == 1
    # One array holds the cotangents of the rows, which are also a factor of that product.
    assert sum(x.type.size == inputs.size for x in backward.results) == 1


def test_a_loop_that_may_end_early_takes_room_only_for_its_passes():
    def f(x):
        for _ in range(10**12):
            x = x * np.cos(x) * 0.5
            if abs(x).max() < 1e-3:
                break
        return x.sum()

    lowered(f, rng.normal(size=3), "loops")
