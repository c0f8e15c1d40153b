"""Requests for an object's items that come from Python itself or from a library.

A special method tells such a caller by an exception that there is no such item, and the caller's
`try` is never converted. If the exception were put off until run time, it would not be caught, and
an iteration that it should end would never end.
"""

from __future__ import annotations

import dis
from collections.abc import Mapping
from types import FrameType
from typing import Any

from graphkiln.frontend.autograph.control_flow.handlers import Probed, has_handler
from graphkiln.frontend.capture.merges import is_merged_as_stored
from graphkiln.frontend.capture.native_methods import bind_native
from graphkiln.frontend.capture.stand_ins import Subject


def ask_for_keys(subject: Subject, caller: FrameType) -> Any:
    """The attribute `keys`, for the code that runs in `caller`."""
    if _unpacks_stored_items(subject, caller):
        return bind_native(dict.keys, subject)
    return subject.capture.attributes.read(subject, "keys")


def ask_for_item(subject: Subject, name: str, caller: FrameType, *args: Any) -> Any:
    """Call `__next__` or `__getitem__` for the code that runs in `caller`."""
    if _unpacks_stored_items(subject, caller):
        return bind_native(dict.__getitem__, subject)(*args)
    method = subject.capture.attributes.special(subject, name)
    caught = _caught(type(subject.real), name, caller)
    # An iteration asks with plain ints.
    if caught is None or (caught is IndexError and [*map(type, args)] != [int]):
        return method(*args)
    is_unmeasured = caught is IndexError and hasattr(type(subject.real), "__len__")
    classes: Any = caught

    def ending() -> Any:
        """Below the object's length, an IndexError is a mistake, which may be left to run time."""
        nonlocal is_unmeasured, classes
        if is_unmeasured:
            is_unmeasured = False
            length = subject.capture.attributes.special(subject, "__len__")()
            classes = () if type(length) is int and 0 <= args[0] < length else caught
        return classes

    with Probed(ending):
        return method(*args)


def _caught(cls: type, name: str, caller: FrameType) -> type[Exception] | None:
    if name == "__next__":
        return StopIteration
    if caller.f_globals.get("__name__") == "collections.abc":
        missing = KeyError if issubclass(cls, Mapping) else IndexError
        return missing if has_handler(caller.f_code) else None
    # Python iterates over such an object by asking for the items 0, 1, 2 and so on.
    return None if hasattr(cls, "__iter__") or _opname(caller).startswith("BINARY_") else IndexError


def _unpacks_stored_items(subject: Subject, caller: FrameType) -> bool:
    is_stored = is_merged_as_stored(type(subject.real))
    return is_stored and _opname(caller) in ("DICT_MERGE", "DICT_UPDATE")


def _opname(frame: FrameType) -> str:
    # The zeros are the instruction's caches, which the frame may already have passed.
    opcodes = frame.f_code.co_code[: frame.f_lasti + 1 : 2].rstrip(b"\0")
    return dis.opname[opcodes[-1]]
