"""Checks what an export is asked for, and fills in what it leaves open."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Integral
from pathlib import Path

from graphkiln.codegen.export.linker import find_linkers
from graphkiln.codegen.export.names import check_global_name
from graphkiln.codegen.targets import TARGET_NAMES, host_target, named_target
from graphkiln.codegen.threads import MAX_THREADS
from graphkiln.ir.target import Target

_UNLINKED = (".o", ".a")
_LINKED = {"elf": ".so", "mach-o": ".dylib", "coff": ".dll", "wasm": ".wasm"}
_USUAL_TARGETS = {".dylib": "macos-arm64", ".dll": "windows-x86-64", ".wasm": "wasm32"}


def implied_target(path: Path) -> str:
    """The host, unless it has no use for such a file."""
    fits = path.suffix in _suffixes(named_target("host"))
    return "host" if fits else _USUAL_TARGETS.get(path.suffix, "host")


def _suffixes(target: Target) -> tuple[str, ...]:
    return _UNLINKED if target.bare_metal else (*_UNLINKED, _LINKED[target.object_format])


def check_request(names: Collection[str], path: Path, target: Target, header: str | None) -> None:
    """Refuse what is wrong whatever the functions do, before time is spent on them."""
    known = (*_UNLINKED, *_LINKED.values())
    if path.suffix not in known:
        raise ValueError(f"cannot export to {path}: its name must end in one of {', '.join(known)}")
    if path.suffix not in _suffixes(target):
        fitting = [x for x in TARGET_NAMES if path.suffix in _suffixes(named_target(x))]
        raise ValueError(
            f"cannot export to {path}: for {target.name} its name must end in "
            f"{' or '.join(_suffixes(target))}.\nA {path.suffix} is for {', '.join(fitting)}."
        )
    if not names:
        raise ValueError("there is no function to export")
    for name in (*names, *([] if header is None else [header])):
        check_global_name(name)
    if path.suffix not in _UNLINKED:
        find_linkers(target)


def with_threads(target: Target, threads: int | bool) -> Target:
    if isinstance(threads, bool):
        # At least two, so that the C signature does not depend on the machine that exports.
        threads = max(2, host_target().threads) if threads else 1
    count = _whole_number("threads", threads, MAX_THREADS)
    if count > 1 and target.system in ("none", "wasm", "windows"):
        raise ValueError(f"threads need POSIX threads, which {target.name} does not have")
    return target._replace(threads=count)


def checked_capacity(capacity: int | None, target: Target) -> int:
    """Zero stands for none."""
    widest = 8
    return (
        0
        if capacity is None
        else _whole_number("capacity", capacity, target.size_limit // widest - 1)
    )


def _whole_number(name: str, value: object, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most}, not {value!r}")
    return int(value)
