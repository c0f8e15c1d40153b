"""What an object has to save, and what stands for it after loading."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from graphkiln.formats.saved_model.functions import Signature
from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.state.module import Module, holds_state
from graphkiln.frontend.state.variable import Variable

_CONTAINERS = (list, tuple, dict)


class LoadedObject(Trackable):
    """An object of a saved model that was no module, such as an optimizer."""


class LoadedModule(Module):
    """Has the variables, functions and objects that the saved one had, under the same names."""

    _untracked = ("_variables", "signatures")
    _variables: tuple[Variable, ...] = ()
    signatures: Mapping[str, Signature]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(self._variables)

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple([variable for variable in self._variables if variable.trainable])

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        return tuple([variable for variable in self._variables if not variable.trainable])

    def __repr__(self) -> str:
        return f"<loaded module {self.name!r}: {', '.join(members(self))}>"


class CallableModule(LoadedModule):
    """One that had a `__call__`, or was a function."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call.get_concrete_function(*args, **kwargs)

    _call: Function


def is_saved(value: Any, around: tuple[int, ...] = ()) -> bool:
    if not isinstance(value, _CONTAINERS):
        return isinstance(value, Wrapper) or holds_state(value)
    items = value.values() if isinstance(value, dict) else value
    return id(value) not in around and any(is_saved(x, (*around, id(value))) for x in items)


def members(obj: Any) -> dict[str, Any]:
    """The variables, functions, objects and containers that `obj` holds directly, by name."""
    parts: dict[Any, Any]
    if isinstance(obj, Wrapper | Variable):
        return {}
    if isinstance(obj, _CONTAINERS):
        parts = dict(obj) if isinstance(obj, dict) else dict(enumerate(obj))
    else:
        methods = (name for cls in type(obj).__mro__[::-1] for name in vars(cls))
        found = {name: inspect.getattr_static(obj, name) for name in methods}
        parts = {name: getattr(obj, name) for name, x in found.items() if isinstance(x, Function)}
        parts |= getattr(obj, "__dict__", {})
        if isinstance(obj, CallableModule):
            parts["__call__"] = parts.pop("_call")
    left_out = (*getattr(obj, "_untracked", ()), "signatures" * isinstance(obj, LoadedModule))
    return {str(k): x for k, x in parts.items() if k not in left_out and is_saved(x)}
