"""Neither compiling nor calling keeps anything."""

import gc
import sys
from contextlib import suppress

import numpy as np
import pytest

import graphkiln as gk
from support.alone import run_alone
from support.memory import resident_megabytes


def compile_and_drop(count):
    def cycle(n):
        weights = np.full(3 + n % 40, n + 0.5)

        def program(x):
            return x * weights + n if x[0] > 0 else x - n

        function, x = gk.function(program), np.ones_like(weights)
        for _ in range(3):
            np.testing.assert_equal(function(x), program(x))

    for n in range(20):
        cycle(-n)
    before = resident_megabytes()
    for n in range(count):
        cycle(n)
    print(resident_megabytes() - before)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("count", "megabytes"),
    [pytest.param(400, 3, marks=pytest.mark.slow), pytest.param(2000, 10, marks=pytest.mark.full)],
)
def test_dropped_functions_give_their_memory_back(count, megabytes):
    assert float(run_alone(compile_and_drop, count, timeout=1200)) < megabytes


OFFSETS, LABEL = np.arange(4.0), "a label that is returned"


def everything(x, pair, *, i):
    x[0] = pair[0][i]
    return {"new": x + OFFSETS, "same": x, "view": x[1:], "scalar": x[1] * pair[1], "text": LABEL}


@pytest.mark.parametrize("calls", [20_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_calls_leak_no_reference(calls):
    """Most calls are plain. One in fifty copies an argument, fails, or calls back into Python."""
    function, masked = gk.function(everything), gk.function(lambda x: x[x > 0])
    called_back = gk.function(lambda x: gk.numpy_function(np.cos, [x], np.float64))
    x, strided, i, far = np.ones(4), np.ones(8)[::2], np.int64(1), np.int64(9)
    pair = np.ones(4), 2.5
    watched = [x, strided, i, far, pair, *pair, OFFSETS, LABEL, x.dtype, np.float64, None, True]

    def counts(rounds):
        for _ in range(rounds):
            for _ in range(196):
                function(x, pair, i=i)
            function(strided, pair, i=i), masked(x), called_back(x)
            with suppress(IndexError):
                function(x, pair, i=far)
        gc.collect()
        # Python keeps the names of attributes, up to a limit.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return np.array([*map(sys.getrefcount, watched), sys.getallocatedblocks()])

    counts(5)
    change = -counts(5) + counts(calls // 200)
    # Anything that is leaked at all is leaked at least once a round.
    assert abs(change).max() < 50, change
