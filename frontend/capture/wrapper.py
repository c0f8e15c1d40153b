"""The base class of decorated functions, which a trace looks through."""

from collections.abc import Callable
from typing import Any


class Wrapper:
    """Called from inside a trace, it is its `python_function`, after `conform`."""

    __slots__ = ()
    python_function: Callable[..., Any]

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        return None

    @property
    def implements(self) -> str | None:
        """The name of the composite op that its calls become."""
        return None

    def conform(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The arguments of a call as the `input_signature` has them. Raises if they do not fit."""
        return args, kwargs


class Declared:
    """In a trace, a function with an input signature or an op's name, which hold there too."""

    __slots__ = ("_conform", "_implements", "function")

    def __init__(self, function: Any, wrapper: Wrapper) -> None:
        self.function = function
        self._conform = wrapper.conform if wrapper.input_signature is not None else None
        self._implements = wrapper.implements

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from graphkiln.frontend.composites.calls import call_as

        if self._conform is not None:
            args, kwargs = self._conform(args, kwargs)
        return call_as(self._implements, self.function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)
