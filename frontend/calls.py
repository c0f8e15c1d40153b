"""Finds the chain of calls that each op of a trace is made in."""

from __future__ import annotations

from types import CodeType, FrameType

from graphkiln.frontend.errors import is_generated, user_frame, user_location
from graphkiln.ir.core import Location
from graphkiln.ir.origins import Call, Origin, origin_at


class _Mark:
    """The call that a frame is, and the scope that was innermost when it began.

    A frame has no weak references, its address is soon used again, and holding it would keep the
    user's locals alive. So the mark is left on the frame, as a trace function that does nothing.
    """

    __slots__ = ("call", "owner", "scope")

    def __init__(self, owner: object, call: Call | None, scope: Call | None) -> None:
        self.owner = owner
        self.call = call
        self.scope = scope

    def __call__(self, *_: object) -> _Mark:
        return self


class Calls:
    def __init__(self) -> None:
        # The innermost named scope, such as a layer.
        self.scope: Call | None = None
        # The traced function, which is the whole graph and not a group in it.
        self.entry: CodeType | None = None
        self._owner = object()
        self._outside: FrameType | None = None
        # The marks of frames whose trace function is a debugger's or a coverage tool's.
        self._held: dict[FrameType, _Mark] = {}

    def begin(self) -> None:
        self._outside = user_frame()

    def end(self) -> None:
        self._outside = None
        self._held.clear()

    def origin(self) -> Origin | None:
        """That of an op that is made now."""
        frame = user_frame()
        location = user_location(frame)
        return location and origin_at(*location, self._call_in(frame))

    def current(self) -> Call | None:
        return self._call_in(user_frame())

    def _call_in(self, frame: FrameType | None) -> Call | None:
        new = []
        while frame is not None and frame is not self._outside:
            mark = frame.f_trace if type(frame.f_trace) is _Mark else self._held.get(frame)
            if mark is not None and mark.owner is self._owner:
                call = mark.call if mark.scope is self.scope else self.scope
                break
            new.append(frame)
            frame = frame.f_back and user_frame(frame.f_back)
        else:
            call = self.scope
        for inner in reversed(new):
            if self._is_a_group(inner.f_code, call):
                is_inside = frame is not None and frame is not self._outside
                site = frame and Location(frame.f_code.co_filename, frame.f_lineno)
                call = Call(_name(inner.f_code), call, site if is_inside else None)
            mark = _Mark(self._owner, call, self.scope)
            if inner.f_trace is None:
                inner.f_trace = mark
            else:
                self._held[inner] = mark
            frame = inner
        return call

    def _is_a_group(self, code: CodeType, parent: Call | None) -> bool:
        name, entry = code.co_name, self.entry
        if entry and (name, code.co_filename) == (entry.co_name, entry.co_filename):
            self.entry = None
            return False
        is_part = name.startswith("<") or is_generated(code)
        is_layers_body = name == "call" and parent is not None and parent is self.scope
        return not (is_part or is_layers_body)


def _name(code: CodeType) -> str:
    return code.co_qualname.rpartition(">.")[2].removesuffix(".__call__")
