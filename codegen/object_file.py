"""Reading the symbols that a 64-bit little-endian object file leaves to the linker."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from graphkiln.codegen.errors import CodegenError

_ELF_SYMBOL_TABLE = 2
_MACH_O_SYMBOL_TABLE = 2
_MACH_O_UNDEFINED_EXTERNAL = 1


def undefined_symbols(code: bytes) -> set[str]:
    if code.startswith(b"\x7fELF\x02\x01"):
        return set(_undefined_in_elf(code))
    if code.startswith(b"\xcf\xfa\xed\xfe"):
        return set(_undefined_in_mach_o(code))
    raise CodegenError("only 64-bit ELF and Mach-O objects are supported")


def _string_at(code: bytes, offset: int) -> str:
    return code[offset : code.index(0, offset)].decode()


def _undefined_in_elf(code: bytes) -> Iterator[str]:
    first, stride, count = struct.unpack_from("<Q10xHH", code, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + n * stride) for n in range(count)]
    for kind, offset, size, link in sections:
        if kind == _ELF_SYMBOL_TABLE:
            for name, section in struct.iter_unpack("<I2xH16x", code[offset : offset + size]):
                if name and not section:
                    yield _string_at(code, sections[link][1] + name)


def _undefined_in_mach_o(code: bytes) -> Iterator[str]:
    (commands,), at = struct.unpack_from("<I", code, 16), 32
    for _ in range(commands):
        command, size = struct.unpack_from("<II", code, at)
        if command == _MACH_O_SYMBOL_TABLE:
            offset, count, strings = struct.unpack_from("<III", code, at + 8)
            for name, kind in struct.iter_unpack("<IB11x", code[offset : offset + 16 * count]):
                if kind == _MACH_O_UNDEFINED_EXTERNAL:
                    yield _string_at(code, strings + name).removeprefix("_")
        at += size
