"""Results and workspaces lie in recycled memory, and still belong to the caller."""

import gc
import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import graphkiln as gk
from graphkiln.codegen.runtime.recycling import recycler, release

MEGABYTE = 1 << 20


def warm(function, *arguments):
    compiled = gk.function(function)
    for _ in range(3):
        compiled(*arguments)
    return compiled


@pytest.fixture(scope="module")
def double():
    compiled = gk.function(lambda x: x * 2, input_signature=[gk.TensorSpec([None], "float64")])
    for _ in range(3):
        compiled(np.ones(3))
    return lambda x: np.asarray(compiled(x))


def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def test_repeated_calls_touch_no_new_pages():
    def spread(x):
        running = np.cumsum(x)
        return running[::-1] + running, x + 1

    # The C library maps arrays of this size anew each time. The argument has to be copied, too.
    x = np.ones(9_000_000)[::2]
    compiled = warm(spread, x)
    counts = []
    for _ in range(5):
        before = faults()
        compiled(x)
        counts.append(faults() - before)
    assert min(counts) < 8


def test_a_live_result_or_view_is_never_overwritten(double):
    whole, view = double(np.full(50_000, 1.0)), double(np.full(50_000, 2.0))[10::7]
    exported = memoryview(double(np.full(50_000, 3.0)))
    addresses = {double(np.zeros(50_000)).ctypes.data for _ in range(10)}
    assert len(addresses) < 10
    assert (whole == 2).all() and (view == 4).all() and set(exported) == {6}


def test_a_result_is_an_ordinary_aligned_array():
    x = np.arange(60_000.0)
    result = warm(lambda x: x + 1, x)(x)
    assert get_handler_name(result) == "graphkiln" != get_handler_name()
    assert result.flags.owndata and result.base is None and result.ctypes.data % 64 == 0
    result.resize(200_000, refcheck=False)
    np.testing.assert_array_equal(result, np.concatenate([x + 1, np.zeros(140_000)]))
    result.resize(3, refcheck=False)
    assert result.tolist() == [1, 2, 3]


def test_a_small_result_does_not_hold_a_large_block(double):
    release()
    large = double(np.ones(MEGABYTE)).ctypes.data
    assert double(np.ones(10_000)).ctypes.data != large


def test_a_small_workspace_leaves_a_large_block_to_the_result():
    def scaled(x):
        return x * np.cumsum(x[:1000])[-1]

    x = np.ones(MEGABYTE)
    release()
    compiled = warm(scaled, x)
    compiled(x)
    assert recycler().spare_bytes < 12 * MEGABYTE


def test_threads_never_share_a_block(double):
    def hammer(number):
        sizes = np.random.default_rng(number).integers(5_000, 9_000, 300)
        results = (double(np.full(size, float(number))) for size in sizes)
        return all((result == 2 * number).all() for result in results)

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(hammer, range(4)))


def test_sizes_that_never_recur_do_not_pile_up(double):
    release()
    for step in range(11):
        double(np.zeros(int(MEGABYTE / 4 * 1.3**step)))
    # All of them together take 112 MB, and the last 28.
    assert recycler().spare_bytes < 96 * MEGABYTE


def test_dropping_a_function_frees_the_spare_memory():
    gc.collect()
    compiled = warm(lambda x: x - 1, np.ones(MEGABYTE))
    result = compiled(np.ones(MEGABYTE))
    assert get_handler_name(result) == "graphkiln"
    del result, compiled
    gc.collect()
    assert recycler().spare_bytes == 0


@pytest.mark.slow
def test_memory_that_lies_unused_is_freed(double):
    double(np.ones(MEGABYTE))
    deadline = time.monotonic() + 60
    while recycler().spare_bytes > MEGABYTE:
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_without_spare_memory(double):
    kept = double(np.ones(MEGABYTE))
    double(np.ones(MEGABYTE))
    if (child := os.fork()) == 0:
        try:
            is_empty = recycler().spare_bytes == 0
            os._exit(not (is_empty and (double(kept) == 4).all() and (kept == 2).all()))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
