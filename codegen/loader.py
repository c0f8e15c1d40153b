"""Puts object code into executable memory.

Loading LLVM takes longer than all the rest of a first call whose code is cached. The little that
our x86-64 ELF objects ask of a linker is therefore done here, and any other object goes to LLVM's.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from graphkiln.codegen import llvm
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.object_file import string_at, undefined_symbols
from graphkiln.ir.steps import step

# A 64-bit, little-endian file; and then, at byte 16, a relocatable one for x86-64.
_ELF_START, _ELF_KIND = b"\x7fELF\x02\x01", b"\x01\x00\x3e\x00"
_BITS, _SYMBOL_TABLE, _RELOCATIONS, _ZEROS, _UNWIND_TABLE = 1, 2, 4, 8, 0x70000001
_WRITABLE, _ALLOCATED, _THREAD_LOCAL = 0x1, 0x2, 0x400
_ABSOLUTE, _RELATIVE, _CALL = 1, 2, 4
_THROUGH_A_SLOT = (9, 41, 42)

# A slot is a jump to a far address, which it also holds for code that only wants to know it.
_SLOT = struct.Struct("<8sQ")
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"


class Library:
    """Object code in executable memory, which lasts as long as this does."""

    @step("load")
    def __init__(self, code: bytes, resolve: Callable[[str], int]) -> None:
        """`resolve` gives the address of a runtime symbol, named without the prefix."""
        needed = {x: resolve(x.removeprefix(llvm.RUNTIME_PREFIX)) for x in undefined_symbols(code)}
        self._image: _Image | llvm.Engine
        with suppress(_UnsupportedError, OSError):
            self._image = _Image(code, needed)
            return
        self._image = llvm.Engine(code, needed)

    def find(self, name: str) -> int:
        """Zero if the object does not define it."""
        return self._image.address(name)

    def address(self, name: str) -> int:
        if not (address := self.find(name)):
            raise CodegenError(f"the object does not define {name}")
        return address

    def keep_forever(self) -> Library:
        """For code that threads may still be running while the interpreter shuts down."""
        self._image.keep_forever()
        return self


class _UnsupportedError(Exception):
    """The object asks for something that only LLVM's linker does."""


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int

    def contents(self, code: bytes) -> bytes:
        return code[self.offset : self.offset + self.size]


class _Symbol(NamedTuple):
    name: str
    section: int
    offset: int


class _Relocation(NamedTuple):
    section: int
    offset: int
    kind: int
    symbol: int
    addend: int


class _Image:
    """Slots, code and constants, and then on pages of their own the variables."""

    def __init__(self, code: bytes, needed: dict[str, int]) -> None:
        sections = _sections(code)
        symbols, relocations = _symbols(code, sections), list(_relocations(code, sections))
        far = (x.symbol for x in relocations if _needs_slot(x, symbols[x.symbol]))
        slots = {symbol: number * _SLOT.size for number, symbol in enumerate(dict.fromkeys(far))}
        self._starts: dict[int, int] = {}
        protected = self._place(sections, len(slots) * _SLOT.size, writable=False)
        size = self._place(sections, protected, writable=True)
        self._memory = memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        self._base = base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._defined = {x.name: x for x in symbols if x.section in self._starts}
        for number, start in self._starts.items():
            if (section := sections[number]).kind != _ZEROS:
                memory[start : start + section.size] = section.contents(code)
        for number, start in slots.items():
            _SLOT.pack_into(memory, start, _JUMP, self._address_of(symbols[number], needed))
        for number, offset, kind, symbol, addend in relocations:
            at, is_outside = self._starts[number] + offset, not symbols[symbol].section
            if kind in _THROUGH_A_SLOT:
                target = base + slots[symbol] + len(_JUMP)
            elif kind == _CALL and is_outside:
                target = base + slots[symbol]
            elif kind == _ABSOLUTE or (kind in (_RELATIVE, _CALL) and not is_outside):
                target = self._address_of(symbols[symbol], needed)
            else:
                raise _UnsupportedError
            if kind == _ABSOLUTE:
                struct.pack_into("<Q", memory, at, target + addend)
            else:
                struct.pack_into("<i", memory, at, target + addend - base - at)
        pages = ctypes.c_void_p(base), ctypes.c_size_t(protected)
        if ctypes.pythonapi["mprotect"](*pages, mmap.PROT_READ | mmap.PROT_EXEC):
            raise _UnsupportedError

    def _place(self, sections: list[_Section], end: int, *, writable: bool) -> int:
        """Give some sections their starts. The result is the start of the next page."""
        for number, section in enumerate(sections):
            if section.flags & _ALLOCATED and bool(section.flags & _WRITABLE) == writable:
                is_plain = section.kind in (_BITS, _ZEROS, _UNWIND_TABLE)
                if not is_plain or section.flags & _THREAD_LOCAL:
                    raise _UnsupportedError
                if section.alignment > mmap.PAGESIZE or end + section.size >= 1 << 30:
                    raise _UnsupportedError
                self._starts[number] = end + -end % max(section.alignment, 1)
                end = self._starts[number] + section.size
        return end + -end % mmap.PAGESIZE

    def _address_of(self, symbol: _Symbol, needed: dict[str, int]) -> int:
        if symbol.section in self._starts:
            return self._base + self._starts[symbol.section] + symbol.offset
        if symbol.section or symbol.name not in needed:
            raise _UnsupportedError
        return needed[symbol.name]

    def address(self, name: str) -> int:
        return self._address_of(self._defined[name], {}) if name in self._defined else 0

    def keep_forever(self) -> None:
        ctypes.pythonapi["Py_IncRef"](ctypes.py_object(self._memory))


def _needs_slot(relocation: _Relocation, symbol: _Symbol) -> bool:
    return relocation.kind in _THROUGH_A_SLOT or (relocation.kind == _CALL and not symbol.section)


def _sections(code: bytes) -> list[_Section]:
    if not code.startswith(_ELF_START) or code[16:20] != _ELF_KIND:
        raise _UnsupportedError
    first, stride, count = struct.unpack_from("<40xQ10xHH", code)
    places = range(first, first + count * stride, stride)
    return [_Section(*struct.unpack_from("<4xIQ8xQQIIQ", code, at)) for at in places]


def _symbols(code: bytes, sections: list[_Section]) -> list[_Symbol]:
    tables = [section for section in sections if section.kind == _SYMBOL_TABLE]
    if len(tables) != 1:
        raise _UnsupportedError
    names, rows = sections[tables[0].link].offset, tables[0].contents(code)
    return [
        _Symbol(string_at(code, names + name), section, offset)
        for name, section, offset in struct.iter_unpack("<I2xHQ8x", rows)
    ]


def _relocations(code: bytes, sections: list[_Section]) -> Iterator[_Relocation]:
    for table in sections:
        if table.kind == _RELOCATIONS and sections[table.info].flags & _ALLOCATED:
            for fields in struct.iter_unpack("<QIIq", table.contents(code)):
                yield _Relocation(table.info, *fields)
