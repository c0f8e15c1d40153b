"""Fused attention gives what its ops say, in memory that is linear in the sequence length."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target, named_target
from graphkiln.ir.signature import Signature
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.lowering.pipeline import lower
from support.compare import assert_same
from support.graphs import compiled


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def heads(queries, keys, depth=16, columns=16, batch=(2,), dtype=np.float32):
    shapes = (queries, depth), (keys, depth), (keys, columns)
    return [normal(*batch, *shape, dtype=dtype, seed=k) for k, shape in enumerate(shapes)]


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def plain(q, k, v):
    return softmax(q @ k.mT * 0.25) @ v


def causal(q, k, v):
    return (
        softmax(np.where(np.tri(q.shape[-2], k.shape[-2], dtype=bool), q @ k.mT / 4, -np.inf)) @ v
    )


def causal_by_adding(q, k, v):
    later = np.arange(k.shape[-2]) > np.arange(q.shape[-2])[:, None]
    return softmax(q @ k.mT + np.where(later, -np.inf, 0).astype(q.dtype)) @ v


def capped(q, k, v):
    return softmax(3 * np.tanh(q @ k.mT / 3) + k[..., None, :, 0]) @ v


def joined_heads(q, k, v):
    return plain(q, k, v).swapaxes(0, 1).reshape(q.shape[1], -1)


def library(q, k, v):
    return gk.nn.scaled_dot_product_attention(q, k, v, is_causal=True)


def fused_kernels(concrete):
    return concrete.dump("kernel").count('"kernel.attend"')


def assert_agrees(function, *arrays, compiled=None, kernels=1):
    concrete = compiled or gk.function(function).get_concrete_function(*arrays)
    with np.errstate(all="ignore"):
        expected = np.asarray(function(*arrays))
    tolerance = {2: 1e-2, 4: 2e-5, 8: 1e-13}[expected.itemsize]
    assert_same(np.asarray(concrete(*arrays)), expected, atol=tolerance, rtol=tolerance)
    assert kernels is None or fused_kernels(concrete) == kernels


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (plain, heads(48, 64)),
        (plain, heads(48, 80, 8, 128)),
        (plain, heads(49, 65, 5, 7, batch=())),
        (plain, heads(50, 2200, 64, 70, batch=(1,))),
        (causal, heads(300, 300, batch=(1, 3))),
        (causal, heads(100, 256, 8, 24, dtype=np.float64)),
        (causal_by_adding, heads(259, 201)),
        (capped, heads(50, 200)),
        (joined_heads, heads(55, 70, batch=(3,))),
        (library, heads(200, 200)),
        (library, heads(64, 64, dtype=np.float16)),
    ],
    ids=lambda x: getattr(x, "__name__", None) or "x".join(map(str, x[1].shape)),
)
def test_it_agrees_with_numpy(function, arrays):
    assert_agrees(function, *arrays)


@pytest.mark.parametrize("function", [causal, library])
def test_one_compile_takes_any_sizes(function):
    shapes = ("b", "m", 8), ("b", "n", 8), ("b", "n", "c")
    concrete = gk.function(function).get_concrete_function(*map(gk.TensorSpec, shapes))
    assert fused_kernels(concrete) == 1
    sizes = [
        (1, 1, 1, 1),
        (3, 7, 65, 5),
        (1, 500, 450, 80),
        (2, 0, 9, 4),
        (0, 5, 5, 4),
        (1, 4, 4, 0),
    ]
    for batch, queries, keys, columns in sizes + [(2, 5, 0, 3)] * (function is library):
        arrays = heads(queries, keys, 8, columns, (batch,))
        assert_agrees(function, *arrays, compiled=concrete, kernels=None)


@pytest.mark.parametrize("function", [causal, causal_by_adding, library])
def test_what_is_not_finite_comes_through_masked_keys_as_in_numpy(function):
    concrete = gk.function(function).get_concrete_function(*heads(256, 256))
    for which in range(3):
        for number in np.nan, np.inf, -np.inf, 3e38:
            arrays = heads(256, 256)
            arrays[which][1, 250 if which else 3, 2] = number
            assert_agrees(function, *arrays, compiled=concrete, kernels=None)


def test_masked_keys_are_left_out_only_under_a_mask_that_varies_by_row():
    def probes(function):
        module = gk.function(function).get_concrete_function(*heads(256, 256)).standalone_module()
        kernels = lower(module, jit_target(), "kernel").functions.values()
        return [
            bool(op.regions[1].yielded) for x in kernels for op in x.body.ops[:1] if op.regions[1:]
        ]

    functions = causal, causal_by_adding, library, plain, capped
    assert list(map(probes, functions)) == [[True]] * 3 + [[False]] * 2


@pytest.mark.parametrize("kind", [bool, np.float32])
def test_masks_and_rows_that_see_nothing(kind):
    seen = np.tri(220, 230, 5, dtype=bool) & (normal(2, 220, 230) > -1)
    seen[0, 48:96], seen[1, 7], seen[1, 100, -1] = False, False, True
    mask = seen if kind is bool else np.where(seen, normal(220, 230), -np.inf)

    def by_hand(q, k, v, mask):
        scores = q @ k.mT / 4
        return softmax(np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask) @ v

    arrays = *heads(220, 230), mask
    assert_agrees(by_hand, *arrays)
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(by_hand(*arrays))
    actual = gk.function(gk.nn.scaled_dot_product_attention)(*arrays).numpy()
    assert_same(actual, expected, atol=2e-5, signed_zero=False)


def weights_too(q, k, v):
    weights = softmax(q @ k.mT)
    return weights @ v + weights[..., :1]


def down_the_columns(q, k, v):
    return softmax((q @ k.mT).mT).mT @ v


def total_of_another_row(q, k, v):
    weights = np.exp(q @ k.mT / 8)
    return weights / weights.sum(-1)[..., None, :] @ v


def symmetric(q, k, v):
    scores = q @ k.mT
    return softmax(scores + scores.mT) @ v


def one_query(q, k, v):
    return plain(q[:, :1], k, v)


@pytest.mark.parametrize(
    "function", [weights_too, down_the_columns, total_of_another_row, symmetric, one_query]
)
def test_what_is_not_row_by_row_stays_apart(function):
    assert_agrees(function, *heads(64, 64), kernels=0)


def test_it_works_in_a_loop_on_an_array_that_is_overwritten():
    def layers(x, count):
        for _ in range(count):
            x[:] = x + causal(x, x, x) / 2
        return x

    compiled_layers, x = gk.function(layers), normal(2, 64, 8)
    assert_same(compiled_layers(x.copy(), np.int64(3)), layers(x.copy(), 3), atol=1e-4)
    assert fused_kernels(compiled_layers.get_concrete_function(x, np.int64(3))) == 1


@pytest.mark.parametrize("function", [plain, causal, causal_by_adding, library])
def test_the_workspace_is_linear_in_the_length(function):
    def workspace(length):
        spec = gk.TensorSpec([4, length, 64])
        module = gk.function(function).get_concrete_function(spec, spec, spec).standalone_module()
        return Signature.of(lower(module, jit_target()._replace(threads=2)).entry).workspace_bytes

    assert workspace(32768) <= 8 * workspace(4096) < 8 * 4096**2 * 4 // 4


def test_no_result_depends_on_threads_and_any_vectors_will_do():
    arrays = heads(410, 410, batch=(1,))
    module = gk.function(causal).get_concrete_function(*arrays).standalone_module()
    kernels = parse_module(print_module(lower(module, jit_target(), "kernel")))
    alone = compiled(kernels, jit_target()._replace(threads=1))(*arrays)
    assert_same(compiled(module)(*arrays), alone)
    narrow = jit_target()._replace(vector_bytes=16, vector_registers=16, l2_bytes=32768)
    assert_same(compiled(module, narrow)(*arrays)[0], causal(*arrays), atol=2e-5)
    assert "kernel.attend" not in print_module(lower(module, named_target("cortex-m4"), "kernel"))
