"""Measurements as Markdown. A ratio is a rival's time over graphkiln's, so higher is better."""

import os
import platform
import statistics
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

PACKAGES = (
    "graphkiln",
    "numpy",
    "jax",
    "numba",
    "tensorflow",
    "tensorflow_cpu",
    "torch",
    "onnxruntime",
)

FIRST_CALL_NOTE = """\
Tracing, compiling and one run. Each process has first imported its peer and compiled one unrelated
function, so one-off start-up costs are left out on both sides. No cache on disk is used."""

FRESH_START_NOTE = """\
A new process that already has NumPy, SciPy and the inputs imports the peer and calls once. For JAX
that includes putting the inputs on its device. graphkiln builds its native call path on a second
call, once in a process, so the time until the second result is given too."""

MEMORY_NOTE = """\
How far the peak of resident memory rises above a started process that holds the inputs, over
compiling and three calls. It includes the result. A second copy of the weights would show here."""


class Timing(NamedTuple):
    first_call: float
    call: float


def duration(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{seconds / size:.{2 if seconds < 10 * size else 1}f} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def heading(title, note, *columns):
    print(f"\n## {title}\n\n{note}\n")
    row(*columns)
    row("---", *["---:"] * (len(columns) - 1))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def processor():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def preamble(rounds):
    installed = {
        package.name.lower().replace("-", "_"): package.version
        for package in metadata.distributions()
    }
    names = [name for name in PACKAGES if name in installed]
    print(
        f"# Benchmarks\n\n{processor()}, {os.cpu_count()} CPUs, Python {platform.python_version()}"
    )
    print("with", ", ".join(f"{name} {installed[name]}" for name in names) + ".")
    print(f"A time is the lowest median of the interleaved rounds ({rounds}). Results are checked")
    print("against NumPy's, and imported models' against ONNX Runtime's. A ratio is the rival's")
    print("time over graphkiln's, so higher is better.")


def describe(goal):
    *others, last = goal.rivals
    rivals = f"the fastest of {', '.join(others)} and {last}" if others else last
    return f"{goal.ratio:g}x {rivals}"


def ratio(timings, goal, field):
    """None if graphkiln or a rival has no time."""
    if not timings.keys() >= {"graphkiln", *goal.rivals}:
        return None
    best = min(getattr(timings[rival], field) for rival in goal.rivals)
    return best / getattr(timings["graphkiln"], field)


def verdict(value, goal):
    if value is None:
        return "-", "**no**"
    return f"{value:.2f}x", "yes" if value >= goal.ratio else "**no**"


def _first_callers(group):
    return ("graphkiln", *group.first_call.rivals) if group.first_call else ()


def group_heading(group, peers):
    first = [f"First call, {peer}" for peer in _first_callers(group)]
    columns = "Workload", *peers, "Ratio", "Reached", *first
    heading(group.title, f"Goal: {describe(group.goal)}.", *columns)


def workload_row(name, group, peers, timings):
    def cell(peer, field):
        return duration(getattr(timings[peer], field)) if peer in timings else "failed"

    reached = verdict(ratio(timings, group.goal, "call"), group.goal)
    first = [cell(peer, "first_call") for peer in _first_callers(group)]
    row(name, *[cell(peer, "call") for peer in peers], *reached, *first)


def first_calls(timings_by_goal):
    columns = "Goal", "Workloads", "Lowest", "Geometric mean", "Reached"
    heading("First call", FIRST_CALL_NOTE, *columns)
    for goal, timings in timings_by_goal.items():
        ratios = [x for each in timings if (x := ratio(each, goal, "first_call")) is not None]
        mean = statistics.geometric_mean(ratios) if ratios else None
        lowest, _ = verdict(min(ratios, default=None), goal)
        row(describe(goal), f"{len(ratios)} of {len(timings)}", lowest, *verdict(mean, goal))


def failures(messages):
    print("\n## Failures\n")
    for message in messages:
        print("-", " ".join(message.split())[:400])
