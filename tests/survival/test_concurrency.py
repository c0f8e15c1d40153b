"""Threads, re-entry, forks and exits."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from unittest import mock

import numpy as np

import graphkiln as gk
from graphkiln.frontend.trace import Trace
from support.alone import run_alone

THREADS = 8
LARGE = np.linspace(0, 1, 300_000)


def settle(x, scale, label=""):
    while x.max() > 1:
        x = x / 2
    return np.sort(x)[::2] * scale


def smooth(x):
    return np.exp(-x * x).sum()


def in_eight_threads():
    sys.setswitchinterval(1e-5)
    shared, threaded, start = gk.function(settle), gk.function(smooth), threading.Barrier(THREADS)

    def work(k):
        own = gk.function(lambda x: x * k + 1)
        start.wait()
        for turn in range(6):
            x = np.arange(9.0 + (k + turn) % 5, 0, -1, ("f4", "f8")[turn % 2])
            np.testing.assert_equal(shared(x, k % 2), settle(x, k % 2))
            np.testing.assert_equal(own(x[:4]), x[:4] * k + 1)
            np.testing.assert_allclose(threaded(LARGE + k), smooth(LARGE + k), rtol=1e-12)

    with ThreadPoolExecutor(THREADS) as threads:
        print(len(list(threads.map(work, range(THREADS)))))


def test_eight_threads_trace_and_call_at_once():
    assert run_alone(in_eight_threads, GRAPHKILN_THREADS="3") == "8"


def pausing_in_each_trace(pause):
    """The function itself cannot pause, since a sleep or a lock is refused there."""
    enter = Trace.__enter__
    return mock.patch.object(Trace, "__enter__", lambda trace: (pause(), enter(trace))[1])


def test_threads_that_arrive_during_a_trace_wait_for_it():
    function = gk.function(lambda x: x * 2)
    with pausing_in_each_trace(lambda: time.sleep(0.1)), ThreadPoolExecutor(THREADS) as threads:
        results = list(threads.map(function, np.arange(THREADS)))
    assert results == [2 * k for k in range(THREADS)]
    assert function.experimental_get_tracing_count() == 1


def test_a_callback_calls_the_function_that_called_it():
    def nested(x, depth):
        before = np.cumsum(np.cos(x))
        if depth > 0:
            inner = gk.numpy_function(function, [x + 1, depth - 1], gk.TensorSpec(x.shape, x.dtype))
            before = before + np.asarray(inner)
        return before[::-1].cumsum()

    def expected(x, depth):
        inner = expected(x + 1, depth - 1) if depth else 0
        return (np.cumsum(np.cos(x)) + inner)[::-1].cumsum()

    function = gk.function(nested)
    for _ in range(3):
        np.testing.assert_allclose(function(LARGE, np.int64(3)), expected(LARGE, 3), rtol=1e-9)


def test_a_callback_traces_and_fails():
    def inner(x):
        return gk.function(lambda x, i: x[i] * x)(x, int(x[0]))

    outer = gk.function(lambda x: gk.numpy_function(inner, [x + 1], gk.TensorSpec([3], x.dtype)))
    for first in 0, 7, 1:
        x = np.array([first, 2.0, 3.0])
        try:
            np.testing.assert_equal(outer(x).numpy(), (x + 1)[first + 1] * (x + 1))
        except IndexError as error:
            assert first == 7 and "out of bounds" in str(error)
        else:
            assert first != 7


def _child_status(work):
    if (child := os.fork()) == 0:
        signal.alarm(120)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1]


def fork_after_threads_and_while_compiling():
    threaded, busy, stop = gk.function(smooth), gk.function(settle), threading.Event()

    def use_everything():
        np.testing.assert_allclose(threaded(LARGE), smooth(LARGE), rtol=1e-12)
        x = np.arange(5, dtype="i2")
        np.testing.assert_equal(busy(x * 1.0, -1), settle(x * 1.0, -1))
        np.testing.assert_equal(gk.function(np.cumsum)(x), np.cumsum(x))

    def compile_on():
        while not stop.is_set():
            # A new label makes a new trace of the function that the child calls too.
            busy(np.arange(5.0), 2, os.urandom(8).hex())
            gk.function(smooth)(LARGE)

    threaded(LARGE)
    print(_child_status(use_everything))
    (compiling := threading.Thread(target=compile_on)).start()
    for pause in range(5):
        stop.wait(0.013 * pause)
        print(_child_status(use_everything))
    assert compiling.is_alive()
    stop.set()


def test_forks():
    statuses = run_alone(fork_after_threads_and_while_compiling, GRAPHKILN_THREADS="2")
    assert statuses.split() == ["0"] * 6


def fork_while_a_lock_is_held():
    from llvmlite.binding import ffi

    inside, function = threading.Event(), gk.function(lambda x: x * 2)

    def pause():
        if not inside.is_set():
            inside.set()
            time.sleep(0.2)

    def in_llvm():
        with ffi.lib._lock:
            pause()

    def in_a_trace():
        with pausing_in_each_trace(pause):
            call(np.int16)

    def call(dtype):
        assert function(dtype(3)) == 6

    call(np.int8)
    for holder in in_llvm, in_a_trace:
        inside.clear()
        (thread := threading.Thread(target=holder)).start()
        assert inside.wait(60)
        print(_child_status(lambda: call(np.int32)))
        thread.join()


def test_a_fork_while_another_thread_is_inside_llvm_or_a_trace():
    assert run_alone(fork_while_a_lock_is_held, GRAPHKILN_CACHE="0").split() == ["0", "0"]


def fork_during_an_import():
    importing = threading.Event()

    class Slow:
        def find_spec(self, name, *_):
            if name.endswith("routines.sorting"):
                spec = PathFinder.find_spec(name, *_)
                run = spec.loader.exec_module
                spec.loader.exec_module = lambda x: (importing.set(), time.sleep(0.3), run(x))
                return spec

    def sort():
        np.testing.assert_equal(gk.function(lambda x: np.sort(x))(LARGE[::-1]), LARGE)

    sys.meta_path.insert(0, Slow())
    threading.Thread(target=sort).start()
    assert importing.wait(60)
    print(_child_status(sort))


def test_a_fork_waits_for_a_module_that_another_thread_is_loading():
    assert run_alone(fork_during_an_import) == "0"


def exit_while_others_work():
    def forever(x):
        while x[0] >= 0:
            x = np.cos(x)
        return x

    endless, threaded, started = gk.function(forever), gk.function(smooth), threading.Event()
    endless(-LARGE - 1)

    def call_on():
        while True:
            threaded(LARGE)
            started.set()

    threading.Thread(target=endless, args=[LARGE], daemon=True).start()
    threading.Thread(target=call_on, daemon=True).start()
    started.wait()
    print("leaving")


def test_exit_with_workers_and_calls_running():
    assert run_alone(exit_while_others_work, GRAPHKILN_THREADS="3") == "leaving"
