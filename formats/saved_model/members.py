"""What an object has to save, and what stands for it after loading."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import MappingProxyType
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

    _untracked = ("_saved_variables", "_model_variables", "signatures")
    # Those that it listed when it was saved, in that order, and all that were loaded with it.
    _saved_variables: tuple[Variable, ...] = ()
    _model_variables: tuple[Variable, ...] = ()
    signatures: Mapping[str, Signature] = MappingProxyType({})

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The saved ones, and then any that it has been given since."""
        loaded = {id(variable) for variable in self._model_variables}
        added = [variable for variable in super().variables if id(variable) not in loaded]
        return (*self._saved_variables, *added)

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple([variable for variable in self.variables if variable.trainable])

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        return tuple([variable for variable in self.variables if not variable.trainable])

    def __repr__(self) -> str:
        return f"<loaded module {self.name!r}: {', '.join(members(self))}>"


class CallableModule(LoadedModule):
    """One that had a `__call__`, or was a function."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._saved_call(*args, **kwargs)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._saved_call.get_concrete_function(*args, **kwargs)

    _saved_call: Any = None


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
            parts["__call__"] = parts.pop("_saved_call")
    left_out = getattr(obj, "_untracked", ())
    return {str(k): x for k, x in parts.items() if k not in left_out and is_saved(x)}
