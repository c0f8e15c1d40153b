"""Products and convolutions that read halves where they lie."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.graph import elementwise, reductions, views
from graphkiln.ir.loops.halves import widens_quickly
from graphkiln.ir.types import register_type
from graphkiln.lowering.pipeline import lower
from support.compare import assert_same
from support.graphs import assert_each_runs_like_numpy, graph_of, tensor
from support.halves import HALVES


def quarters(half, *shape):
    """Their products have exact sums in float32, in any order."""
    return (np.random.default_rng(sum(shape)).integers(-8, 9, shape) / 4).astype(half)


def wide(x):
    return x.astype(np.float32)


def products(x, w, turned):
    return [
        wide(x) @ wide(w),
        wide(x) @ w,
        wide(x) * 3 @ turned.T,
        wide(x.T.copy()).T @ wide(w),
        wide(x)[:, ::2] @ wide(w)[::2, 1:],
    ]


@HALVES
@pytest.mark.parametrize("sizes", [(1, 300, 70), (3, 65, 64), (29, 900, 51)])
def test_products(half, sizes):
    rows, depth, columns = sizes
    x, w = quarters(half, rows, depth), quarters(half, depth, columns)
    turned = w.T.copy()
    assert_same(gk.function(products)(x, w, turned), products(x, w, turned), signed_zero=False)


@HALVES
def test_products_of_unknown_sizes(half):
    specs = [gk.TensorSpec(shape, half) for shape in (["n", "k"], ["k", "m"])]
    compiled = gk.function(lambda x, w: wide(x) @ w, input_signature=specs)
    for rows, depth, columns in [(1, 1, 1), (7, 0, 3), (13, 777, 35), (100, 33, 200)]:
        x, w = quarters(half, rows, depth), quarters(half, depth, columns)
        assert_same(compiled(x, w), wide(x) @ wide(w), signed_zero=False)


@HALVES
@pytest.mark.parametrize("channels", [(3, 20, 1), (70, 9, 1), (16, 16, 16)])
def test_convolutions(half, channels):
    inputs, outputs, groups = channels
    x, filters = quarters(half, 2, 9, 11, inputs), quarters(half, 3, 3, inputs // groups, outputs)
    compiled = gk.function(lambda x, filters: gk.nn.conv2d(x, filters, 1, "SAME"))
    expected = gk.nn.conv2d(wide(x), wide(filters), 1, "SAME").numpy().astype(half)
    assert_same(compiled(x, filters).numpy(), expected, signed_zero=False)


@HALVES
@pytest.mark.parametrize("rows", [1, 9])
def test_constant_weights_stay_halves(half, rows):
    weights = quarters(half, 70, 300)

    def body(b, x):
        widened = b.emit(elementwise.cast, b.constant(weights), dtype=gk.float32)
        return b.emit(reductions.matmul, x, b.emit(views.transpose, widened, order=(1, 0)))

    module = graph_of(body, tensor(rows, 300))
    assert_each_runs_like_numpy(module, [[quarters(np.float32, rows, 300)]])
    stored = {x.dtype for x in lower(module, jit_target()).data.values()}
    assert stored == {half if widens_quickly(register_type(half), jit_target()) else gk.float32}
