"""A process that measures one peer, and is idle whenever it is not asked for anything."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import statistics
import sys
import time
import timeit
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import peers
from workloads import START_UP, WORKLOADS

PATIENCE_SECONDS = 900
_WARM_UP_CALLS, _WARM_UP_SECONDS = 50, 0.4
# As NumPy and glibc place a large array.
_HUGE_PAGES_FROM, _MALLOC_HEADER = 4 << 20, 16
ENVIRONMENT = {
    "GRAPHKILN_CACHE": "0",
    # TensorFlow's notices, and the helper processes of torch.compile, would spoil the report.
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


class Failed(Exception):
    """A peer refused a workload, or got it wrong."""


def _resident_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def _forget_peak():
    """Also returns freed memory to Linux, since reusing it would not show."""
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def _keep_freed_memory():
    """So that no peer's time depends on whether glibc happens to return its results' pages."""
    with suppress(AttributeError):
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 32 << 20)


def _on_fresh_pages(tree):
    """Large arrays as a new process has them. Reused memory may or may not have huge pages."""
    if type(tree) is dict:
        return {key: _on_fresh_pages(x) for key, x in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map(_on_fresh_pages, tree))
    if sys.platform != "linux" or tree.nbytes < _HUGE_PAGES_FROM or not tree.flags.c_contiguous:
        return tree
    memory = mmap.mmap(-1, _MALLOC_HEADER + tree.nbytes, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    copy = np.ndarray(tree.shape, tree.dtype, memory, _MALLOC_HEADER)
    copy[...] = tree
    return copy


def _bytes_in(tree):
    if isinstance(tree, np.ndarray):
        return tree.nbytes
    return sum(map(_bytes_in, tree.values() if isinstance(tree, dict) else tree))


def _median_seconds(call, budget):
    """Over batches of at least a millisecond."""
    timer, count, deadline = timeit.Timer(call), 1, time.perf_counter() + budget
    while (seconds := timer.timeit(count)) < 1e-3:
        count *= 4
    samples = []
    while time.perf_counter() < deadline:
        samples.append(timer.timeit(count))
    return statistics.median(samples or [seconds]) / count


def _warm_up(call):
    """A heap of aligned results grows for some dozens of calls, each with its page faults."""
    deadline = time.perf_counter() + _WARM_UP_SECONDS
    for _ in range(_WARM_UP_CALLS):
        if timeit.timeit(call, number=1) > _WARM_UP_SECONDS / 10 or time.perf_counter() > deadline:
            return


class Measurements:
    """What a worker can be asked."""

    def __init__(self, peer):
        self.peer = peer

    def _prepare(self, workload, place=lambda tree: tree):
        self.call = None
        self.arguments = place(workload.build(np.random.default_rng(0)))
        return peers.prepare(self.peer, workload, self.arguments)

    def choose(self, name, budget):
        """Keep the quickest spelling. Give its results, their bytes with the arguments', its
        place among the spellings and its rough time."""
        _keep_freed_memory()
        calls, to_arrays = self._prepare(WORKLOADS[name], _on_fresh_pages)
        tried = []
        for place, call in enumerate(calls):
            results = to_arrays(call())
            if budget:
                _warm_up(call)
            tried.append((_median_seconds(call, budget), place, results))
        seconds, place, results = min(tried)
        self.call = calls[place]
        return results, _bytes_in([self.arguments, results]), place, seconds

    def time(self, budget):
        return _median_seconds(self.call, budget)

    def start_up(self):
        """Pay for what every program needs. A fast way of being called may be set up late."""
        (call,), _ = self._prepare(START_UP)
        for _ in range(3):
            call()

    def cold(self, name, spelling):
        """The first call and the memory of a workload, for a process that has only started up."""
        call = self._prepare(WORKLOADS[name])[0][spelling]
        if sys.platform != "linux":
            return {"first_call": timeit.timeit(call, number=1)}
        _forget_peak()
        resident, anonymous = _resident_bytes("VmRSS"), _resident_bytes("RssAnon")
        first_call = timeit.timeit(call, number=1)
        call()
        peak = _resident_bytes("VmHWM")
        _forget_peak()
        call()
        running = _resident_bytes("VmHWM")
        return {
            "first_call": first_call,
            "peak": max(peak, running) - resident,
            "running": max(0, running - _resident_bytes("RssFile") - anonymous),
        }


def _wait_until_idle():
    """Thread pools spin for a while after their last task, which would slow the next peer."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def _serve(peer, connection):
    measurements = Measurements(peer)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            question, arguments = connection.recv()
            try:
                answer = getattr(measurements, question)(*arguments)
            except (Exception, SystemExit) as error:
                answer = Failed(f"{type(error).__name__}: {error}")
            _wait_until_idle()
            connection.send(answer)


class Worker:
    """Starts its process when first asked, and again if it has died."""

    def __init__(self, peer, **environment):
        self.peer, self.environment = peer, ENVIRONMENT | environment
        if peer.startswith("torch"):
            # Two of its spinning threads may else share a core, and take milliseconds to meet.
            self.environment["OMP_PROC_BIND"] = "true"
        self.process = None

    def ask(self, question, *arguments):
        self.send(question, *arguments)
        return self.receive()

    def send(self, question, *arguments):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(self.peer, theirs), daemon=True)
            with mock.patch.dict(os.environ, self.environment):
                self.process.start()
            theirs.close()
        # `receive` notices a dead process.
        with suppress(OSError):
            self.connection.send((question, arguments))

    def receive(self):
        try:
            if not self.connection.poll(PATIENCE_SECONDS):
                raise TimeoutError
            answer = self.connection.recv()
        except (EOFError, OSError) as error:
            self.close()
            hung = isinstance(error, TimeoutError)
            raise Failed("no answer in time" if hung else "the process died") from None
        if isinstance(answer, Failed):
            raise answer
        return answer

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None
