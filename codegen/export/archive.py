"""A static library around one object file, with an index of its symbols and no dates or owners."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from graphkiln.codegen.durable import Pieces

_MAGIC = b"!<arch>\n"
_HEADER_BYTES = 60
_BSD_INDEX = b"__.SYMDEF\0\0\0"


def archive(name: str, code: Pieces, symbols: Sequence[str], object_format: str) -> Pieces:
    size = sum(map(len, code))
    if object_format == "mach-o":
        index = _bsd_index([f"_{symbol}" for symbol in symbols])
        # Apple's linker wants members aligned to 8 bytes, which a name inside the member can do.
        member = _padded(f"{name}.o".encode(), 8, after=_HEADER_BYTES)
        start, padding = _header(f"#1/{len(member)}", len(member) + size + -size % 8), -size % 8
        return [_MAGIC, index, start, member, *code, b"\n" * padding]
    return [
        _MAGIC,
        _gnu_index(symbols),
        _header(f"{name[:13]}.o/", size),
        *code,
        b"\n" * (size % 2),
    ]


def _header(name: str, size: int) -> bytes:
    return f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{size:<10}`\n".encode()


def _padded(text: bytes, multiple: int, after: int = 0) -> bytes:
    return text + bytes(-(after + len(text)) % multiple)


def _gnu_index(symbols: Sequence[str]) -> bytes:
    names = _padded("".join(f"{symbol}\0" for symbol in symbols).encode(), 2)
    size = 4 + 4 * len(symbols) + len(names)
    member = struct.pack(">I", len(_MAGIC) + _HEADER_BYTES + size)
    return _header("/", size) + struct.pack(">I", len(symbols)) + member * len(symbols) + names


def _bsd_index(symbols: Sequence[str]) -> bytes:
    names = _padded("".join(f"{symbol}\0" for symbol in symbols).encode(), 8)
    size = len(_BSD_INDEX) + 8 + 8 * len(symbols) + len(names)
    entries, at = b"", 0
    for symbol in symbols:
        entries += struct.pack("<II", at, len(_MAGIC) + _HEADER_BYTES + size)
        at += len(symbol) + 1
    table = struct.pack("<I", len(entries)) + entries + struct.pack("<I", len(names)) + names
    return _header(f"#1/{len(_BSD_INDEX)}", size) + _BSD_INDEX + table
