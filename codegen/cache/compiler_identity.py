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
        return _predate_import([file.stat() for file in _source_files()])
    except OSError:
        return False


def _predate_import(files: list[os.stat_result]) -> bool:
    now = time.time_ns()
    return bool(files) and not any(ir.IMPORTED_AT <= x.st_mtime_ns <= now for x in files)


@cache
def _versions() -> bytes | None:
    """An editable install changes under one version number, so each source file counts."""
    import llvmlite

    # One version of llvmlite is built with several of LLVM, and asking it would load it.
    bindings = _files_in(os.path.join(llvmlite.__path__[0], "binding"))
    try:
        sources = list(_source_files())
        files = [*sources, *(x for x in bindings if x.name.startswith("libllvmlite"))]
        stamps = [(x.path, x.stat().st_size, x.stat().st_mtime_ns) for x in files]
        # A reproducible build gives all files one time, which then tells nothing.
        is_undated = len({x.stat().st_mtime_ns for x in sources}) == 1
        texts = [_contents(file) for file in sources if is_undated]
    except OSError:
        return None
    if not _predate_import([file.stat() for file in sources]):
        return None
    versions = sys.version, np.__version__, llvmlite.__version__
    return digest(ascii((versions, stamps)).encode(), *texts)


def _contents(file: os.DirEntry[str]) -> bytes:
    with open(file, "rb") as opened:
        return opened.read()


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
