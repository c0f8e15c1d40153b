"""The objects that traced code holds in the place of the caller's."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.sources import Source
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.structure import has_own_access

if TYPE_CHECKING:
    from graphkiln.frontend.capture.containers import Collection, Items
    from graphkiln.frontend.capture.context import Capture

_BINARY = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
)
_OTHERS = (
    *("hash", "bool", "neg", "pos", "abs", "invert"),
    *("len", "iter", "next", "reversed", "contains", "getitem", "setitem", "delitem"),
    *("int", "float", "complex", "index", "round", "trunc", "floor", "ceil", "repr", "str"),
    *("format", "call", "enter", "exit", "get", "instancecheck", "subclasscheck", "fspath"),
)
IMMUTABLE_BASES = (int, float, complex, str, bytes, frozenset)
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
OPERATORS = frozenset(
    f"__{name}__" for name in (*_COMPARISONS, *(p + x for x in _BINARY for p in ("", "r", "i")))
)
# The methods that Python looks up on an object's type, with no call in the source to convert.
SPECIAL_METHODS = OPERATORS | {f"__{name}__" for name in _OTHERS}


class Subject:
    """What a stand-in stands for. An object that the trace made itself has no `source`.

    Methods get `receiver` as `self`. `contents` serves the methods of a built-in container.
    """

    __slots__ = ("capture", "contents", "real", "receiver", "source")

    def __init__(self, capture: Capture, real: Any, source: Source | None) -> None:
        self.capture = capture
        self.real = real
        self.source = source
        self.receiver = real
        self.contents: Collection | Items | None = None


class StandIn:
    """Behaves like its subject, and tells the capture about each read and write."""

    __slots__ = ("__weakref__", "_subject")

    def __getattribute__(self, name: str) -> Any:
        subject = subject_of(self)
        if name == "__class__":
            return type(subject.real)
        if name == "keys":
            return subject.capture.calls.ask_for_keys(subject, sys._getframe(1))
        return subject.capture.attributes.read(subject, name)

    def __setattr__(self, name: str, value: Any) -> None:
        subject = subject_of(self)
        subject.capture.attributes.special(subject, "__setattr__")(name, value)

    def __delattr__(self, name: str) -> None:
        subject = subject_of(self)
        subject.capture.attributes.special(subject, "__delattr__")(name)


subject_of: Callable[[Any], Subject] = vars(StandIn)["_subject"].__get__


def is_stand_in(value: object) -> bool:
    return issubclass(type(value), StandIn)


def real_of(value: Any) -> Any:
    return subject_of(value).real if is_stand_in(value) else value


class OuterMethod:
    """A built-in method of one of the caller's objects. A trace calls `traced` in its place."""

    __slots__ = ("source", "traced")

    def __init__(self, source: Source, traced: Callable[..., Any]) -> None:
        self.source = source
        self.traced = traced

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.traced(*args, **kwargs)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: StandIn, /, *args: Any, **kwargs: Any) -> Any:
        subject = subject_of(self)
        return subject.capture.attributes.special(subject, name)(*args, **kwargs)

    return method


def _forward_for_item(name: str) -> Callable[..., Any]:
    def method(self: StandIn, /, *args: Any) -> Any:
        subject = subject_of(self)
        return subject.capture.calls.ask_for_item(subject, name, sys._getframe(1), *args)

    return method


_FORWARDERS = {name: _forward(name) for name in SPECIAL_METHODS} | {
    name: _forward_for_item(name) for name in ("__next__", "__getitem__")
}
_CLASSES: weakref.WeakKeyDictionary[type, type] = weakref.WeakKeyDictionary()


def _stand_in_class(cls: type) -> type:
    """A class with the name and the special methods of `cls`, so that errors read the same."""
    members: dict[str, Any] = {"__slots__": ()}
    for base in reversed(cls.__mro__):
        for name, method in vars(base).items():
            if name in SPECIAL_METHODS:
                members[name] = None if method is None else _FORWARDERS[name]
            elif name == "__dataclass_fields__":
                members[name] = method
    if getattr(cls, "__array_ufunc__", True) is None:
        # An array's operators then leave the work to the object's reflected ones.
        members["__array_ufunc__"] = None
    if "__add__" in members and issubclass(cls, Sequence):
        # A real list or tuple does not know how to add a stand-in to itself.
        members["__radd__"] = _FORWARDERS["__radd__"]
    if cls is list:
        members["__bool__"] = _FORWARDERS["__bool__"]
    made = type(cls.__name__, (StandIn,), members)
    for kind in (Sequence, Mapping):
        if issubclass(cls, kind):
            kind.register(made)  # `match` goes by this.
    return made


def stand_in(subject: Subject) -> Any:
    cls = type(subject.real)
    if cls not in _CLASSES:
        _CLASSES[cls] = _stand_in_class(cls)
    result: Any = object.__new__(_CLASSES[cls])
    object.__setattr__(result, "_subject", subject)
    return result


def opened(value: Any) -> Any:
    """A real container with what the stand-in holds, or the real class or library function."""
    if not is_stand_in(value):
        return value
    subject = subject_of(value)
    if subject.contents is not None and not callable(value):
        return subject.contents.opened()
    return subject.real if library.is_singleton(subject.real) else value


def _hides_its_items(value: Any) -> bool:
    """Whether it is an outer container whose methods need not give what `opened` does."""
    if not is_stand_in(value) or subject_of(value).contents is None:
        return False
    return library.is_users_class(value.__class__) and has_own_access(value.__class__)


def as_operand(value: Any) -> Any:
    """What a built-in method, which goes by the real type of an operand, can be given."""
    if not is_stand_in(value):
        return value
    subject = subject_of(value)
    if subject.source is None:
        return subject.real
    if isinstance(subject.real, IMMUTABLE_BASES):
        return subject.capture.value_is(subject.real, subject.source)
    refuse_hidden_items(subject)
    return opened(value)


def refuse_hidden_items(subject: Subject) -> None:
    if _hides_its_items(subject.receiver):
        raise TraceError(
            f"a built-in container's method meets {subject.source}, which reads its items in its "
            "own way",
            "Make a plain list or dict of it first.",
        )


def opened_deeply(value: Any) -> Any:
    """Like `opened`, inside lists, tuples and dicts too. Copies only what holds a stand-in."""
    value = value if _hides_its_items(value) else opened(value)
    cls = type(value)
    if cls is not tuple and cls is not list and cls is not dict:
        return value
    old = list(value.values()) if cls is dict else value
    new = list(map(opened_deeply, old))
    if all(first is second for first, second in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if cls is dict else cls(new)


class Unusable:
    """In the place of an object that cannot be compiled, which only matters if it is used."""

    __slots__ = ("_reason",)

    def __init__(self, cause: str, way_out: str) -> None:
        self._reason = cause, way_out

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TraceError(*object.__getattribute__(self, "_reason"))

    __getattribute__ = __array_ufunc__ = __array_function__ = __graphkiln_array__ = _refuse


for _name in SPECIAL_METHODS - {"__get__", "__repr__"}:
    setattr(Unusable, _name, Unusable._refuse)
