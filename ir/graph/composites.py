"""A call that stays one named op, with its body as a region.

The region is isolated: its arguments are the op's operands, and it yields the op's results. The
symbols that it binds stay in scope after the op. The attributes describe the call:

- `arguments` pairs each parameter's name with its value, of which `positional` go by position.
  They refer to the first `given` operands. The other operands are what the body captures.
- The first `returned` results are what the call returns. The others are whatever else of the body
  is used later: the new contents of arrays that it writes to, or what a gradient needs.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from graphkiln.ir.attributes import Number
from graphkiln.ir.core import Op, OpKind, require
from graphkiln.ir.graph import control
from graphkiln.ir.loops.num import decode, encode
from graphkiln.ir.types import F64


class Opaque:
    """In the place of an argument that a graph cannot hold, such as `self` or a function."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<{self._text}, which a graph cannot hold>"

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self!r} has no truth value")


class Operand(NamedTuple):
    """An argument that is computed. A `weak` one stands for a Python number."""

    position: int
    weak: bool = False


def as_attribute(value: Any) -> Any:
    """For Operands, Opaques, Python's plain values and dtypes, in tuples, lists and dicts."""
    if type(value) is Operand:
        return "number" if value.weak else "operand", value.position
    if type(value) is Opaque:
        return "object", str(value)
    if type(value) is dict:
        return "dict", *((as_attribute(key), as_attribute(x)) for key, x in value.items())
    if hasattr(value, "_fields"):
        return "record", *zip(value._fields, map(as_attribute, value), strict=True)
    if type(value) in (tuple, list):
        return type(value).__name__, *map(as_attribute, value)
    return ("none",) if value is None else encode(value, F64) if type(value) is float else value


def _from_attribute(attribute: Any, operand: Callable[[Operand], Any]) -> Any:
    def each(item: Any) -> Any:
        return _from_attribute(item, operand)

    if type(attribute) is not tuple:
        return decode(attribute) if type(attribute) is Number else attribute
    match attribute:
        case "operand" | "number" as kind, int(position):
            return operand(Operand(position, kind == "number"))
        case "object", str(text):
            return Opaque(text)
        case "dict", *pairs:
            return {each(key): each(x) for key, x in pairs}
        case "record", *pairs:
            record: Any = namedtuple("Record", [name for name, _ in pairs], rename=True)  # type: ignore[misc]
            return record(*(each(x) for _, x in pairs))
        case "tuple" | "list" as kind, *items:
            return (tuple if kind == "tuple" else list)(map(each, items))
    require(attribute == ("none",), f"{attribute!r:.60} describes no argument")
    return None


def arguments_of(op: Op, operand: Callable[[Operand], Any]) -> dict[str, Any]:
    """The arguments of the call by name, with `operand(...)` for each that is computed."""
    return {name: _from_attribute(x, operand) for name, x in op.attrs["arguments"]}


def _verify(op: Op) -> None:
    (body,), attrs = op.regions, op.attrs
    require(isinstance(attrs["name"], str) and attrs["name"], "a composite needs a name")
    require(body.ops[-1].kind is control.yield_, "a region must end with graph.yield")
    for inner, outer in (body.arguments, op.operands), (body.yielded, op.results):
        require([x.type for x in inner] == [x.type for x in outer], "the body has other types")
    given = range(attrs["given"])
    names = arguments_of(op, lambda x: require(x.position in given, "no such operand"))
    require(all(isinstance(name, str) for name in names), "a parameter needs a name")
    for name, among in ("given", op.operands), ("returned", op.results), ("positional", names):
        require(type(attrs[name]) is int and 0 <= attrs[name] <= len(among), f"bad `{name}`")


composite = OpKind("graph.composite", _verify, regions=1)

# What a composite has if nothing can be said about its call, so that only its body can run.
UNDESCRIBED = {"arguments": (), "positional": 0, "given": 0, "returned": 0}
