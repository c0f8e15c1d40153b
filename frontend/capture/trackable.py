"""The base of our own objects that hold variables, which a trace follows as it does the user's."""

from __future__ import annotations

from typing import Any

from graphkiln.frontend.capture.active import current_capture


class Trackable:
    """A checkpoint finds the variables in its attributes, by `state.module.children`."""

    # Values that wait for variables which do not exist yet. See `state.deferred`.
    _deferred: Any = None
    # Attributes that refer to the state of other objects.
    _untracked: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        _set_attribute(self, name, value)
        if self._deferred is not None and name != "_deferred":
            from graphkiln.frontend.state.deferred import deliver

            deliver(self)


def _set_attribute(owner: Any, name: str, value: Any) -> None:

    capture = current_capture()
    if capture is None:
        object.__setattr__(owner, name, value)
    else:
        capture.attributes.plain_write(capture.attributes.subject(owner), name, value)
