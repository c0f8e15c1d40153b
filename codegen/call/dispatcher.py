"""Chooses among the plans of one function."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from graphkiln.codegen.call.plan import CallPlan
from graphkiln.codegen.call.portable import MISMATCH, run_plan

if TYPE_CHECKING:
    from graphkiln.codegen.call.table import Route
    from graphkiln.codegen.executable import Executable


class _Choice:
    __slots__ = ("executable", "plan", "route")

    def __init__(self, plan: CallPlan, executable: Executable | None) -> None:
        self.plan = plan
        self.executable = executable
        self.route: Route | None = None


class Dispatcher:
    """`call` runs the newest plan that matches its arguments, or else `miss`.

    It starts as Python and becomes a builtin once it has found a match, so a function's first call
    never waits for the native interpreter. `publish` is given each value that `call` takes.
    There is no lock, so threads, forks and finalizers may come at any moment.
    """

    def __init__(
        self, miss: Callable[..., Any], publish: Callable[[Callable[..., Any]], object]
    ) -> None:
        self._miss = miss
        self._publish = publish
        self._choices: list[_Choice] = []
        self._native_state: list[Any] = [(), miss]
        self._is_native = False
        self.call: Callable[..., Any] = self._call_portably
        publish(self.call)

    def add(self, plan: CallPlan, executable: Executable | None) -> None:
        self._choices.insert(0, _Choice(plan, executable))
        self._update_routes()

    def remove(self, plan: CallPlan) -> None:
        for choice in tuple(self._choices):
            if choice.plan is plan:
                with suppress(ValueError):
                    self._choices.remove(choice)
        self._update_routes()

    def _call_portably(self, /, *args: Any, **kwargs: Any) -> Any:
        for choice in tuple(self._choices):
            if (result := run_plan(choice.plan, choice.executable, args, kwargs)) is not MISMATCH:
                if not self._is_native:
                    self._become_native()
                return result
        return self._miss(*args, **kwargs)

    def _become_native(self) -> None:
        from graphkiln.codegen.call import layout, native

        if layout.is_as_expected():
            builtin = native.builtin_for(self._native_state)
            self._is_native = True
            self._update_routes()
            self.call = builtin
            self._publish(builtin)

    def _update_routes(self) -> None:
        if not self._is_native:
            return
        from graphkiln.codegen.call.table import route_for

        routed = None
        while routed != (choices := tuple(self._choices)):
            for choice in choices:
                choice.route = choice.route or route_for(choice.plan, choice.executable)
            self._native_state[0], routed = tuple(choice.route for choice in choices), choices
