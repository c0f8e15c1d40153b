"""Reading the symbols that a little-endian object file leaves to the linker."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator

from graphkiln.codegen.errors import CodegenError

_ELF_SYMBOL_TABLE = 2
# By class: the place of the section headers, a section header, and a symbol's name and section.
_ELF_LAYOUTS = {
    1: ("<32xI10xHH", "<4xI8xIII", "<I10xH"),
    2: ("<40xQ10xHH", "<4xI16xQQI", "<I2xH16x"),
}
_MACH_O_SYMBOL_TABLE = 2
_MACH_O_UNDEFINED_EXTERNAL = 1
_COFF_MACHINES = (b"\x64\x86", b"\x64\xaa")
_COFF_SYMBOL = struct.Struct("<8sIh2xBB")
_COFF_EXTERNAL = 2
_WASM_IMPORTS = 2
_WASM_FUNCTION, _WASM_TABLE, _WASM_MEMORY, _WASM_GLOBAL = range(4)


def undefined_symbols(code: bytes) -> set[str]:
    """By their names in C."""
    if code.startswith(b"\x7fELF"):
        return set(_undefined_in_elf(code))
    if code.startswith(b"\xcf\xfa\xed\xfe"):
        return set(_undefined_in_mach_o(code))
    if code.startswith(_COFF_MACHINES):
        return set(_undefined_in_coff(code))
    if code.startswith(b"\0asm"):
        return set(_undefined_in_wasm(code))
    raise CodegenError("only ELF, Mach-O, COFF and wasm objects are supported")


def string_at(code: bytes, offset: int) -> str:
    return code[offset : code.index(0, offset)].decode()


def _undefined_in_elf(code: bytes) -> Iterator[str]:
    header, section_header, symbol = _ELF_LAYOUTS[code[4]]
    first, stride, count = struct.unpack_from(header, code)
    sections = [struct.unpack_from(section_header, code, first + n * stride) for n in range(count)]
    for kind, offset, size, link in sections:
        if kind == _ELF_SYMBOL_TABLE:
            for name, section in struct.iter_unpack(symbol, code[offset : offset + size]):
                if name and not section:
                    yield string_at(code, sections[link][1] + name)


def _undefined_in_mach_o(code: bytes) -> Iterator[str]:
    (commands,), at = struct.unpack_from("<I", code, 16), 32
    for _ in range(commands):
        command, size = struct.unpack_from("<II", code, at)
        if command == _MACH_O_SYMBOL_TABLE:
            offset, count, strings = struct.unpack_from("<III", code, at + 8)
            for name, kind in struct.iter_unpack("<IB11x", code[offset : offset + 16 * count]):
                if kind == _MACH_O_UNDEFINED_EXTERNAL:
                    yield string_at(code, strings + name).removeprefix("_")
        at += size


def _undefined_in_coff(code: bytes) -> Iterator[str]:
    at, count = struct.unpack_from("<II", code, 8)
    strings = at + count * _COFF_SYMBOL.size
    while at < strings:
        name, value, section, kind, extras = _COFF_SYMBOL.unpack_from(code, at)
        if kind == _COFF_EXTERNAL and not section and not value:
            zero, offset = struct.unpack("<II", name)
            yield name.rstrip(b"\0").decode() if zero else string_at(code, strings + offset)
        at += (1 + extras) * _COFF_SYMBOL.size


def _undefined_in_wasm(code: bytes) -> Iterator[str]:
    """The imported functions. The linker itself makes the memory, the table and the globals."""
    file = io.BytesIO(code)
    file.seek(8)

    def number() -> int:
        byte = file.read(1)[0]
        return byte if byte < 0x80 else byte & 0x7F | number() << 7

    while (section := file.read(1)) and section[0] != _WASM_IMPORTS:
        file.seek(number(), io.SEEK_CUR)
    if not section:
        return
    number()
    for _ in range(number()):
        _, name, kind = file.read(number()), file.read(number()), number()
        if kind == _WASM_FUNCTION:
            yield name.decode()
        if kind in (_WASM_TABLE, _WASM_GLOBAL):
            number()
        # A memory and a table have limits: a flag, the least size, and perhaps the greatest.
        last = number()
        for _ in range(1 + (last & 1) if kind in (_WASM_TABLE, _WASM_MEMORY) else 0):
            number()
