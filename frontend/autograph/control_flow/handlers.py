"""`try` and `with`. A run-time failure ends the call, so nothing may be waiting to catch one."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import _GeneratorContextManager, contextmanager, nullcontext, suppress
from itertools import pairwise
from types import CodeType
from typing import Any

import numpy as np

from graphkiln.frontend.capture import state
from graphkiln.frontend.control.context import Journal
from graphkiln.frontend.control.dispatch import call
from graphkiln.frontend.errors import TraceError, is_refusal, user_frame, user_location
from graphkiln.frontend.trace import current_trace
from graphkiln.ir.core import Op
from graphkiln.ir.graph import control


def refusal() -> Any:
    """What the handler before the user's own catches: the present exception, if it is a refusal."""
    error = sys.exception()
    return BaseException if error is None or is_refusal(error) else ()


class Handled:
    """Refuses a block that can fail at run time with an exception of the classes `caught()`."""

    def __init__(self, caught: Callable[[], Any] = tuple) -> None:
        self._caught = caught
        self._location = user_location()

    def __enter__(self) -> Any:
        self._trace = current_trace()
        self.earlier_error = sys.exception()
        if self._trace is not None:
            self._frame = user_frame()
            self._ops = self._trace.region.block.ops
            self._start = self._reviewed = len(self._ops)
            # A loop that only the exception would end never lets the block be left.
            self._trace.after_check.append(self._review_latest)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._trace is not None:
            self._trace.after_check.remove(self._review_latest)
            self._frame = None
            if error is None or not is_refusal(error):
                self._review(start=0)

    def _review_latest(self) -> None:
        # A generator that waits at a `yield` has no caller, and catches nothing.
        if self._frame is None or self._frame.f_back is not None:
            self._review(self._reviewed)
        self._reviewed = len(self._ops)

    def _review(self, start: int) -> None:
        for op, kind in self.failures(start):
            if self._caught() if kind is None else issubclass(kind, self._caught()):
                name = "an exception" if kind is None else kind.__name__
                raise TraceError(
                    f"this statement would have to catch {name} from {op.location} at run time",
                    "Test for the condition with `if` instead, or catch it outside the decorated "
                    "function.",
                    self._location,
                )

    def failures(self, start: int = 0) -> Iterator[tuple[Op, type[BaseException] | None]]:
        assert self._trace is not None
        ops = self._ops[max(start, self._start) :]
        for op in (inner for outer in ops for inner in outer.walk()):
            if op.kind is control.callback:
                yield op, None
            elif op.kind is control.check:
                maker = self._trace.errors[op.attrs["error"]]
                yield op, maker if isinstance(maker, type) else maker.kind


class Probed(Handled):
    """A block whose exception would mean that there is no such item, which no random draw says."""

    def failures(self, start: int = 0) -> Iterator[tuple[Op, type[BaseException] | None]]:
        assert self._trace is not None
        draws = self._trace.draws
        return (x for x in super().failures(start) if x[0].attrs.get("key") not in draws)


@contextmanager
def cleanup(attempt: Handled) -> Iterator[None]:
    """Refuses changes that the caller would miss if `attempt` failed at run time."""
    error = sys.exception()
    if error is not None and error is not attempt.earlier_error and is_refusal(error):
        # Neither a jump nor another exception may take the place of a refusal.
        try:
            yield
        finally:
            raise error
    failure = None if current_trace() is None else next(attempt.failures(), None)
    if failure is None:
        yield
        return
    before = state.snapshot()
    with Journal() as journal:
        yield
    if state.changes(before) or any(storage.external for storage in journal.written):
        raise TraceError(
            f"this `finally` changes what the caller can see, but a failure at "
            f"{failure[0].location} would end the call before it",
            "Put the `try` statement outside the decorated function.",
        )


class Managed(Handled):
    """The context manager `manager`, which may swallow neither a run-time failure nor a refusal."""

    def __init__(self, manager: Any) -> None:
        super().__init__(lambda: _swallowed_by(manager))
        self._manager = manager
        cls = type(manager)
        if not hasattr(cls, "__enter__") or not hasattr(cls, "__exit__"):
            raise TypeError(
                f"'{cls.__name__}' object does not support the context manager protocol"
            )

    def __enter__(self) -> Any:
        entered = self._invoke("__enter__")
        sets_errors = current_trace() is not None and isinstance(self._manager, np.errstate)
        if sets_errors and {"raise", "call"} & {*np.geterr().values()}:
            self._invoke("__exit__", None, None, None)
            raise TraceError(
                "compiled code does not raise NumPy's floating-point errors",
                "Test the result with np.isfinite instead.",
            )
        super().__enter__()
        return entered

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        try:
            super().__exit__(kind, error, traceback)
        except BaseException:
            self._leave_refused(kind, error, traceback)
            raise
        if error is not None and is_refusal(error):
            self._leave_refused(kind, error, traceback)
            return False
        return self._invoke("__exit__", kind, error, traceback)

    def _leave_refused(self, *details: Any) -> None:
        """An exception from the manager would take the place of the refusal, and may be caught."""
        with suppress(Exception):
            self._invoke("__exit__", *details)

    def _invoke(self, name: str, *args: Any) -> Any:
        method = getattr(type(self._manager), name)
        is_users = not getattr(method, "__module__", "builtins").startswith(_TRUSTED)
        return (call if is_users else operator.call)(method, self._manager, *args)


_TRUSTED = ("builtins", "numpy", "graphkiln", "warnings", "_py_warnings", "contextlib", "_thread")


def _swallowed_by(manager: Any) -> Any:
    """The classes of the exceptions that `manager` may swallow or replace."""
    cls = manager.__class__
    if cls is suppress:
        return tuple(manager._exceptions)
    if cls is _GeneratorContextManager:
        return BaseException if has_handler(manager.gen.gi_code) else ()
    if cls is nullcontext or (
        cls.__module__.startswith(_TRUSTED) and cls.__module__ != "contextlib"
    ):
        return ()
    code = getattr(cls.__exit__, "__code__", None)
    return () if code is not None and _lets_all_through(code) else BaseException


def has_handler(code: CodeType) -> bool:
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    pairs = list(pairwise(names))
    # Each `with` has one way out that drops the exception. Any other is a jump out of a `finally`.
    drops = names.count("POP_EXCEPT") - pairs.count(("POP_EXCEPT", "RERAISE"))
    catches = "CHECK_EXC_MATCH" in names or ("PUSH_EXC_INFO", "POP_TOP") in pairs
    return catches or drops > names.count("WITH_EXCEPT_START")


def _lets_all_through(code: CodeType) -> bool:
    """Whether an `__exit__` raises nothing, and returns only constants that are false."""
    for before, instruction in pairwise(dis.get_instructions(code)):
        returned = instruction if instruction.opname == "RETURN_CONST" else before
        if instruction.opname.startswith("RETURN_") and (
            "CONST" not in returned.opname or returned.argval
        ):
            return False
        # A jump brings another value than the constant before, as in `return caught or False`.
        if instruction.opname == "RETURN_VALUE" and instruction.is_jump_target:
            return False
        if instruction.opname == "RAISE_VARARGS":
            return False
    return True
