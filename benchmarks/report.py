"""Measurements as text, and what they were taken on."""

import platform
import sys
from importlib import metadata
from pathlib import Path

from limits import CORES

PACKAGES = "numpy", "jax", "tensorflow", "numba", "torch", "onnxruntime"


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


def _about_cpu(field):
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def processor():
    return _about_cpu("model name") or platform.machine()


def has_avx2():
    return "avx2" in _about_cpu("flags").split()


def machine():
    from llvmlite.binding import get_host_cpu_name

    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"{CORES} cores of an {processor()} ({get_host_cpu_name()}), with Python "
        f"{platform.python_version()}, {versions}."
    )


def progress(name, entries):
    def describe(entry):
        if "failed" in entry:
            return "failed"
        sizes = [f"{entry[which] / 1e6:.1f} MB" for which in ("peak", "running") if which in entry]
        return " ".join([duration(entry.get("seconds") or entry["first_call"]), *sizes])

    cells = [f"{peer} {describe(x)}" for peer, x in entries.items() if "absent" not in x]
    if cells:
        print(f"{name}: {', '.join(cells)}", file=sys.stderr, flush=True)
