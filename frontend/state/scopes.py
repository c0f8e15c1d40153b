"""TensorFlow's scopes."""

from __future__ import annotations

import threading
from typing import Any

from graphkiln.frontend.errors import user_location
from graphkiln.frontend.trace import current_trace
from graphkiln.ir.origins import Call

__all__ = ["control_dependencies", "init_scope", "name_scope"]


class _Names(threading.local):
    prefix = ""


_names = _Names()


def scoped_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {name!r}")
    return _names.prefix + name


class grouped:
    """Ops that are traced inside it are drawn in groups with these names, one within the other.

    All but the last are taken from `shared`, if an earlier use has left them there.
    """

    def __init__(self, *names: str, shared: dict[tuple[str, ...], Call] | None = None) -> None:
        self._names = names
        self._shared = {} if shared is None else shared

    def __enter__(self) -> None:
        self._trace = current_trace()
        if self._trace is not None:
            calls, names, site = self._trace.calls, self._names, user_location()
            parent = calls.current()
            for length, name in enumerate(names[:-1], 1):
                parent = self._shared.setdefault(names[:length], Call(name, parent))
            self._outer, calls.scope = calls.scope, Call(names[-1], parent, site)

    def __exit__(self, *_: object) -> None:
        if self._trace is not None:
            self._trace.calls.scope, self._trace = self._outer, None


class name_scope:
    """Inside it, the names of new variables start with `name/`, and ops are drawn as a group."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> str:
        self._outer, _names.prefix = _names.prefix, f"{scoped_name(self._name)}/"
        self._group = grouped(self._name)
        self._group.__enter__()
        return _names.prefix

    def __exit__(self, *_: object) -> None:
        self._group.__exit__()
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
