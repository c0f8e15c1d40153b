"""A call of a compiled function as one step of the eager tapes.

The call runs as it always does, once. Its gradient runs the graph again on what the inputs held
before the call, random state included, with the effects left out and the callbacks replayed.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from graphkiln.codegen.call.plan import Action, CallPlan
from graphkiln.codegen.call.portable import run_plan
from graphkiln.codegen.executable import Executable
from graphkiln.frontend.capture.callbacks import CallState
from graphkiln.frontend.capture.inputs import Input
from graphkiln.frontend.capture.sources import Parameters, Step
from graphkiln.frontend.function.complex_calls import from_pairs
from graphkiln.frontend.function.specialization import Specialization
from graphkiln.frontend.gradients.replay import CallbackLog, Replay
from graphkiln.frontend.split_complex import is_complex
from graphkiln.frontend.state.variable import variable_of
from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.recording import Recorded
from graphkiln.frontend.tensor.tensor import Tensor, unwrap, wrap, wrap_new
from graphkiln.ir.core import Array

_REPLAYS: weakref.WeakKeyDictionary[Specialization, Replay] = weakref.WeakKeyDictionary()


def run_recorded(
    traced: Specialization,
    executable: Executable,
    parameters: Parameters,
    plan: CallPlan,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """What `run_plan` gives, with the Tensors in it followed by the tapes."""
    observed = _Observed(traced, executable, [_followed(x, parameters) for x in traced.inputs])
    results = tuple(
        step._replace(value=observed.tensor)
        if step.action is Action.CALL and step.value in (wrap, wrap_new)
        else step
        for step in plan.results
    )
    return run_plan(plan._replace(results=results), cast(Executable, observed), args, kwargs)


def _followed(input_: Input, parameters: Parameters) -> Recorded | None:
    source = input_.source
    owner = variable_of(input_, parameters)
    if owner is None and source.step is Step.ATTRIBUTE and source.key == "_value":
        owner = source.parents[0].fetch(parameters)
    if owner is None or type(array := unwrap(owner)) is not Recorded:
        return None
    return array.transpose(input_.axes) if input_.axes else array


class _Observed:
    """In the place of the executable of a trace, it sees the arrays that go in and come out."""

    def __init__(
        self, traced: Specialization, executable: Executable, followed: list[Recorded | None]
    ) -> None:
        self._traced, self._followed = traced, followed
        self._executable = executable
        self.signature, self.bind_sizes = self._executable.signature, self._executable.bind_sizes
        self._outputs: dict[Hashable, Any] = {}

    def execute(self, words: Any, arrays: list[Array], callbacks: Any, fail: Any) -> list[Array]:
        traced, run = self._traced, partial(self._executable.execute, words, arrays)
        if not recording.is_followed(self._followed):
            with recording.paused():
                return run(callbacks, fail)
        body, state = traced.traced_module.entry.body, traced.callbacks.state
        inputs = [
            recording.unchanging(from_pairs(x) if is_complex(value) else x) if own is None else own
            for x, value, own in zip(arrays, body.arguments, self._followed, strict=True)
        ]
        later = {
            key: partial(_call_back, state, (*state.outer,), f) for key, f in callbacks.items()
        }
        logging, log = CallbackLog(callbacks, {}).continued()
        with recording.paused():
            outputs = run(logging, fail)
        if traced not in _REPLAYS:
            _REPLAYS[traced] = Replay(traced.traced_module, is_large=True)
        pullback = partial(
            _ending_call, state, _REPLAYS[traced].pullback(CallbackLog(later, log[1]))
        )
        typed = zip(outputs, body.yielded, strict=False)
        whole = [from_pairs(x) if is_complex(value) else x for x, value in typed]
        followed = recording.record(pullback, inputs, whole)
        self._outputs = {_place(x): own for x, own in zip(whole, followed, strict=True)}
        return outputs

    def tensor(self, array: Array) -> Tensor:
        return wrap(self._outputs.get(_place(array), array))


def _place(array: Array) -> Hashable:
    return array.ctypes.data, array.shape, array.dtype


def _call_back(
    state: CallState, outer: tuple[Any, ...], function: Callable[..., Any], *arrays: Array
) -> Any:
    """A custom gradient may call into Python, with the objects that the call had."""
    state.enter(*outer)
    return function(*arrays)


def _ending_call(state: CallState, pullback: recording.Pullback, *arguments: Any) -> Sequence[Any]:
    try:
        return pullback(*arguments)
    finally:
        state.leave()
