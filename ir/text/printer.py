"""Prints a module as MLIR: functions in their usual form, and ops in the generic one."""

from __future__ import annotations

import math
import re

import numpy as np

from graphkiln.ir.attributes import IntArray, Number, Reference, Verbatim
from graphkiln.ir.core import Array, Attrs, Block, Func, Module, Op, Value
from graphkiln.ir.errors import IRError
from graphkiln.ir.floats import kind_of
from graphkiln.ir.loops.num import decode, encode
from graphkiln.ir.sizes import Symbolic
from graphkiln.ir.types import (
    BOOL,
    DTYPE_NAMES,
    MemRefType,
    RegisterType,
    TensorType,
    register_type,
)

_LARGEST_SPELLED_OUT = 64


def print_module(module: Module, *, locations: bool = True) -> str:
    lines = [f'module attributes {{graphkiln.dialect = "{module.dialect}"}} {{']
    for name, array in module.data.items():
        type_ = MemRefType(register_type(array.dtype), array.size)
        lines.append(
            f'  memref.global "private" constant {_symbol(name)} : {type_} = {_dense(array)}'
        )
    for function in module.functions.values():
        lines += _FunctionPrinter(locations).function(function)
    return "\n".join([*lines, "}", ""])


def quoted(text: str) -> str:
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode(errors="surrogatepass")
    )
    return f'"{"".join(plain)}"'


def _symbol(name: str) -> str:
    return "@" + (name if re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII) else quoted(name))


def _literal(number: Number) -> str:
    value = decode(number)
    if not number.type.is_float:
        return str(value)
    if not math.isfinite(value):
        return f"0x{number.bits:X}"
    text = str(DTYPE_NAMES.inverse[number.type.element].type(value))
    if encode(float(text), number.type) != number:
        text = repr(value)
    digits, mark, exponent = text.partition("e")
    return text if "." in text else f"{digits}.0{mark}{exponent}"


def _elements(array: Array) -> str:
    if array.ndim:
        return f"[{', '.join(_elements(array[k, ...]) for k in range(len(array)))}]"
    if kind_of(array.dtype) == "f":
        bits = int(array.view(f"u{array.itemsize}"))
        return _literal(Number(bits, register_type(array.dtype)))
    return str(array.item()).lower()


def _dense(array: Array) -> str:
    if array.size == 0:
        return "dense<>"
    if array.size <= _LARGEST_SPELLED_OUT or array.dtype == BOOL:
        return f"dense<{_elements(array)}>"
    return f'dense<"0x{array.astype(array.dtype.newbyteorder("<")).tobytes().hex().upper()}">'


def _attribute(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int() | TensorType():
            return str(value)
        case str():
            return quoted(value)
        case Symbolic():
            return f'"{value}" : index'
        case Number(type=RegisterType(lanes=1)):
            return f"{_literal(value)} : {value.type}"
        case Number():
            return f"dense<{_literal(value)}> : {value.type}"
        case Reference(name):
            return _symbol(name)
        case Verbatim(text):
            return text
        case IntArray(element, values):
            return f"array<{element}: {', '.join(map(str, values))}>"
        case tuple():
            return f"[{', '.join(map(_attribute, value))}]"
        case np.dtype():
            return DTYPE_NAMES[value]
        case np.ndarray():
            return f"{_dense(value)} : {TensorType(value.shape, value.dtype)}"
    raise IRError(f"{value!r} cannot be an attribute")


def _dictionary(attrs: Attrs) -> str:
    return f"{{{', '.join(f'{name} = {_attribute(value)}' for name, value in attrs.items())}}}"


def _result_types(types: list[str]) -> str:
    return types[0] if len(types) == 1 else f"({', '.join(types)})"


class _FunctionPrinter:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.names: dict[Value, str] = {}
        self.counts = {"": 0, "arg": 0}
        self.lines: list[str] = []

    def define(self, value: Value, prefix: str = "") -> str:
        self.names[value] = f"%{prefix}{self.counts[prefix]}"
        self.counts[prefix] += 1
        return self.names[value]

    def arguments(self, block: Block) -> str:
        return ", ".join(f"{self.define(x, 'arg')}: {x.type}" for x in block.arguments)

    def function(self, function: Func) -> list[str]:
        body = function.body
        arguments = (
            self.arguments(body) if body.ops else ", ".join(str(x.type) for x in body.arguments)
        )
        head = f"  func.func {'private ' * function.private}{_symbol(function.name)}({arguments})"
        if function.result_types:
            head += f" -> {_result_types([str(x) for x in function.result_types])}"
        if function.attrs:
            head += f" attributes {_dictionary(function.attrs)}"
        if not body.ops:
            return [head]
        for op in body.ops:
            self.op(op, "    ")
        return [head + " {", *self.lines, "  }"]

    def op(self, op: Op, indent: str) -> None:
        operands = ", ".join(self.names.get(x, "%undefined") for x in op.operands)
        results = ", ".join(map(self.define, op.results))
        line = f'{indent}{results}{" = " * bool(results)}"{op.kind.name}"({operands})'
        for position, region in enumerate(op.regions):
            self.lines.append(line + (", {" if position else " ({"))
            if region.arguments:
                self.lines.append(f"{indent}^bb0({self.arguments(region)}):")
            for inner in region.ops:
                self.op(inner, indent + "  ")
            line = indent + "}"
        line += ")" * bool(op.regions)
        if op.attrs:
            line += f" {_dictionary(op.attrs)}"
        line += f" : ({', '.join(str(x.type) for x in op.operands)})"
        line += f" -> {_result_types([str(x.type) for x in op.results])}"
        if op.location and self.locations:
            line += f" loc({quoted(op.location.file)}:{op.location.line}:0)"
        self.lines.append(line)
