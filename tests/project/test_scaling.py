"""The work of a first call grows in step with the graph. It is counted in calls, and not timed."""

import cProfile
import gc
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.collector import collector_paused
from graphkiln.lowering.loops import forks

SHAPES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/startup.py"))["SHAPES"]


def python_calls_per_op(shape, steps):
    program, arguments = SHAPES[shape](steps)
    function, profile = gk.function(program, autograph=False), cProfile.Profile()
    profile.runcall(function, *arguments)
    ops = function.get_concrete_function(*arguments).graph.get_operations()
    return sum(entry.callcount for entry in profile.getstats()) / len(ops)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_ops_take_at_most_eleven_times_the_calls(shape, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_VERIFY", "0")
    # Otherwise a short program is spared the search for forks, up to a length that varies by CPU.
    monkeypatch.setattr(forks, "HANDOVER", 0)
    python_calls_per_op(shape, 2)
    assert python_calls_per_op(shape, 150) <= 1.1 * python_calls_per_op(shape, 15)


def test_long_runs_of_kernels_on_many_arrays_are_right():
    def program(arrays):
        return [np.cumsum(x) for x in arrays]

    arrays, function = [np.arange(100) * k for k in range(70)], gk.function(program)
    for _ in range(3):
        np.testing.assert_array_equal(function(arrays), program(arrays))
    assert "callbr" in function.get_concrete_function(arrays).dump("llvm")
    assert "\tbl\t" in function.get_concrete_function(arrays).dump("asm", "aarch64")


def test_the_collector_is_left_as_it_was_found():
    with pytest.raises(KeyError), collector_paused():
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()
    gc.disable()
    try:
        gk.function(lambda x: x + 1)(np.ones(2))
        assert not gc.isenabled()
    finally:
        gc.enable()
