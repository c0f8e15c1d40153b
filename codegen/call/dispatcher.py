"""Chooses among the plans of one function."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphkiln.codegen.call.plan import CallPlan
from graphkiln.codegen.call.portable import MISMATCH, run_plan

if TYPE_CHECKING:
    from graphkiln.codegen.executable import Executable


class Dispatcher:
    """`call` runs the newest plan that matches its arguments, or else `miss`.

    It starts as Python and becomes a builtin when a plan is first used again, so a function that is
    called once never waits for the native interpreter. `publish` is given each value of `call`.
    """

    def __init__(
        self, miss: Callable[..., Any], publish: Callable[[Callable[..., Any]], object]
    ) -> None:
        self._miss = miss
        self._publish = publish
        self._plans: tuple[tuple[CallPlan, Executable | None], ...] = ()
        self._native: list[Any] | None = None  # the builtin's state: its routes, and `miss`
        self._lock = threading.RLock()
        self.call: Callable[..., Any] = self._call_until_native
        publish(self.call)

    def add(self, plan: CallPlan, executable: Executable | None) -> None:
        with self._lock:
            if self._native is not None:
                from graphkiln.codegen.call.table import route_for

                self._native[0] = (route_for(plan, executable), *self._native[0])
            self._plans = ((plan, executable), *self._plans)

    def remove(self, plan: CallPlan) -> None:
        with self._lock:
            kept = [n for n, (other, _) in enumerate(self._plans) if other is not plan]
            if self._native is not None:
                self._native[0] = tuple(self._native[0][n] for n in kept)
            self._plans = tuple(self._plans[n] for n in kept)

    def _call_until_native(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._plans:
            return self._miss(*args, **kwargs)
        with self._lock:
            if self.call == self._call_until_native:
                self.call = self._fastest_call()
                self._publish(self.call)
        return self.call(*args, **kwargs)

    def _fastest_call(self) -> Callable[..., Any]:
        from graphkiln.codegen.call import layout, native, table

        if not layout.is_as_expected():
            return self._call_portably
        state = [tuple(table.route_for(*pair) for pair in self._plans), self._miss]
        builtin = native.builtin_for(state)
        self._native = state
        return builtin

    def _call_portably(self, /, *args: Any, **kwargs: Any) -> Any:
        for plan, executable in self._plans:
            if (result := run_plan(plan, executable, args, kwargs)) is not MISMATCH:
                return result
        return self._miss(*args, **kwargs)
