"""Chooses among the plans of one function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphkiln.codegen.call.plan import CallPlan
from graphkiln.codegen.call.portable import MISMATCH, run_plan

if TYPE_CHECKING:
    from graphkiln.codegen.executable import Executable


class Dispatcher:
    """`call` runs the newest plan that matches its arguments, or else `miss`."""

    def __init__(
        self, miss: Callable[..., Any], publish: Callable[[Callable[..., Any]], object]
    ) -> None:
        self._miss = miss
        self._plans: tuple[tuple[CallPlan, Executable | None], ...] = ()
        self.call: Callable[..., Any] = self._call_portably
        publish(self.call)

    def add(self, plan: CallPlan, executable: Executable | None) -> None:
        self._plans = ((plan, executable), *self._plans)

    def remove(self, plan: CallPlan) -> None:
        self._plans = tuple(pair for pair in self._plans if pair[0] is not plan)

    def _call_portably(self, /, *args: Any, **kwargs: Any) -> Any:
        for plan, executable in self._plans:
            if (result := run_plan(plan, executable, args, kwargs)) is not MISMATCH:
                return result
        return self._miss(*args, **kwargs)
