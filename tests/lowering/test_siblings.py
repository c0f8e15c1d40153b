"""Maps over one shape share a kernel, unless one needs what another writes elsewhere."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.lowering.pipeline import lower
from support.graphs import count, whole_numbers


def moments(w, m, v, g):
    m += (g - m) * 0.5
    v += (g * g - v) * 0.25
    w -= m / (np.abs(v) + 1)


def side_by_side(w, m, v, g):
    shared = g * g + m
    w[:, :48], w[:, 48:] = (shared + 1)[:, :48], (shared - v)[:, :48]


def gates(w, m, v, g):
    both = np.concatenate([g[:, :32] * m[:, :32], g[:, 32:64] + 1, v[:, :32] * 2], axis=1)
    w[...] = both[::-1]


def shifted(w, m, v, g):
    m[:, :-1] = g[:, :-1] * 2
    v[:, :-1] = m[:, 1:] + 1
    g[:, 1:] = v[:, :-1]


def overlapping_rows(w, m, v, g):
    w[:-1, :48] = g[1:, :48]
    w[1:, 16:64] = g[1:, 48:]


def wrapping_around(w, m, v, g):
    flat = w.reshape(-1)
    flat[:3552].reshape(37, 96)[:, :48] = g[:37, :48]
    flat[64:3616].reshape(37, 96)[:, :48] = g[:37, 48:]


def launches(function):
    arrays = [whole_numbers(39, 96, seed=seed) for seed in range(4)]
    expected, compiled = [x.copy() for x in arrays], gk.function(function)
    function(*expected)
    compiled(*arrays)
    np.testing.assert_array_equal(arrays, expected)
    graph = compiled.get_concrete_function(*arrays).standalone_module()
    return count(lower(graph, jit_target(), "kernel"), "kernel.launch")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (moments, 1),
        (side_by_side, 2),
        (gates, 2),
        (shifted, 2),
        (overlapping_rows, 2),
        (wrapping_around, 2),
    ],
)
def test_launches(function, expected):
    assert launches(function) == expected


def test_what_only_the_next_map_reads_needs_no_memory():
    def two_results(x):
        shared = np.exp(x)
        return shared + 1, shared * 2

    x, compiled = whole_numbers(5000), gk.function(two_results)
    np.testing.assert_allclose(compiled(x), two_results(x), rtol=1e-6)
    kernels = lower(compiled.get_concrete_function(x).standalone_module(), jit_target(), "kernel")
    assert (count(kernels, "kernel.launch"), count(kernels, "kernel.alloc")) == (1, 0)
