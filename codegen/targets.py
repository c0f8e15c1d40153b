"""Descriptions of the host and of the machines that can be named."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

from graphkiln.codegen import llvm
from graphkiln.ir.target import Target

MAX_THREADS = 1024

_X86 = "x86_64-unknown-linux-gnu"
_V1 = "+sse,+sse2"
_V3 = (
    f"{_V1},+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+sahf,"
    "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
)
_V4 = f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"


def _describe(name: str, triple: str, cpu: str, features: str) -> Target:
    has = set(features.split(","))
    if not triple.startswith("x86_64"):
        return Target(name, triple, cpu, features, 16, 32, has_fma=True)
    if has.issuperset(_V4.split(",")):
        return Target(name, triple, cpu, features, 64, 32, has_fma=True)
    return Target(name, triple, cpu, features, 32 if "+avx2" in has else 16, 16, "+fma" in has)


_NAMED = {
    target.name: target
    for target in (
        _describe("x86-64", _X86, "x86-64", _V1),
        _describe("x86-64-v3", _X86, "x86-64-v3", _V3),
        _describe("x86-64-v4", _X86, "x86-64-v4", _V4),
        _describe("aarch64", "aarch64-unknown-linux-gnu", "generic", "+neon,+fp-armv8"),
    )
}
TARGET_NAMES = ("host", *_NAMED)


def named_target(name: str) -> Target:
    """The target for code that leaves this process, which uses one thread."""
    if name == "host":
        return _host_machine()
    if name not in _NAMED:
        raise ValueError(f"unknown target {name!r}: choose one of {', '.join(TARGET_NAMES)}")
    return _NAMED[name]


@cache
def host_target() -> Target:
    return _host_machine()._replace(threads=_thread_count())


def jit_target() -> Target:
    """The host, held to the instructions of the x86-64 level in `GRAPHKILN_TARGET`, if any."""
    host, name = host_target(), os.environ.get("GRAPHKILN_TARGET") or "host"
    if name == "host":
        return host
    runnable = [level.name for level in _NAMED.values() if level.triple == _X86 and can_run(level)]
    if name not in runnable:
        raise ValueError(
            f"GRAPHKILN_TARGET is {name!r}, but this CPU runs only {', '.join(['host', *runnable])}"
        )
    return _NAMED[name]._replace(
        triple=host.triple, l1_bytes=host.l1_bytes, l2_bytes=host.l2_bytes, threads=host.threads
    )


def can_run(target: Target) -> bool:
    """Whether this CPU has all the instructions of `target`."""
    host = _host_machine()
    needed = {feature for feature in target.features.split(",") if feature.startswith("+")}
    same_architecture = target.triple.split("-")[0] == host.triple.split("-")[0]
    return same_architecture and needed.issubset(host.features.split(","))


@cache
def _host_machine() -> Target:
    target = _describe("host", *llvm.describe_host())
    sizes = _data_cache_sizes()
    return target._replace(
        l1_bytes=sizes.get(1) or target.l1_bytes, l2_bytes=sizes.get(2) or target.l2_bytes
    )


def _data_cache_sizes() -> dict[int, int]:
    """Bytes by level, as far as the system tells."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = (
                (folder / name).read_text().strip() for name in ("type", "level", "size")
            )
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) * 1024
        except (OSError, ValueError):
            continue
    return sizes


def _thread_count() -> int:
    setting = os.environ.get("GRAPHKILN_THREADS", "").strip()
    if not setting:
        affinity = getattr(os, "sched_getaffinity", None)
        return min(len(affinity(0)) if affinity else os.cpu_count() or 1, MAX_THREADS)
    if not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
        raise ValueError(
            f"GRAPHKILN_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}"
        )
    return int(setting)
