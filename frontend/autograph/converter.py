"""Converts a code object, once."""

from __future__ import annotations

import ast
import functools
import weakref
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from graphkiln.frontend.autograph.control_flow import convert_control_flow
from graphkiln.frontend.autograph.routing import FLOW_RUNTIME, RUNTIME, Route, SpellOutSuper
from graphkiln.frontend.autograph.source import compile_definition, find_definition
from graphkiln.frontend.errors import TraceError
from graphkiln.ir.core import Location


class Converted(NamedTuple):
    """`code` keeps the user's file name and line numbers."""

    code: CodeType
    tree: ast.FunctionDef

    @property
    def text(self) -> str:
        return ast.unparse(self.tree) + "\n"


# By identity, because code objects from different files may be equal.
_CACHE: dict[tuple[int, bool], tuple[weakref.ref[CodeType], Converted | None]] = {}


def convert(function: FunctionType, *, control_flow: bool = True) -> Converted | None:
    """None if the function has no source."""
    code = function.__code__
    key = id(code), control_flow
    if key not in _CACHE:
        watcher = weakref.ref(code, functools.partial(_CACHE.pop, key))
        _CACHE[key] = watcher, _convert(code, function.__globals__, control_flow)
    return _CACHE[key][1]


def _convert(code: CodeType, namespace: dict[str, Any], control_flow: bool) -> Converted | None:
    tree = find_definition(code, namespace)
    if tree is None:
        return None
    if "__class__" in code.co_freevars:
        SpellOutSuper().visit(tree)
    if control_flow:
        tree = ast.fix_missing_locations(convert_control_flow(tree))
    Route().visit(tree)
    return Converted(compile_definition(tree, code, (RUNTIME, FLOW_RUNTIME)), tree)


def underlying_function(entity: Any) -> FunctionType | None:
    """The Python function that a call of `entity` enters first."""
    if isinstance(entity, FunctionType):
        return entity
    if isinstance(entity, MethodType):
        return underlying_function(entity.__func__)
    if hasattr(entity, "python_function"):
        return underlying_function(entity.python_function)
    if isinstance(entity, functools.partial):
        return underlying_function(entity.func)
    method = type(entity).__call__ if callable(entity) else None
    return method if isinstance(method, FunctionType) else None


def converted_source(entity: Any) -> str:
    function = underlying_function(entity)
    if function is None:
        raise TypeError(f"{entity!r} is not a Python function, so it has no source to convert")
    converted = convert(function)
    if converted is None:
        code = function.__code__
        raise TraceError(
            f"the source of {function.__qualname__} is not available, or has changed since it ran",
            "define the function in a file or a notebook cell",
            Location(code.co_filename, code.co_firstlineno),
        )
    return converted.text
