"""The methods of outer lists, sets, deques and dicts. Each guards no more than it reads."""

from __future__ import annotations

import dis
import functools
import operator
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from graphkiln.frontend import structure
from graphkiln.frontend.capture import guards, library
from graphkiln.frontend.capture.sources import Source, call, fixed
from graphkiln.frontend.capture.stand_ins import (
    OPERATORS,
    Subject,
    as_operand,
    is_stand_in,
    refuse_hidden_items,
)
from graphkiln.frontend.capture.tables import MISSING, DictTable, Store
from graphkiln.frontend.errors import TraceError

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture
    from graphkiln.frontend.trace import Region

COLLECTIONS = (list, set, deque, tuple)
MAPPINGS = (dict, OrderedDict, defaultdict, MappingProxyType)

# A longer sequence of plain values gets one guard rather than one for each item.
_FEW = 16
# A deque, an OrderedDict and a defaultdict make the results of these with their own class.
_COPYING = ("copy", "__copy__", "__add__", "__mul__", "__rmul__", "__or__", "__ror__")
_IN_PLACE_ADD = next(
    bytes((x.opcode, x.arg or 0)) for x in dis.Bytecode("a += b") if x.opname == "BINARY_OP"
)


def _same_items(base: Any, expected: list[Any], actual: Any) -> bool:
    return guards.same_constant(list(base.__iter__(actual)), expected)


@functools.cache
def _lister(base: Any) -> Callable[[Any], list[Any]]:
    return lambda collection: list(base.__iter__(collection))


def captured_items(capture: Capture, real: Any, source: Source, base: Any) -> list[Any]:
    """All the items of a sequence or set of the built-in type `base`."""
    items = list(base.__iter__(real))
    if len(items) > _FEW and all(type(item) in (int, float, str, bool) for item in items):
        holds = functools.partial(_same_items, base, items[:])
        capture.guard(guards.THAT, source, holds, always=base is not tuple)
        return items
    if type(real) not in (list, tuple) and not hasattr(real, "_fields"):
        source = call(_lister(base), source)
    capture.guard(guards.LENGTH, source, len(items), always=base is not tuple)
    names = [f"{source}.{field}" for field in getattr(real, "_fields", ())]
    return [capture.value(x, source.item(k, *names[k : k + 1])) for k, x in enumerate(items)]


def refuse_copy_of_subclass(subject: Subject) -> None:
    """A copy of what it holds would be of the built-in class, where Python's is of its own."""
    if library.is_users_class(cls := type(subject.real)):
        raise TraceError(
            f"this makes a new {cls.__name__} from the outer {subject.source}",
            "Call the class with the items instead.",
        )


def refill(base: Any, collection: Any, items: list[Any]) -> None:
    base.clear(collection)
    (base.update if base is set else base.extend)(collection, items)


class Collection:
    """Until something needs all its items, it guards single ones, and appends without looking.

    From then on `items` is a private copy, on which all methods run.
    """

    def __init__(self, subject: Subject, source: Source) -> None:
        self.subject = subject
        self.real = subject.real
        self.source = source
        self.base: Any = next(base for base in COLLECTIONS if isinstance(self.real, base))
        self.found: list[Any] = []
        self.items: Any = None
        self.appended: list[Any] = []
        self.group = type(self.real)
        # Whether traced code holds `items` itself, as it does an argument.
        self.private = False
        # Whether `appended` passes through branches and loops, as a local list does.
        self.is_followed = False
        self.has_read = False
        # The branches and loops in which plain values were appended while it was not followed.
        self._logged_in: list[tuple[Region, TraceError]] = []

    def opened(self) -> Any:
        self._spell_out()
        if self.items is None:
            capture = self.subject.capture
            if self.base is tuple:
                self.items = tuple(captured_items(capture, self.real, self.source, tuple))
            elif self.base is deque:
                limit = capture.value_is(self.real.maxlen, self.source.attribute("maxlen"))
                self.read_into(deque(maxlen=limit))
            else:
                self.read_into(self.base())
        return self.items

    def _spell_out(self) -> None:
        """Python's own methods need the items that a compiled loop has appended one by one."""
        if self.subject.capture.trace.control is not None:
            from graphkiln.frontend.control.growing import spelled_out

            items = self.appended if self.items is None else self.items
            if type(items) is list:
                items[:] = spelled_out(items)

    def read_into(self, copy: Any) -> None:
        self.items = copy
        self.found = captured_items(self.subject.capture, self.real, self.source, self.base)
        refill(self.base, copy, self.found + self.appended)
        self.appended = []

    def method(self, name: str) -> Callable[..., Any]:
        if name == "__radd__":
            return self._add_to
        if name not in ("append", "extend", "__iadd__"):
            self._spell_out()
        if self.items is None and self.base is not tuple:
            if name in ("append", "add"):
                return lambda item: self._extend((item,))
            if name in ("extend", "__iadd__"):
                return lambda items: self._extend(items, name == "__iadd__")
            if name == "__getitem__" and type(self.real) is list:
                return self._item
            if name == "__len__" and type(self.real) is list:
                return lambda: self._measure(len) + len(self.appended)
            if name == "__bool__":
                return lambda: bool(self.appended) or self._measure(bool)
        if name == "__bool__":
            return lambda: bool(self.items)
        return functools.partial(self._run, name)

    def _run(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name not in ("append", "insert", "__setitem__", "appendleft", "__contains__"):
            args = tuple(map(as_operand, args))
        if self.base is deque and name in OPERATORS:
            refuse_hidden_items(self.subject)  # A deque's operators call `__iter__`.
        result = getattr(self.opened(), name)(*args, **kwargs)
        if result is self.items:
            return self.subject.receiver
        if self.base is deque and name in _COPYING:
            refuse_copy_of_subclass(self.subject)
        return result

    def _add_to(self, other: Any) -> Any:
        frame = sys._getframe(2)
        if type(other) is list and frame.f_code.co_code.startswith(_IN_PLACE_ADD, frame.f_lasti):
            # Python asks the right operand of `+=` before it lets a list extend itself.
            return NotImplemented
        return operator.add(other, self.opened())

    def _measure(self, function: Callable[[Any], Any]) -> Any:
        self.has_read = True
        source = call(function, self.source, name=f"{function.__name__}({self.source})")
        return self.subject.capture.value(function(self.real), source)

    def _item(self, index: Any) -> Any:
        if type(index) is int and self.items is None:
            self.has_read = True
            if -len(self.appended) <= index < 0:
                return self.appended[index]
            stored = index + len(self.appended) if index < 0 else index
            if -len(self.real) <= stored < len(self.real):
                return self.subject.capture.value(self.real[stored], self.source.item(stored))
        return self.opened()[index]

    def _extend(self, items: Iterable[Any], in_place: bool = False) -> Any:
        items, is_conditional = list(items), self.subject.capture.trace.region.depth > 0
        if self.items is not None or (is_conditional and self.has_read):
            self._adder(self.opened(), items)
        else:
            if is_conditional and not self.is_followed:
                self._follow_if_traced(items)
            self.appended += items
        return self.subject.receiver if in_place else None

    def _follow_if_traced(self, items: list[Any]) -> None:
        refusal = TraceError(
            f"this adds to the outer {self.base.__name__} {self.source} inside a branch or loop "
            "that depends on values",
            "Collect the values in a local list, and return that or extend the outer one with it "
            "afterwards.",
        )
        if self._logged(items) is not MISSING:
            self._logged_in.append((self.subject.capture.trace.region, refusal))
        elif self.base is list:
            self.is_followed = True
        else:
            raise refusal

    @property
    def is_changed(self) -> bool:
        if self.items is None or self.base is tuple:
            return False
        if self.base is set:
            return bool(self.items != set(self.found))
        same_length = len(self.items) == len(self.found)
        return not (same_length and all(map(operator.is_, self.items, self.found)))

    def current(self) -> tuple[list[Any] | None, list[Any]]:
        """Copies of `items` and `appended`."""
        return None if self.items is None else list(self.items), self.appended[:]

    def refill(self, items: Iterable[Any]) -> None:
        refill(self.base, self.opened(), list(items))

    @property
    def _adder(self) -> Any:
        return self.base.update if self.base is set else self.base.extend

    def stores(self) -> Iterator[Store]:
        if self.subject.capture.trace.region.depth == 0:
            for region, refusal in self._logged_in:
                # It was taken for a log entry, and has turned out to matter.
                if region.depth and (self.items is not None or self._appends_in_each_call()):
                    raise refusal
        if self.is_changed:
            yield functools.partial(refill, self.base), self.source, (list(self.items),)
        elif self.appended and self._appends_in_each_call():
            yield self._adder, self.source, (self.appended,)

    def _appends_in_each_call(self) -> bool:
        return self.has_read or self.is_followed or self._logged(self.appended) is MISSING

    def _logged(self, value: Any) -> Any:
        """`value` as it is in the call being traced, or MISSING unless it is all plain."""
        leaves, nesting = structure.flatten(value, is_stand_in)
        present = self.subject.capture.inputs.present_value
        leaves = [x if is_plain(x) else present(x, MISSING) for x in leaves]
        return MISSING if any(x is MISSING for x in leaves) else nesting.rebuild(leaves)

    def log(self) -> Callable[[], None]:
        """What adds, once, plain values that were appended unseen and cannot change a result."""
        is_logged = self.appended and not self._appends_in_each_call()
        logged = self._logged(self.appended) if is_logged else MISSING
        return lambda: None if logged is MISSING else self._adder(self.real, logged)


def is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_plain, value))
    return library.is_value(value) or library.is_singleton(value)


class Items(MutableMapping[Any, Any]):
    """A dict. Methods that only read the whole of it run on a copy."""

    _READERS = (
        "keys",
        "values",
        "items",
        "copy",
        "__eq__",
        "__ne__",
        "__or__",
        "__ror__",
        "__repr__",
        "__reversed__",
    )

    def __init__(self, subject: Subject, table: DictTable) -> None:
        self.subject = subject
        self.table = table

    def opened(self) -> Any:
        items, real = (
            dict(zip(self, self.table.read_all().values(), strict=True)),
            self.subject.real,
        )
        if isinstance(real, defaultdict):
            return defaultdict(self.subject.receiver.default_factory, items)
        return OrderedDict(items) if isinstance(real, OrderedDict) else items

    def method(self, name: str) -> Callable[..., Any]:
        if name in _COPYING and isinstance(self.subject.real, OrderedDict | defaultdict):
            refuse_copy_of_subclass(self.subject)
        if name in self._READERS:
            return lambda *args: getattr(self.opened(), name)(*map(as_operand, args))
        if name in ("popitem", "move_to_end", "__ior__"):
            return functools.partial(self._rearrange, name)
        method: Callable[..., Any] = getattr(self, name)
        return method

    def _rearrange(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        copy = self.opened()
        result = getattr(copy, name)(*args, **kwargs)
        self.table.values.clear()
        self.table.values.update((self._key(key), value) for key, value in copy.items())
        return self.subject.receiver if result is copy else result

    def _key(self, key: Any) -> Any:
        return self.subject.capture.as_key(key)

    def get(self, key: Any, default: Any = None) -> Any:
        value = self.table.get(self._key(key))
        return default if value is MISSING else value

    def __contains__(self, key: object) -> bool:
        return self.get(key, MISSING) is not MISSING

    def __getitem__(self, key: Any) -> Any:
        if (value := self.get(key, MISSING)) is not MISSING:
            return value
        if not hasattr(type(self.subject.real), "__missing__"):
            raise KeyError(key)
        return self.subject.capture.attributes.special(self.subject, "__missing__")(key)

    def __missing__(self, key: Any) -> Any:
        factory = self.subject.receiver.default_factory
        if factory is None:
            raise KeyError(key)
        self[key] = value = self.subject.capture.calls.callee(factory)()
        return value

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self.get(key)

    def pop(self, key: Any, *default: Any) -> Any:
        return self.table.read_all().pop(self._key(key), *default)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.table.set(self._key(key), value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[Any]:
        capture = self.subject.capture
        keys = self.table.read_all()
        return (x if is_plain(x) else capture.value(x, fixed(x, "a key")) for x in keys)

    def __len__(self) -> int:
        table = self.table
        if table.complete or type(table.real) is not dict or table.changed():
            return len(table.read_all())
        table.capture.guard(guards.LENGTH, table.source, len(table.real), always=True)
        return len(table.real)
