"""How many bytes of an object file end up in a program's image."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

_ELF_LOADED, _ELF_CODE, _ELF_ZEROS = 2, 4, 8
_MACH_O_SEGMENT, _MACH_O_CODE, _MACH_O_ZEROS, _MACH_O_LINKER_ONLY = 0x19, 1 << 31, 1, 1 << 25
_COFF_CODE, _COFF_DATA, _COFF_DROPPED = 0x20, 0x40, 0x2000800
_WASM_CODE, _WASM_DATA = 10, 11


class Footprint(NamedTuple):
    code: int
    data: int


def footprint(code: bytes, object_format: str) -> Footprint:
    read = {"elf": _elf, "mach-o": _mach_o, "coff": _coff, "wasm": _wasm}[object_format]
    sections = list(read(code))
    return Footprint(
        sum(size for size, is_code in sections if is_code),
        sum(size for size, is_code in sections if not is_code),
    )


def _elf(code: bytes) -> Iterator[tuple[int, bool]]:
    table, entry = ("<40xQ10xHH", "<4xIQ16xQ") if code[4] == 2 else ("<32xI10xHH", "<4xII8xI")
    first, stride, count = struct.unpack_from(table, code)
    # With very many sections, their number is the size of the first.
    for number in range(count or struct.unpack_from(entry, code, first)[2]):
        kind, flags, size = struct.unpack_from(entry, code, first + number * stride)
        if flags & _ELF_LOADED and kind != _ELF_ZEROS:
            yield size, bool(flags & _ELF_CODE)


def _mach_o(code: bytes) -> Iterator[tuple[int, bool]]:
    (commands,), at = struct.unpack_from("<I", code, 16), 32
    for _ in range(commands):
        command, length = struct.unpack_from("<II", code, at)
        if command == _MACH_O_SEGMENT:
            for size, flags in struct.iter_unpack("<40xQ16xI12x", code[at + 72 : at + length]):
                if flags & 0xFF != _MACH_O_ZEROS and not flags & _MACH_O_LINKER_ONLY:
                    yield size, bool(flags & _MACH_O_CODE)
        at += length


def _coff(code: bytes) -> Iterator[tuple[int, bool]]:
    (count,) = struct.unpack_from("<H", code, 2)
    for size, flags in struct.iter_unpack("<16xI16xI", code[20 : 20 + 40 * count]):
        if flags & (_COFF_CODE | _COFF_DATA) and not flags & _COFF_DROPPED:
            yield size, bool(flags & _COFF_CODE)


def _wasm(code: bytes) -> Iterator[tuple[int, bool]]:
    at = 8
    while at < len(code):
        kind, size, digits = code[at], 0, 0
        while not digits or code[at + digits] & 0x80:
            digits += 1
            size |= (code[at + digits] & 0x7F) << 7 * (digits - 1)
        if kind in (_WASM_CODE, _WASM_DATA):
            yield size, kind == _WASM_CODE
        at += 1 + digits + size
