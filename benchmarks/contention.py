"""How the thread pool copes with too few cores: `python benchmarks/contention.py`.

Each figure is the time of a call with the pool, over its time on one thread in the same conditions.
Calls follow each other at once, apart from the last row's. Linux only.
"""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

SECONDS, ROUNDS = 0.08, 5
SIZES = (1 << 15, 1 << 18, 1 << 21)


class Situation(NamedTuple):
    name: str
    threads: int
    cores: int
    busy_loops: int = 0
    processes: int = 1
    pause: float = 0


def situations(cores):
    return [
        Situation("idle", cores, cores),
        Situation("2 threads on one core", 2, 1),
        Situation("8 threads on one core", 8, 1),
        Situation("4 threads on each core", 4 * cores, cores),
        Situation("half of the cores busy", cores, cores, busy_loops=max(cores // 2, 1)),
        Situation("all cores busy", cores, cores, busy_loops=cores),
        Situation("3 such processes", cores, cores, processes=3),
        Situation("2 ms between calls", cores, cores, pause=0.002),
    ]


def serve():
    """Answers each line, of a size, a pause and cores, with the mean seconds of a call."""
    import numpy as np

    import graphkiln as gk

    def layers(x):
        for _ in range(4):
            x = np.tanh(x + x[::-1])
        return x

    function = gk.function(layers, reduce_retracing=False)
    arrays = {size: np.linspace(-1, 1, size, dtype=np.float32) for size in SIZES}
    for x in [*arrays.values()] * 3:
        function(x)
    print(flush=True)
    for line in sys.stdin:
        size, pause, *cores = line.split()
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), map(int, cores))
        x, times, end = arrays[int(size)], [], time.perf_counter() + SECONDS
        while (start := time.perf_counter()) < end:
            function(x)
            times.append(time.perf_counter() - start)
            if float(pause):
                time.sleep(float(pause))
        print(sum(times) / len(times), flush=True)


def start(stack, *arguments, **variables):
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(
        subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)
    )
    stack.callback(process.kill)
    return process


def seconds(servers, size, situation, cores):
    for server in servers:
        print(size, situation.pause, *cores[: situation.cores], file=server.stdin, flush=True)
    return statistics.harmonic_mean([float(server.stdout.readline()) for server in servers])


def compare(teams, size, situation, cores):
    rounds = [[seconds(team, size, situation, cores) for team in teams] for _ in range(ROUNDS)]
    ratio = statistics.median(pool / one for pool, one in rounds)
    return f"{ratio:.2f} of {statistics.median(one for _, one in rounds) * 1e6:6.0f} µs"


def main():
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:

        @cache
        def server(threads, _number):
            process = start(stack, __file__, "serve", GRAPHKILN_THREADS=str(threads))
            process.stdout.readline()
            return process

        print(f"{'elements':24}", *(f"{size:>20,}" for size in SIZES))
        for situation in situations(len(cores)):
            teams = [
                [server(threads, n) for n in range(situation.processes)]
                for threads in (situation.threads, 1)
            ]
            with ExitStack() as load:
                for _ in range(situation.busy_loops):
                    start(load, "-S", "-c", "while True: pass")
                cells = [compare(teams, size, situation, cores) for size in SIZES]
            print(f"{situation.name:24}", *(f"{cell:>20}" for cell in cells), flush=True)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
