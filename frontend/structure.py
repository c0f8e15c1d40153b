"""Takes nested tuples, lists, dicts, named tuples and dataclasses apart, and puts them together."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any, NamedTuple

_ACCESS = (
    *("__getitem__", "__iter__", "__len__", "__contains__"),
    *("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"),
)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_dataclass(cls: type) -> bool:
    return hasattr(cls, "__dataclass_fields__")


def has_own_access(cls: type) -> bool:
    """Whether a container's methods may give other items, or another order, than it stores."""
    return any(type(getattr(cls, name, None)) is FunctionType for name in _ACCESS)


def children(node: Any) -> dict[Any, Any] | None:
    """The parts of `node` by position, key or field name, in order. None if it is a leaf."""
    cls = node.__class__
    if cls is tuple or cls is list:
        return dict(enumerate(node))
    if cls is dict or cls is OrderedDict:
        return dict(node)
    if is_named_tuple(cls):
        return dict(zip(cls._fields, node, strict=True))
    if is_dataclass(cls):
        import dataclasses

        # `__post_init__` may have added attributes that are no fields.
        names = [field.name for field in dataclasses.fields(cls)]
        names += getattr(node, "__dict__", ())
        return {name: getattr(node, name) for name in names if hasattr(node, name)}
    return None


def assemble(cls: type, parts: Mapping[Any, Any]) -> Any:
    """The inverse of `children`. It runs no constructor of the user's, which has had its turn."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, parts.values())
    if cls is list:
        return list(parts.values())
    if cls is dict or cls is OrderedDict:
        return cls(parts)
    instance: object = object.__new__(cls)
    for name, value in parts.items():
        object.__setattr__(instance, name, value)
    return instance


class Structure(NamedTuple):
    """The nesting of a value, without its leaves. That of a leaf has no `cls`."""

    cls: type | None = None
    keys: tuple[Any, ...] = ()
    parts: tuple[Structure, ...] = ()

    def rebuild(self, leaves: Iterable[Any]) -> Any:
        return self._rebuild(iter(leaves))

    def _rebuild(self, leaves: Iterator[Any]) -> Any:
        if self.cls is None:
            return next(leaves)
        parts = [part._rebuild(leaves) for part in self.parts]
        return assemble(self.cls, dict(zip(self.keys, parts, strict=True)))

    def __str__(self) -> str:
        if self.cls is None:
            return "*"
        if self.cls in (tuple, list):
            return f"{self.cls.__name__}({', '.join(map(str, self.parts))})"
        named = (f"{key}={part}" for key, part in zip(self.keys, self.parts, strict=True))
        return f"{self.cls.__name__}({', '.join(named)})"


LEAF = Structure()


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, depth first, and how to rebuild it from others.

    A reference back to a node around it is a leaf.
    """
    leaves: list[Any] = []
    return leaves, _visit(tree, is_leaf, leaves, set())


def _visit(
    node: Any, is_leaf: Callable[[Any], bool] | None, leaves: list[Any], around: set[int]
) -> Structure:
    parts = None if id(node) in around or (is_leaf and is_leaf(node)) else children(node)
    if parts is None:
        leaves.append(node)
        return LEAF
    around.add(id(node))
    inner = tuple([_visit(part, is_leaf, leaves, around) for part in parts.values()])
    around.remove(id(node))
    return Structure(node.__class__, tuple(parts), inner)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.rebuild(map(function, leaves))
