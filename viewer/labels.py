"""The words on a drawing."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from graphkiln.frontend.plain_text import printable
from graphkiln.ir.attributes import IntArray, Number, Reference, Verbatim
from graphkiln.ir.core import TERMINATORS, Block, Op
from graphkiln.ir.floats import is_bfloat16
from graphkiln.ir.types import BufferType, DType, MemRefType, TensorType, Type

_LONGEST_LABEL, _LONGEST_ATTRIBUTE = 40, 120


def shortened(text: str, limit: int = _LONGEST_LABEL) -> str:
    """The ends of a name say most about it."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-limit // 2 :]}"


def dtype_text(dtype: DType) -> str:
    kind = "bf" if is_bfloat16(dtype) else dtype.kind
    return "bool" if kind == "b" else f"{kind}{8 * dtype.itemsize}"


def type_text(type_: Type) -> str:
    """As `--arg` spells it."""
    if isinstance(type_, TensorType):
        return f"{dtype_text(type_.dtype)}[{','.join(map(str, type_.shape))}]"
    if isinstance(type_, BufferType):
        return f"{dtype_text(type_.dtype)}[{type_.size}]"
    if isinstance(type_, MemRefType):
        return f"{type_.element}[{'?' if type_.size is None else type_.size}]"
    return str(type_)


def types_text(types: Iterable[Type]) -> str:
    texts = list(map(type_text, types))
    return ", ".join([*texts[:2], f"+{len(texts) - 2}"] if len(texts) > 3 else texts)


def attribute_text(value: object) -> str:
    match value:
        case np.ndarray():
            return str(value[()]) if not value.ndim else "[...]"
        case Number(bits, type_) if type_.is_float:
            return str(np.array(bits, f"u{type_.bits // 8}").view(f"f{type_.bits // 8}")[()])
        case Number(bits, _):
            return str(bits)
        case Reference(text) | Verbatim(text):
            return text
        case IntArray(_, values):
            return attribute_text(values)
        case Block():
            return "{...}"
        case TensorType():
            return type_text(value)
        case tuple():
            return f"[{', '.join(map(attribute_text, value))}]"
    return str(value)


def name_of(op: Op) -> str:
    dialect, _, name = op.kind.name.partition(".")
    return name if dialect in ("graph", "kernel") else op.kind.name


def work_of(op: Op) -> str:
    return f"{name_of(op)} {op.attrs.get('combine', '')}".strip()


def label_of(op: Op, literals: list[str | None]) -> str:
    """The op's name, with what tells it apart from others of its kind."""
    attrs, name = op.attrs, name_of(op)
    if "extent" in attrs:
        combine = f" {attrs['combine']}," if "combine" in attrs else ""
        return f"{name}{combine} {attrs['index']} < {attrs['extent']}"
    for key in ("combine", "symbol", "error", "callee", "name", "value"):
        if key in attrs and not isinstance(attrs[key], np.ndarray):
            return f"{name} {attribute_text(attrs[key])}"
    if op.regions or op.kind in TERMINATORS or not any(literals):
        return name
    return f"{name}({', '.join(text or '·' for text in literals)})"


def op_text(op: Op, operands: list[str]) -> str:
    attrs = [f"{k}={shortened(attribute_text(x), _LONGEST_ATTRIBUTE)}" for k, x in op.attrs.items()]
    results = ", ".join(type_text(x.type) for x in op.results)
    return f"{op.kind.name}({', '.join([*operands, *attrs])})" + (results and f" -> {results}")
