"""What is fused, shared and updated in place. Each program is also checked against NumPy."""

import sys

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import named_target
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.signature import Signature
from graphkiln.lowering.pipeline import lower
from support.graphs import assert_runs_like_numpy, count, graph_of, tensor, whole_numbers

TARGET = named_target("x86-64-v3")


def lowered(function, *arguments, to="kernel"):
    compiled = gk.function(function)
    expected = function(*(x.copy() for x in arguments))
    np.testing.assert_allclose(
        compiled(*(x.copy() for x in arguments)), expected, rtol=1e-5, atol=1e-5
    )
    return lower(compiled.get_concrete_function(*arguments).standalone_module(), TARGET, to)


def workspace_bytes(function, *arguments):
    return Signature.of(lowered(function, *arguments, to="loops").entry).workspace_bytes


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def nearest(x):
    return ((x[:, None, :] - x[None, :50, :] * 1) ** 2).sum(-1).argmin(1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tanh(x * 2 + 1) / (1 + x * x),
        lambda x: (x[1:, ::2].T * 3).sum(1),
        lambda x: np.where(np.tri(*x.shape, dtype=bool), x, 0),
        lambda x: np.maximum(x @ x.T + x[:, 0], 0),
        lambda x: (x.reshape(7, 29, 90) @ x[:90]) * x[0],
        softmax,
        layer_norm,
        nearest,
    ],
)
def test_one_kernel_does_it_all(function):
    assert count(lowered(function, whole_numbers(203, 90)), "kernel.launch") == 1


def test_softmax_computes_each_exponential_once_and_keeps_only_a_row():
    x = whole_numbers(203, 96)
    assert count(lowered(softmax, x), "graph.exp") == 1
    assert workspace_bytes(softmax, x) == x[0].nbytes


def test_broadcast_work_is_not_repeated():
    module = lowered(lambda x: x + np.exp(x[0]), whole_numbers(203, 90))
    assert count(module, "kernel.launch") == 2


def test_contiguous_axes_become_one_loop():
    assert count(lowered(lambda x: x * 2, whole_numbers(100, 7, 3)), "kernel.for") == 1


def layers(x, w):
    for _ in range(4):
        x = np.maximum(x @ w, 0) / 8
    return x


def test_equal_layers_share_one_kernel():
    module = lowered(layers, whole_numbers(70, 40), whole_numbers(40, 40))
    assert (count(module, "kernel.launch"), count(module, "kernel.contract")) == (4, 1)


def test_a_chain_needs_two_buffers_at_a_time():
    def chain(x):
        for _ in range(4):
            x = x.cumsum(0) % 5
            x = x[::-1] - x
        return x

    x = whole_numbers(64, 100)
    assert workspace_bytes(chain, x) <= 2 * x.nbytes


def test_updates_are_stores():
    def fill(x):
        y = x * 2
        y[3] = 0
        y[:, 5] += 1
        y[10:20] = x[20:30]
        return y

    assert workspace_bytes(fill, whole_numbers(203, 90)) == 0


def test_a_stencil_swaps_its_buffers():
    def smooth(u):
        u = u.copy()
        for _ in range(1000):
            u[1:-1] = (u[2:] + u[:-2]) / 2
        return u

    module = lowered(smooth, whole_numbers(500))
    (loop,) = (op for op in module.entry.body.ops if op.regions)
    inside = [op.kind.name for op in loop.walk()]
    assert (inside.count("kernel.launch"), inside.count("kernel.swap")) == (1, 1)


def test_tiny_arrays_need_no_kernel_and_no_workspace():
    def spin(x):
        for _ in range(1000):
            x = np.tanh(x @ x.T + x)
        return x

    x = whole_numbers(4, 4, dtype=np.float64)
    assert count(lowered(spin, x), "kernel.launch") == 0
    assert workspace_bytes(spin, x) == 0


def test_a_write_reaches_the_caller_although_a_later_check_fails():
    @gk.function
    def write_then_read(x, i):
        x[1:] += 1
        x[0] = x[i]

    x = np.zeros(300)
    with pytest.raises(IndexError):
        write_then_read(x, np.int64(300))
    np.testing.assert_array_equal(x, np.arange(300) > 0)


def test_a_long_chain_does_not_exhaust_the_stack():
    def chain(x):
        for k in [1, 2, 3] * 250:
            x = (x + k)[::-1]
        return x

    assert count(lowered(chain, whole_numbers(2000)), "kernel.launch") > 1


def test_a_long_chain_is_lowered_from_deep_in_the_callers_stack():
    def body(b, x):
        for _ in range(300):
            x = b.emit(ew.subtract, b.constant(1, "f4"), x)
        return x

    def descend(frames):
        if frames:
            return descend(frames - 1)
        return assert_runs_like_numpy(graph_of(body, tensor(100)), whole_numbers(100))

    descend(sys.getrecursionlimit() - 550)


def test_a_join_that_is_only_a_part_of_another_needs_no_memory():
    def function(x):
        inner = np.concatenate([x, -x], 1)
        x += 1
        return np.pad(inner, ((1, 2), (3, 0)))

    x, same = whole_numbers(30, 41), whole_numbers(30, 41)
    compiled_function = gk.function(function)
    np.testing.assert_array_equal(compiled_function(x), function(same), strict=True)
    assert "workspace memory: 0 bytes" in compiled_function.explain()
