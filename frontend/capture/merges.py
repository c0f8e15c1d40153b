"""What `**`, `dict` and `update` take from a subclass of `dict`.

They copy what it stores, past its own `keys` and `__getitem__`, unless it has its own `__iter__`. A
stand-in is not a real dict, so they would call those methods.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.stand_ins import is_stand_in, opened, real_of

_CONSTRUCTORS = (dict, defaultdict, SimpleNamespace)
_METHODS = ("__init__", "__ior__", "update")


def is_merged_as_stored(cls: type) -> bool:
    return getattr(cls, "__iter__", None) is dict.__iter__ and library.is_users_class(cls)


def merging(function: Any, routed: Callable[..., Any]) -> Callable[..., Any]:
    """`routed`, which is given the stored items if the built-in `function` would take those."""
    if not (any(function is x for x in _CONSTRUCTORS) or _is_merging_method(function)):
        return routed
    return lambda *args, **kwargs: routed(*map(_stored, args), **kwargs)


def _is_merging_method(function: Any) -> bool:
    cls = type(getattr(function, "__self__", None))
    # An OrderedDict's methods do ask the other mapping.
    is_dict = issubclass(cls, dict) and not issubclass(cls, OrderedDict)
    return is_dict and function.__name__ in _METHODS


def _stored(value: Any) -> Any:
    if is_stand_in(value) and is_merged_as_stored(value.__class__):
        return real_of(opened(value))
    return value
