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

    def conform(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The arguments of a call as the `input_signature` has them. Raises if they do not fit."""
        return args, kwargs


class Declared:
    """In a trace, a function with an input signature, which holds there as it does outside."""

    __slots__ = ("_conform", "function")

    def __init__(self, function: Any, wrapper: Wrapper) -> None:
        self.function = function
        self._conform = wrapper.conform

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from graphkiln.frontend.capture.runtime import callee

        args, kwargs = self._conform(args, kwargs)
        return callee(self.function)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)
