"""All that decides which code a graph becomes, apart from the graph and the target."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np

from graphkiln import ir
from graphkiln.codegen.cache.digests import digest

_STAGES = ("ir", "lowering", "codegen")
# The first two say where entries are, and the others are part of the target.
_NOT_OPTIONS = tuple(f"GRAPHKILN_{name}" for name in ("CACHE", "CACHE_MB", "THREADS", "TARGET"))


def compiler_identity() -> bytes | None:
    """None if this process cannot tell which compiler it runs."""
    if (versions := _versions()) is None:
        return None
    names = (x for x in os.environ if x.startswith("GRAPHKILN_") and x not in _NOT_OPTIONS)
    return versions + ascii([(name, os.environ[name]) for name in sorted(names)]).encode()


def is_source_unchanged() -> bool:
    """Whether the modules that have been imported so far are those of the identity."""
    return _is_unchanged(len(sys.modules))


@lru_cache(maxsize=1)
def _is_unchanged(_modules: int) -> bool:
    """Only an import can bring an edit into this process, so only then is there a new answer."""
    try:
        times = [file.stat().st_mtime_ns for file in _source_files()]
    except OSError:
        return False
    now = time.time_ns()
    return bool(times) and not any(ir.IMPORTED_AT <= edited <= now for edited in times)


@cache
def _versions() -> bytes | None:
    """An editable install changes under one version number, so the source itself is read."""
    import llvmlite

    parts = [ascii((sys.version, np.__version__, llvmlite.__version__)).encode()]
    try:
        for file in _source_files():
            with open(file, "rb", buffering=0) as source:
                text = source.readall()
            parts += [f"{file.name!a} {len(text)} ".encode(), text]
        # One version of llvmlite is built with several of LLVM, and asking it would load it.
        for file in _files_in(os.path.join(llvmlite.__path__[0], "binding")):
            if file.name.startswith("libllvmlite"):
                parts.append(f"{file.stat().st_size} ".encode())
    except OSError:
        return None
    return digest(*parts) if is_source_unchanged() else None


def _source_files() -> Iterator[os.DirEntry[str]]:
    package = os.path.dirname(ir.__path__[0])
    for stage in _STAGES:
        yield from (x for x in _files_in(os.path.join(package, stage)) if x.name.endswith(".py"))


def _files_in(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_file():
            yield entry
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _files_in(entry.path)
