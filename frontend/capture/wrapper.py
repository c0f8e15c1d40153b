"""The base class of decorated functions, which a trace looks through."""

from collections.abc import Callable
from typing import Any


class Wrapper:
    """Called from inside a trace, it is the same as its `python_function`."""

    __slots__ = ()
    python_function: Callable[..., Any]
