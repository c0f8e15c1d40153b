"""How long a new process takes to its first result, and how compile time grows with a graph.

python benchmarks/startup.py start
python benchmarks/startup.py scaling [--size N] [SHAPE ...]
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import graphkiln as gk

SMALL_PROGRAM = """
import numpy as np
import graphkiln as gk

@gk.function
def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)

assert abs(softmax(np.arange(32.0).reshape(4, 8)).sum() - 4) < 1e-9
"""


def run_process(script, cache):
    """Seconds on the clock, and of CPU time."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [sys.executable, script], env={**os.environ, "GRAPHKILN_CACHE": cache}, check=True
    )
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_times(runs):
    """The median seconds on the clock and of CPU time, for each kind of new process."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "only_numpy.py").write_text("import numpy")
        (folder / "only_import.py").write_text("import graphkiln")
        (folder / "small.py").write_text(SMALL_PROGRAM)
        rows = {
            "import numpy": (folder / "only_numpy.py", "0"),
            "import graphkiln": (folder / "only_import.py", "0"),
            "first result, warm cache": (folder / "small.py", str(folder / "cache")),
            "first result, no cache": (folder / "small.py", "0"),
        }
        # In turns, so that all meet the same noise. The first round fills the caches.
        rounds = [[run_process(*row) for row in rows.values()] for _ in range(runs + 1)][1:]
    return {
        label: tuple(map(statistics.median, zip(*row, strict=True)))
        for label, row in zip(rows, zip(*rounds, strict=True), strict=True)
    }


def print_start_times(runs):
    times = start_times(runs)
    base_wall, base_cpu = times["import numpy"]
    print(f"{'new process':26} {'wall ms':>8} {'ratio':>6} {'CPU ms':>8} {'ratio':>6}")
    for label, (wall, cpu) in times.items():
        print(
            f"{label:26} {wall * 1e3:8.0f} {wall / base_wall:6.2f} "
            f"{cpu * 1e3:8.0f} {cpu / base_cpu:6.2f}"
        )


def vectors(count, size=256):
    return [np.full(size, number / count, np.float32) for number in range(count)]


def chain(n):
    def program(x):
        for k in range(n):
            x = np.tanh(x * (1 + k / n) + 0.5)
        return x

    return program, vectors(1)


def layers(n):
    def program(x, weights):
        for w in weights:
            x = np.maximum(x @ w + 0.1, 0)
        return x

    return program, (np.ones((16, 32), np.float32), [x.reshape(32, 32) for x in vectors(n, 1024)])


def outputs(n):
    return lambda x: [x * (k + 0.5) + 1 for k in range(n)], vectors(1)


def live_arrays(n):
    def program(x):
        kept = []
        for _ in range(n):
            kept.append(x := np.cumsum(x) * 0.01)
        for earlier in reversed(kept):
            x = np.cumsum(x - earlier)
        return x

    return program, vectors(1)


def updates(n):
    def program(states, x):
        for state in states:
            state[1:] += x[:-1] * state[1:]

    return program, (vectors(n), *vectors(1))


def element_writes(n):
    def program(x):
        y = x.copy()
        for k in range(n):
            y[k + 1] = y[k] * 0.5 + x[k]
        return y

    return program, vectors(1, n + 100)


def scalars(n):
    def program(x):
        a, b = x[0], x[1]
        for _ in range(n):
            a, b = a * b + 0.25, a - b * 0.5
        return a + b

    return program, vectors(1)


def branches(n):
    def program(x):
        for k in range(n):
            x = gk.cond(x.sum() > k, lambda x=x: x * 0.5, lambda x=x: x + 1)
        return x

    return program, vectors(1)


def loops(n):
    def program(x):
        for k in range(n):
            (x,) = gk.while_loop(lambda x, k=k: x[0] < k, lambda x: (x + 0.5,), (x,))
        return x

    return program, vectors(1)


def checks(n):
    def program(x, at):
        for k in range(n):
            x = x + x[at[k]]
        return x

    return program, (*vectors(1), np.zeros(n, np.int64))


def gradient(n):
    forward, (x, weights) = layers(n)
    return gk.grad(lambda weights, x: forward(x, weights).sum()), (weights, x)


def normalisations(n):
    def program(x):
        for _ in range(n):
            x = x - x.mean(axis=-1, keepdims=True) * x
        return x

    return program, (np.zeros((16, 64), np.float32),)


def unrolled(n):
    """A Python loop, in which no two kernels are equal."""

    def program(x):
        for k in range(n):
            x = np.concatenate([x[k % 7 :], x[: k % 7]]) * (1 + k / n) - x.max()
        return x

    return program, vectors(1)


def tiny_arrays(n):
    def program(a, x):
        for _ in range(n):
            x = a @ x + np.sqrt(np.abs(x))
        return x

    return program, (np.eye(3) / 2, np.ones(3))


def loop_body(n):
    forward, arguments = scalars(n)

    def program(x):
        return gk.while_loop(lambda y: y[0] < 1, lambda y: (y + 1 + 0 * forward(y),), (x,))

    return program, arguments


def masked_writes(n):
    def program(x):
        y = x.copy()
        for k in range(n):
            gk.cond(y[k % 100] > k, lambda: y.__imul__(0.5), lambda: y)
        return y

    return program, vectors(1)


def variables(n):
    weights = [gk.Variable(x) for x in vectors(n)]

    def program(x):
        with gk.GradientTape() as tape:
            loss = sum((w * x).sum() for w in weights)
        for w, slope in zip(weights, tape.gradient(loss, weights), strict=True):
            w.assign_sub(0.1 * slope)
        return loss

    return program, vectors(1)


def inputs(n):
    return lambda arrays: np.stack(arrays).sum(axis=0) + sum(arrays), (vectors(n),)


def scalar_branches(n):
    def program(x):
        a = x[0]
        for k in range(n):
            a = gk.cond(a > k, lambda a=a: a * 0.5, lambda a=a, k=k: a + x[k % 100])
        return a

    return program, vectors(1)


SHAPES = {
    shape.__name__: shape
    for shape in (
        *(chain, layers, outputs, live_arrays, updates, element_writes, scalars, branches, loops),
        *(checks, gradient, normalisations, unrolled, tiny_arrays, loop_body, masked_writes),
        *(variables, inputs, scalar_branches),
    )
}


def first_call(shape, n):
    """The graph's ops, and the CPU seconds that tracing and compiling them take."""
    program, arguments = shape(n)
    # Unconverted, Python's loops are unrolled however long they are.
    function, start = gk.function(program, autograph=False), time.process_time()
    function(*arguments)
    seconds = time.process_time() - start
    return len(function.get_concrete_function(*arguments).graph.get_operations()), seconds


def scaling(name, size, runs):
    """The ops and seconds of a graph of `size` steps, and of one of ten times as many."""
    with mock.patch.dict(os.environ, GRAPHKILN_CACHE="0"):
        first_call(SHAPES[name], 2)
        return [min(first_call(SHAPES[name], n) for _ in range(runs)) for n in (size, 10 * size)]


def _per_tenfold(small, large):
    (few, short), (many, long) = small, large
    return long / short * 10 * few / many


def growth(name, size, runs):
    """By what factor compile time grows with ten times the ops."""
    return _per_tenfold(*scaling(name, size, runs))


def print_scaling(names, size, runs):
    print(f"{'graph':16} {'ops':>6} {'ms':>7} {'ops':>6} {'ms':>7} {'time per 10x ops':>17}")
    for name in names:
        both = scaling(name, size, runs)
        columns = " ".join(f"{ops:6} {seconds * 1e3:7.0f}" for ops, seconds in both)
        print(f"{name:16} {columns} {_per_tenfold(*both):17.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("start").add_argument("--runs", type=int, default=15)
    scaling = commands.add_parser("scaling")
    scaling.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    scaling.add_argument("--size", type=int, default=100, help="steps in the smaller graph")
    scaling.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if options.command == "start":
        print_start_times(options.runs)
    elif unknown := set(options.shapes).difference(SHAPES):
        parser.error(f"there is no shape {min(unknown)}: choose from {', '.join(SHAPES)}")
    else:
        print_scaling(options.shapes or SHAPES, options.size, options.runs)


if __name__ == "__main__":
    main()
