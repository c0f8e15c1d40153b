"""What LLVM would say or make for this process, without loading it if it has done so before."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from graphkiln.codegen import llvm
from graphkiln.codegen.cache.entries import cached, find_entry
from graphkiln.ir.target import Target

_CPU_FIELDS = (b"vendor_id", b"cpu family", b"model", b"stepping", b"flags")


def object_codes(
    sources: Sequence[llvm.Source], target: Target, meanwhile: Callable[[], object] | None = None
) -> list[bytes]:
    """Programs that differ only in their weights have one text, and so share these.

    `meanwhile` is called while other threads compile, if any do.
    """
    entries = {x: find_entry("object", partial(_describe, x, target)) for x in sources}
    codes = {x: code for x, entry in entries.items() if entry and (code := entry.read())}
    if missing := [x for x in entries if x not in codes]:
        for source, code in zip(missing, llvm.to_objects(missing, target, meanwhile), strict=True):
            codes[source] = code
            if entry := entries[source]:
                entry.write(code)
    return [codes[source] for source in sources]


def begin(source: llvm.Source, target: Target) -> None:
    entry = find_entry("object", partial(_describe, source, target))
    if not (entry and entry.read()):
        llvm.begin(source, target)


def _describe(source: llvm.Source, target: Target) -> bytes:
    options = source._replace(text=""), target._replace(threads=1)
    return f"{options!a}\n{source.text}".encode(errors="surrogatepass")


def describe_host() -> tuple[str, str, str]:
    """The triple, CPU and features of this process."""
    if not (processor := _processor()):
        return llvm.describe_host()
    text = cached("host", lambda: processor, lambda: "\n".join(llvm.describe_host()).encode())
    triple, cpu, features = text.decode().split("\n")
    return triple, cpu, features


def _processor() -> bytes | None:
    """What tells this x86 CPU from others, since several machines may share a home folder."""
    lines = []
    with suppress(OSError), open("/proc/cpuinfo", "rb") as file:
        while (line := file.readline()).strip():
            lines.append(line)
    fields = [line for line in lines if line.partition(b":")[0].strip() in _CPU_FIELDS]
    # An emulator shows the real CPU in that file, but NumPy has asked the emulated one.
    found = getattr(sys.modules.get("numpy._core._multiarray_umath"), "__cpu_features__", None)
    if len(fields) != len(_CPU_FIELDS) or found is None:
        return None
    return b"".join(fields) + ascii((os.uname().machine, found)).encode()
