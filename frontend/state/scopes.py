"""TensorFlow's scopes."""

from __future__ import annotations

import threading
from typing import Any

__all__ = ["control_dependencies", "init_scope", "name_scope"]


class _Names(threading.local):
    prefix = ""


_names = _Names()


def scoped_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {name!r}")
    return _names.prefix + name


class name_scope:
    """Inside it, the names of new variables start with `name/`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> str:
        self._outer, _names.prefix = _names.prefix, f"{scoped_name(self._name)}/"
        return _names.prefix

    def __exit__(self, *_: object) -> None:
        _names.prefix = self._outer


class _Unneeded:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


def init_scope() -> _Unneeded:
    """Changes nothing: code that sets things up behaves as it does undecorated, in it or not."""
    return _Unneeded()


def control_dependencies(control_inputs: Any) -> _Unneeded:
    """Changes nothing: effects always happen in program order."""
    return _Unneeded()
