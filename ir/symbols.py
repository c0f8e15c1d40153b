"""Which symbols an op reads, and which it binds."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any

from graphkiln.ir.core import Op, Value
from graphkiln.ir.sizes import NO_SYMBOLS, Size, Symbolic, substitute
from graphkiln.ir.types import BufferType, TensorType, type_symbols


def symbols_in(attr: object) -> frozenset[str]:
    """The symbols in a size, a type, or any nesting of them."""
    if isinstance(attr, Symbolic):
        return attr.symbols
    found = NO_SYMBOLS
    if isinstance(attr, tuple):
        for item in attr:
            if type(item) is not int:
                found |= symbols_in(item)
    return found


def mentioned_symbols(op: Op) -> frozenset[str]:
    """The symbols in the attributes and result types of `op`, leaving its regions out."""
    found = symbols_in(tuple(op.attrs.values()))
    for result in op.results:
        found |= type_symbols(result.type)
    return found


def bare_symbols(values: Iterable[Value], known: Container[str] = ()) -> list[str]:
    """The symbols, other than those `known`, that are a whole size of one of `values`, in order."""
    sizes = (n for value in values if isinstance(value.type, TensorType) for n in value.shape)
    names = dict.fromkeys(n.name for n in sizes if isinstance(n, Symbolic))
    return [name for name in names if name and name not in known]


def replace_symbols(attr: Any, values: Mapping[str, Size]) -> Any:
    """A size, a type, or any nesting of them, with the given symbols replaced."""
    if isinstance(attr, Symbolic):
        return substitute(attr, values)
    if isinstance(attr, TensorType | BufferType):
        return type(attr)(replace_symbols(attr[0], values), attr.dtype)
    if type(attr) is tuple:
        return tuple([replace_symbols(item, values) for item in attr])
    return attr
