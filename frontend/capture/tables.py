"""Outer state that is read and written by key: dicts, globals, attributes and cells.

Writes stay in the table. When the trace ends, they become stores that each call makes.
"""

from __future__ import annotations

import functools
import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import CellType, MappingProxyType
from typing import TYPE_CHECKING, Any

from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.active import untraced
from graphkiln.frontend.capture.sources import Source, Step, call, fixed

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "MISSING"})()

# From Python 3.15 on, a global may hold one of these until it is first read.
_LAZY_IMPORT = getattr(types, "LazyImportType", None)

# What a call does to the outside world: a function, the object to give it first, and traced values.
Store = tuple[Callable[..., object], Source, tuple[Any, ...]]


class Table:
    """`found` has what was there before the call, and `values` what is there now."""

    def __init__(self, capture: Capture, real: Any, source: Source, prefix: str | None) -> None:
        self.capture = capture
        self.real = real
        self.source = source
        self.prefix = prefix
        self.found: dict[Any, Any] = {}
        self.values: dict[Any, Any] = {}
        # Whether traced code holds `values` itself, as it does an argument.
        self.private = False
        # For an instance's attributes: the class's, which show where the instance has none.
        self.inherited: Callable[[Any], Any] = lambda _: MISSING
        # Tables of one group could be for one object in another call.
        self.group = (type(self), type(real), prefix == "")

    def name(self, key: Any) -> str:
        return f"{self.source}[{key!r}]" if self.prefix is None else f"{self.prefix}{key}"

    def _read(self, key: Any) -> Any:
        raise NotImplementedError

    def store(self, key: Any, value: Any) -> Store:
        raise NotImplementedError

    def original(self, key: Any) -> Any:
        if key not in self.found:
            value = self.found[key] = self._read(key)
            if value is not MISSING:
                self.values.setdefault(key, value)
        return self.found[key]

    def get(self, key: Any) -> Any:
        if key not in self.values:
            self.original(key)
        return self.values.get(key, MISSING)

    def set(self, key: Any, value: Any) -> None:
        if value is MISSING:
            self.original(key)
            self.values.pop(key, None)
        else:
            self.values[key] = value

    def close(self) -> None:
        self.real = None
        self.found.clear()
        self.values.clear()

    def changed(self) -> dict[Any, Any]:
        found, values = self.found, self.values
        changed = {key: new for key, new in values.items() if found.get(key, MISSING) is not new}
        gone = (key for key, old in found.items() if old is not MISSING and key not in values)
        return changed | dict.fromkeys(gone, MISSING)

    def stores(self) -> Iterator[Store]:
        return (self.store(key, value) for key, value in self.changed().items())


class _Namespace(dict[Any, Any]):
    """Serves as the globals of converted functions. Python asks `__missing__` for those too."""

    __slots__ = ("table",)
    table: Table

    def __missing__(self, key: Any) -> Any:
        value = self.table.get(key)
        if value is MISSING:
            raise KeyError(key)
        return value


def is_traces_own(function: Any) -> bool:
    """Whether a Python function was converted, or was defined by one that was."""
    return type(function.__globals__) is _Namespace


def table_behind(function: Any) -> Table:
    table: Table = function.__globals__.table
    return table


def _stored_item(mapping: dict[Any, Any], key: Any) -> Any:
    """`mapping[key]` without a subclass's `__getitem__` and `__missing__`."""
    return dict.get(mapping, key, MISSING)


def _has_keys(keys: tuple[Any, ...], mapping: Any) -> bool:
    return guards.same_constant(_keys(mapping), keys)


def _keys(mapping: Any) -> tuple[Any, ...]:
    return tuple(_base(mapping).keys(mapping) if isinstance(mapping, dict) else mapping)


def _base(mapping: object) -> Any:
    return OrderedDict if isinstance(mapping, OrderedDict) else dict


class DictTable(Table):
    """Once it is `complete`, `values` has every key, in the dict's order."""

    def __init__(self, capture: Capture, real: Any, source: Source, prefix: str | None) -> None:
        super().__init__(capture, real, source, prefix)
        self.values = namespace = _Namespace()
        namespace.table = self
        self.complete = False
        self._plain = type(real) in (dict, MappingProxyType)

    def _read(self, key: Any) -> Any:
        if self._plain:
            value, source = self.real.get(key, MISSING), self.source.item(key, self.name(key))
            if type(value) is _LAZY_IMPORT:
                with untraced():
                    value = self.real[key] = value.resolve()
        else:
            value = _stored_item(self.real, key)
            source = call(_stored_item, self.source, fixed(key), name=self.name(key))
        if value is not MISSING:
            return self.capture.value(value, source)
        if not self._plain:
            self.capture.guard(guards.IS, source, MISSING)
        elif not self.complete:
            self.capture.guard(guards.ABSENT, self.source, key, always=True)
        return MISSING

    def read_all(self) -> dict[Any, Any]:
        if not self.complete:
            self.complete = True
            keys = _keys(self.real)
            if type(self.real) is dict:
                self.capture.guard(guards.KEYS, self.source, keys, always=True)
            else:
                holds = functools.partial(_has_keys, keys)
                self.capture.guard(guards.THAT, self.source, holds, always=True)
            old = {key: self.original(key) for key in keys}
            self.found = old | self.found
            ordered = {key: self.values[key] for key in keys if key in self.values} | self.values
            self.values.clear()
            self.values.update(ordered)
        return self.values

    def stores(self) -> Iterator[Store]:
        kept = [key for key, old in self.found.items() if old is not MISSING and key in self.values]
        if self.complete and kept != list(self.values)[: len(kept)]:
            yield _base(self.real).clear, self.source, ()
            yield from (self.store(key, value) for key, value in self.values.items())
        else:
            yield from super().stores()

    def store(self, key: Any, value: Any) -> Store:
        if value is MISSING:
            return _base(self.real).__delitem__, self.source, (key,)
        store = operator.setitem if self._plain else _base(self.real).__setitem__
        return store, self.source, (key, value)


class ClassTable(DictTable):
    """The attributes that one class defines itself."""

    def __init__(self, capture: Capture, real: type, source: Source, prefix: str | None) -> None:
        super().__init__(capture, vars(real), fixed(vars(real), source.name), prefix)
        self._class = source
        self._is_own = any(real is cls for cls in capture.attributes.own_classes)

    def _read(self, key: Any) -> Any:
        value = self.real.get(key, MISSING)
        is_data = not key.startswith("__") and not hasattr(type(value), "__get__")
        return value if self._is_own and is_data else super()._read(key)

    def store(self, key: Any, value: Any) -> Store:
        if value is MISSING:
            return type.__delattr__, self._class, (key,)
        return type.__setattr__, self._class, (key, value)


def _lacks(name: str, owner: object) -> bool:
    return not hasattr(owner, name)


class SlotTable(Table):
    """Slots, and the attributes of objects that are written in C."""

    def _read(self, key: Any) -> Any:
        value = getattr(self.real, key, MISSING)
        if value is not MISSING:
            return self.capture.value(value, self.source.attribute(key))
        self.capture.guard(guards.THAT, self.source, functools.partial(_lacks, key), always=True)
        return MISSING

    def store(self, key: Any, value: Any) -> Store:
        if value is MISSING:
            return object.__delattr__, self.source, (key,)
        return object.__setattr__, self.source, (key, value)


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class CellTable(SlotTable):
    """Converted functions read and write `cell` directly, so it is filled before they run."""

    KEY = "cell_contents"

    def __init__(self, capture: Capture, real: Any, source: Source, prefix: str | None) -> None:
        super().__init__(capture, real, source, prefix)
        self.cell = CellType()
        self.set(self.KEY, self.original(self.KEY))

    def name(self, key: Any) -> str:
        return self.source.name

    def _read(self, key: Any) -> Any:
        if (value := contents_of(self.real)) is MISSING:
            return self.capture.value_is(MISSING, call(contents_of, self.source))
        return self.capture.value(value, Source(Step.CELL, None, (self.source,), self.source.name))

    def get(self, key: Any) -> Any:
        return contents_of(self.cell)

    def set(self, key: Any, value: Any) -> None:
        self.cell.cell_contents = value
        if value is MISSING:
            del self.cell.cell_contents

    def changed(self) -> dict[Any, Any]:
        value = contents_of(self.cell)
        return {} if value is self.found[self.KEY] else {self.KEY: value}
