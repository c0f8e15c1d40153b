"""`Module`, and how the variables that an object holds are found."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from graphkiln.frontend.capture import runtime
from graphkiln.frontend.capture.stand_ins import is_stand_in, opened, real_of, subject_of
from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.state import scopes
from graphkiln.frontend.state.variable import Variable, traced_variables

_CONTAINERS = (list, tuple, dict)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")


def holds_state(value: Any, around: tuple[int, ...] = ()) -> bool:
    """Whether `value` is a variable or a trackable object, or a container with one in it."""
    if not isinstance(value, _CONTAINERS):
        return isinstance(value, (Variable, Trackable))
    if id(value) in around:
        return False
    items = value.values() if isinstance(value, dict) else value
    return any(holds_state(item, (*around, id(value))) for item in items)


def children(obj: Any) -> dict[str, Any]:
    """The variables, trackable objects and containers of those that `obj` holds directly.

    They are named by attribute, field, key or position, and are in the order that `obj` has them,
    except that private attributes come last.
    """
    parts: dict[Any, Any]
    if isinstance(obj, dict):
        parts = opened(obj)
    elif isinstance(obj, _CONTAINERS):
        items = opened(obj)
        parts = dict(zip(getattr(obj, "_fields", range(len(items))), items, strict=True))
    elif not isinstance(obj, Trackable):
        return {}
    elif is_stand_in(obj) and subject_of(obj).source is not None:
        parts = subject_of(obj).capture.variables.attributes_with_state(obj, holds_state)
    else:
        parts = vars(real_of(obj))
    left_out = obj._untracked if isinstance(obj, Trackable) else ()
    found = {key: part for key, part in parts.items() if key not in left_out and holds_state(part)}
    if isinstance(obj, Trackable):
        found = dict(sorted(found.items(), key=lambda item: item[0].startswith("_")))
    named = {str(key): part for key, part in found.items()}
    if len(named) < len(found):
        raise ValueError(f"two keys of a dict that holds variables read the same: {[*found]}")
    return named


def walk(
    root: Any, enters: Callable[[Any], bool], order: Callable[[str], Any], *, nested: bool = True
) -> Iterator[Any]:
    """Each variable and object below `root` once: an object's own before those of its objects.

    It goes through containers, and through the objects that `enters` accepts. Attributes and
    keys are sorted by `order`.
    """
    if variables := traced_variables():
        variables.tell_apart()
    seen = {id(real_of(root)): root}

    def held(holder: Any) -> Iterator[Any]:
        parts = children(holder)
        names = parts if isinstance(holder, (list, tuple)) else sorted(parts, key=order)
        for part in map(parts.__getitem__, names):
            if id(real_of(part)) not in seen:
                seen[id(real_of(part))] = part
                yield from held(part) if isinstance(part, _CONTAINERS) else (part,)

    def below(owner: Any) -> Iterator[Any]:
        parts = [part for part in held(owner) if isinstance(part, Variable) or enters(part)]
        yield from parts
        for part in parts:
            if nested and not isinstance(part, Variable):
                yield from below(part)

    return below(root)


def default_name(cls: type) -> str:
    return _WORD_START.sub("_", cls.__name__).lower()


class Module(Trackable):
    """An object that finds the variables and modules in its attributes.

    It looks through lists, tuples and dicts. The order is TensorFlow's: attributes by name, and a
    module's own variables before those of its submodules.
    """

    _name: str | None = None

    def __init__(self, name: str | None = None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"the name of a module is a str, not {name!r}")
        # As converted code would ask for attributes, which may be the user's properties.
        runtime.owner(self)._name = name

    @property
    def name(self) -> str:
        return runtime.owner(self)._name or default_name(self.__class__)

    @property
    def name_scope(self) -> scopes.name_scope:
        return scopes.name_scope(self.name)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple([part for part in _parts(self) if isinstance(part, Variable)])

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple([x for x in _parts(self) if isinstance(x, Variable) and x.trainable])

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        return tuple([x for x in _parts(self) if isinstance(x, Variable) and not x.trainable])

    @property
    def submodules(self) -> tuple[Module, ...]:
        return tuple([part for part in _parts(self) if isinstance(part, Module)])


def _parts(module: Module) -> Iterator[Any]:
    return walk(module, lambda part: isinstance(part, Module), order=str)
