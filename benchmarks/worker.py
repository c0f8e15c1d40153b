"""A process that measures one peer, and is idle whenever it is not asked for anything."""

import multiprocessing
import statistics
import time
import timeit
from contextlib import suppress
from pathlib import Path

import numpy as np
from peers import PEERS
from programs import start_up
from workloads import WORKLOADS

PATIENCE_SECONDS = 240


class Failed(Exception):
    """A peer refused a workload, or got it wrong."""


def _build(name):
    return WORKLOADS[name].build(np.random.default_rng(0))


def _timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _resident_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def _bytes_in(tree):
    if isinstance(tree, np.ndarray):
        return tree.nbytes
    return sum(map(_bytes_in, tree.values() if isinstance(tree, dict) else tree))


class Measurements:
    """What a worker can be asked."""

    def __init__(self, peer):
        self.peer = peer
        self.started = False

    def _wrap(self, name, program, arguments):
        return WORKLOADS[name].peers[self.peer](program, arguments)

    def _start(self):
        if not self.started and self.peer in PEERS:
            PEERS[self.peer](start_up, [np.zeros(5)])()
            self.started = True

    def first_call(self, name):
        """The results and the seconds of the first call, with one-off costs paid before."""
        self._start()
        self.call = self._wrap(name, *_build(name))
        result, seconds = _timed(self.call)
        results = self.call.outcome() if hasattr(self.call, "outcome") else [np.array(result)]
        # A peer may set up its fast way of being called only when it is called again.
        self.call()
        return results, seconds

    def steady_call(self, budget):
        """The median seconds of a call, over batches of at least a millisecond."""
        timer, count, deadline = timeit.Timer(self.call), 1, time.perf_counter() + budget
        while (seconds := timer.timeit(count)) < 1e-3:
            count *= 4
        samples = []
        while time.perf_counter() < deadline:
            samples.append(timer.timeit(count))
        return statistics.median(samples or [seconds]) / count

    def fresh_start(self, name):
        """The seconds from before the peer is imported to the first result, and to the second."""
        program, arguments = _build(name)
        call, importing = _timed(lambda: self._wrap(name, program, arguments))
        first = importing + _timed(call)[1]
        return first, first + _timed(call)[1]

    def memory(self, name):
        """The bytes of the arguments, and how far compiling and calling raise resident memory."""
        self._start()
        program, arguments = _build(name)
        # Linux then forgets the peak so far.
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident_bytes("VmRSS")
        call = self._wrap(name, program, arguments)
        for _ in range(3):
            call()
        return _bytes_in(arguments), _resident_bytes("VmHWM") - before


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
            question, argument = connection.recv()
            try:
                answer = getattr(measurements, question)(argument)
            except (Exception, SystemExit) as error:
                answer = Failed(f"{type(error).__name__}: {error}")
            _wait_until_idle()
            connection.send(answer)


class Worker:
    """Starts its process when first asked, and again if it has died."""

    def __init__(self, peer):
        self.peer = peer
        self.process = None

    def ask(self, question, argument):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(self.peer, theirs), daemon=True)
            self.process.start()
            theirs.close()
        try:
            self.connection.send((question, argument))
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
