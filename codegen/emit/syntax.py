"""LLVM's spelling of types, constants and names."""

from __future__ import annotations

import re
import struct
from functools import cache

import numpy as np

from graphkiln.codegen.llvm import RUNTIME_PREFIX
from graphkiln.ir.attributes import Number
from graphkiln.ir.core import Array
from graphkiln.ir.types import MemRefType, RegisterType

# A half travels as its bits. As LLVM's `half`, even a move may call a soft-float library.
# `%index` is a name for the integer type of pointers, which each module defines.
_ELEMENTS = {"index": "%index", "f16": "i16", "bf16": "i16", "f32": "float", "f64": "double"}

UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 100000}'


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def llvm_type(type_: RegisterType | MemRefType) -> str:
    if isinstance(type_, MemRefType):
        return "ptr"
    return vector_of(_ELEMENTS.get(type_.element, type_.element), type_.lanes)


def element_bytes(memory: MemRefType) -> int:
    return max(memory.element.bits // 8, 1)


def literal(number: Number) -> str:
    bits, type_ = number
    if type_.element == "f32":
        text = f"0x{_widened(bits):016X}"
    else:
        text = f"0x{bits:016X}" if type_.element == "f64" else str(bits)
    return text if type_.lanes == 1 else f"splat ({llvm_type(type_.scalar)} {text})"


def _widened(bits: int) -> int:
    """The float64 that LLVM writes for a float32. The CPU's conversion would change some NaNs."""
    if bits >> 23 & 0xFF == 0xFF:
        return bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
    (value,) = struct.unpack("<f", bits.to_bytes(4, "little"))
    return int.from_bytes(struct.pack("<d", value), "little")


def constant_data(name: str, array: Array, alignment: int = 64) -> str:
    """The definition of read-only bytes."""
    contents = np.ascontiguousarray(array).tobytes()
    escaped = "\\" + contents.hex("\\") if contents else ""
    data = f'[{len(contents)} x i8] c"{escaped}"'
    return f"{name} = private unnamed_addr constant {data}, align {alignment}"


def harmless(name: str) -> str:
    """What can be kept of a user's name inside a symbol."""
    return re.sub(r"[^A-Za-z0-9_.]", "_", name)[:80]


def runtime_symbol(name: str) -> str:
    return f"@{RUNTIME_PREFIX}{name}"


def declaration(symbol: str, result: str, parameters: str) -> str:
    # A lazily bound call needs a table entry for which the JIT's loader forgets to reserve memory.
    return f"declare {result} {symbol}({parameters}) nounwind nonlazybind"
