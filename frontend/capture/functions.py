"""Makes the version of a Python function that a trace runs.

It has converted code, and its globals, cells and defaults are the capture's stand-ins.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import sys
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from graphkiln.frontend.autograph.control_flow import runtime as flow_runtime
from graphkiln.frontend.autograph.converter import Converted, convert
from graphkiln.frontend.autograph.routing import FLOW_RUNTIME, RUNTIME
from graphkiln.frontend.capture import guards, runtime
from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.capture.sources import Source, fixed
from graphkiln.frontend.capture.stand_ins import Subject
from graphkiln.frontend.capture.tables import CellTable, DictTable
from graphkiln.frontend.errors import Restart, TraceError
from graphkiln.ir.core import Location

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

_RUNTIME_CELLS = {RUNTIME: CellType(runtime), FLOW_RUNTIME: CellType(flow_runtime)}


class SourcelessFunctionMet(Restart):
    """The trace must start again, with stand-ins even for classes and library functions."""


def _import(
    name: str, namespace: Any = None, _: Any = None, names: Any = (), level: int = 0
) -> Any:
    table = getattr(namespace, "table", None)
    with untraced():
        module = __import__(name, table.real if table else namespace, None, names, level)
    capture = current_capture()
    if capture is None or table is None:
        return module
    return capture.value(module, fixed(module, module.__name__))


def _build_class(*args: Any, **kwargs: Any) -> Any:
    cls, capture = builtins.__build_class__(*args, **kwargs), current_capture()
    return cls if capture is None else capture.attributes.adopt_class(cls)


class _Builtins(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        # The body of a class comes here without having asked `__missing__` of its globals.
        with contextlib.suppress(KeyError):
            return sys._getframe(1).f_globals[name]
        capture, value = current_capture(), vars(builtins)[name]
        if capture is None:
            return value
        return _build_class if name == "__build_class__" else capture.calls.held(value)


_BUILTINS = _Builtins(__import__=_import)


class Functions:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._made: dict[int, FunctionType] = {}
        # In the order of their first calls.
        self.converted: dict[int, Converted] = {}

    def instantiate(self, subject: Subject) -> FunctionType:
        assert subject.source is not None
        if id(subject.real) not in self._made:
            self._made[id(subject.real)] = self._instantiate(subject.real, subject.source)
        return self._made[id(subject.real)]

    def _instantiate(self, real: FunctionType, source: Source) -> FunctionType:
        capture, code = self._capture, real.__code__
        # A function that another trace defined comes here through a dataset, and is converted.
        is_ready = not _RUNTIME_CELLS.keys().isdisjoint(code.co_freevars)
        converted = None if is_ready else convert(real, control_flow=capture.settings.autograph)
        if converted is not None:
            self.converted[id(code)] = converted
        elif not is_ready:
            _check_without_source(code)
            if not capture.settings.sourceless:
                raise SourcelessFunctionMet
        # Closures that one `def` makes share a trace, so the function's identity is not guarded.
        capture.guard(guards.IS, source.part("__code__"), code)
        capture.guard(guards.IS, source.part("__globals__"), real.__globals__)
        cells = self._cells(real, source) | _RUNTIME_CELLS
        code = converted.code if converted else code
        closure = tuple(cells[name] for name in code.co_freevars)
        function = FunctionType(code, self._globals(real), real.__name__, None, closure)
        if real.__defaults__:
            where = source.attribute("__defaults__", f"the defaults of {real.__name__}")
            function.__defaults__ = capture.value(real.__defaults__, where)
        if real.__kwdefaults__:
            where = source.attribute("__kwdefaults__", f"the defaults of {real.__name__}")
            function.__kwdefaults__ = dict(capture.value(real.__kwdefaults__, where))
        return function

    def _cells(self, real: FunctionType, source: Source) -> dict[str, CellType]:
        cells = {}
        named = zip(real.__code__.co_freevars, real.__closure__ or (), strict=True)
        for position, (name, cell) in enumerate(named):
            where = (
                fixed(cell, name)
                if source.is_fixed
                else source.part("__closure__").item(position, name)
            )
            is_ours = name == "__class__" or name in _RUNTIME_CELLS
            cells[name] = cell if is_ours else self._capture.table(CellTable, cell, where).cell
        return cells

    def _globals(self, real: FunctionType) -> dict[str, Any]:
        namespace = real.__globals__
        table = self._capture.table(DictTable, namespace, fixed(namespace, "globals()"), "")
        # Python reads these two without asking `__missing__`.
        for name, value in (("__builtins__", _BUILTINS), ("__name__", namespace.get("__name__"))):
            table.found[name] = table.values[name] = value
        return table.values


def _check_without_source(code: CodeType) -> None:
    """`is` and `__class__` get past stand-ins, so only converted code may use them."""
    previous = None
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        # A jump brings another operand than the constant before, as in `a is (b if c else None)`.
        is_constant = previous in ("None", "True", "False") and not instruction.is_jump_target
        compares = name == "IS_OP" and not is_constant
        if compares or (name in ("LOAD_ATTR", "LOAD_METHOD") and argument == "__class__"):
            line = instruction.positions and instruction.positions.lineno
            raise TraceError(
                f"`{'is' if compares else argument}` cannot be traced in {code.co_qualname}, "
                "whose source is not available",
                "Define the function in a file or a notebook cell.",
                Location(code.co_filename, line or code.co_firstlineno),
            )
        if type(argument) is CodeType:
            _check_without_source(argument)
        previous = instruction.argrepr
