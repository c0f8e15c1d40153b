"""Exported libraries: speed beside the JIT, workspace beside the live buffers, and code size.

Run `python benchmarks/exports.py`. It prints Markdown, and needs a linker.
"""

import ctypes
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from report import duration, heading, processor, row

import graphkiln as gk

ROUNDS, SECONDS = 60, 0.01
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return (RANDOM.normal(size=shape) / shape[0] ** 0.5).astype(np.float32)


def chain(*widths):
    layers = [(normal(*shape), normal(shape[1])) for shape in itertools.pairwise(widths)]

    def network(x):
        for w, b in layers:
            x = np.tanh(x @ w + b)
        return x

    return network


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(x):
    return softmax(x @ x.swapaxes(-1, -2)) @ x


def smooth(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = 0.9 * y[i - 1] + 0.1 * x[i]
    return y


WORKLOADS = {
    "Three dense layers, batch 256": (chain(784, 512, 256, 10), normal(256, 784)),
    "Three dense layers, batch 1": (chain(784, 512, 256, 10), normal(1, 784)),
    "Softmax, 900 x 1104": (softmax, normal(900, 1104)),
    "Attention, 8 x 256 x 64": (attention, normal(8, 256, 64)),
    "Recursive filter, 100,000 samples": (smooth, normal(100_000)),
}
CHAINS = [(784, 512, 256, 128, 10), (64, 1000, 900, 800, 1000, 16), (640, 128, 128, 8, 128, 640)]


def aligned(size):
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]


def median_time(call):
    times, stop = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < stop or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(label, function, x, threads, path):
    compiled, expected = gk.function(function), function(x)
    written = gk.export(compiled.get_concrete_function(x), path, name="run", threads=threads)
    library, out = ctypes.CDLL(str(path)), np.empty_like(expected)
    arrays = [x, out, aligned(written.needs.functions["run"].workspace_bytes)]
    arrays[:0] = [aligned(written.needs.context_bytes)] * (threads > 1)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    if threads > 1:
        library.run_init(pointers[0])
    calls = (lambda: compiled(x), lambda: library.run(*pointers))
    assert calls[1]() == 0
    for result in (calls[0](), out):
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-5)
    jit, exported = np.min([list(map(median_time, calls)) for _ in range(ROUNDS)], 0)
    if threads > 1:
        library.run_destroy(pointers[0])
    ratio = exported / jit
    row(label, str(threads), duration(jit), duration(exported), f"{ratio:.2f}", said(ratio <= 1.05))


def said(is_reached):
    return "yes" if is_reached else "**no**"


def workspaces(folder):
    note = (
        "Goal: at most 1.1 times the widest two neighbouring hidden layers, which are alive at "
        "once. The workspace also holds the scratch of the kernels, such as packed matrices."
    )
    heading(
        "Workspace", note, "Widths", "Batch", "Target", "Alive", "Workspace", "Ratio", "Reached"
    )
    for widths, batch, target in itertools.product(CHAINS, (1, 256), ("host", "cortex-m4")):
        function = gk.function(chain(*widths)).get_concrete_function(normal(batch, widths[0]))
        needs = gk.export(function, folder / "chain.o", target=target).needs
        used = needs.functions["network"].workspace_bytes
        alive = 4 * batch * max(map(sum, itertools.pairwise(widths[1:-1])))
        cells = "-".join(map(str, widths)), batch, target, alive, used, f"{used / alive:.2f}"
        row(*map(str, cells), said(used <= 1.1 * alive))


def code_sizes(folder):
    note = "A dense layer with tanh. Goal: under 2,000 bytes of code."
    heading("Cortex-M4", note, "Layer", "Code", "Read-only data", "Stack", "Reached")
    for batch, inputs, outputs in ((1, 32, 16), (1, 784, 128), (8, 64, 64)):
        function = gk.function(chain(inputs, outputs)).get_concrete_function(normal(batch, inputs))
        needs = gk.export(function, folder / "dense.o", target="cortex-m4").needs
        sizes = needs.code_bytes, needs.data_bytes, needs.functions["network"].stack_bytes
        label = f"{inputs} to {outputs}, batch {batch}"
        row(label, *map(str, sizes), said(needs.code_bytes < 2000 and not needs.external))


def main(folder):
    if sys.argv[1:] == ["speed"]:
        for number, (label, (function, x)) in enumerate(WORKLOADS.items()):
            threads = int(os.environ["GRAPHKILN_THREADS"])
            compare(label, function, x, threads, folder / f"lib{number}.so")
        return
    print(f"# Exported libraries\n\n{processor()}, {os.cpu_count()} CPUs.")
    note = (
        "Goal: a host library, called through ctypes, takes at most 1.05 times as long as the JIT. "
        f"A time is the lowest median of {ROUNDS} interleaved rounds."
    )
    heading("Speed", note, "Workload", "Threads", "JIT", "Library", "Library / JIT", "Reached")
    # The JIT reads its number of threads once in a process.
    for threads in sorted({1, os.cpu_count() or 1}):
        environment = {**os.environ, "GRAPHKILN_THREADS": str(threads)}
        subprocess.run([sys.executable, __file__, "speed"], env=environment, check=True)
    workspaces(folder)
    code_sizes(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
