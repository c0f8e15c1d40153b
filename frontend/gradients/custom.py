"""`gk.custom_gradient`, with TensorFlow's contract."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.sources import fixed
from graphkiln.frontend.capture.stand_ins import real_of
from graphkiln.frontend.control.dispatch import call, intercept
from graphkiln.frontend.control.failures import raise_at_run_time
from graphkiln.frontend.control.paths import Path
from graphkiln.frontend.control.snapshot import Snapshot
from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.gradients.operands import (
    cotangent_for,
    decided,
    dtype_of,
    is_inexact,
    like,
)
from graphkiln.frontend.state.variable import Variable, readers
from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.tensor.tensor import TensorLike, unwrap, wrap
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import as_array
from graphkiln.frontend.values.terms import reshaped
from graphkiln.ir.core import Block, Value
from graphkiln.ir.graph import control, marks


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Give a function a gradient of its own: `f(*args)` returns `(result, grad_fn)`.

    `grad_fn` takes a cotangent for each leaf of the result, and returns a gradient or None for
    each array or number among `args`. If `f` reads trainable variables, `grad_fn` takes them as
    `variables=` too, and returns a pair: the gradients of the arguments and of the variables.
    """
    if f is None:
        return custom_gradient
    is_outer = current_capture() is None

    def decorated(*args: Any, **kwargs: Any) -> Any:
        capture, name = current_capture(), getattr(real_of(f), "__name__", "the function")
        function = capture.value(f, fixed(f, name)) if capture and is_outer else f
        return intercept(functools.partial(_call, function, name), *args, **kwargs)

    return functools.update_wrapper(decorated, real_of(f), updated=())


@contextmanager
def _variables_read() -> Iterator[dict[int, Variable]]:
    found: dict[int, Variable] = {}

    def note(variable: Variable, array: Any) -> Any:
        found[id(variable)] = variable
        return array

    readers.hooks.append(note)
    try:
        yield found
    finally:
        readers.hooks.remove(note)


class _Rule(NamedTuple):
    """The user's `function`, and the leaves of the call that it is the gradient of."""

    function: Any
    name: str
    arguments: list[Any]
    variables: list[Variable]
    outputs: list[Any]

    @property
    def inputs(self) -> list[Any]:
        return [*filter(is_inexact, self.arguments), *self.variables]

    def apply(self, cotangents: Sequence[Any]) -> list[Any]:
        """An array or None for each of `inputs`, given a cotangent for each float output."""
        rest = iter(cotangents)
        upstream = [next(rest) if is_inexact(x) else None for x in self.outputs]
        options = {"variables": list(self.variables)} if self.variables else {}
        given, of_variables = call(self.function, *upstream, **options), []
        if self.variables:
            if not isinstance(given, tuple | list) or len(given) != 2:
                raise self._broken("must return the arguments' gradients, and the variables'")
            given, of_variables = given[0], structure.flatten(given[1])[0]
            if len(of_variables) != len(self.variables):
                raise self._broken(f"must return {len(self.variables)} gradients of variables")
        grads = structure.flatten(given)[0]
        numeric = [x for x in self.arguments if dtype_of(x) is not None]
        models = self.arguments if len(grads) == len(self.arguments) else numeric
        if len(grads) != len(models) and numeric:
            raise self._broken(f"returns {len(grads)} gradients for {len(numeric)} arguments")
        pairs = [*zip(models, grads, strict=False), *zip(self.variables, of_variables, strict=True)]
        label = f"a custom gradient of {self.name}"
        return [
            None if grad is None else cotangent_for(model, decided(grad), label)
            for model, grad in pairs
            if is_inexact(model)
        ]

    def _broken(self, problem: str) -> Exception:
        return mirrored(ValueError, f"the gradient function of {self.name} {problem}")


def _call(function: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    arguments, is_traced = structure.flatten(args)[0], current_trace() is not None
    read = (lambda x: as_array(x).read()) if is_traced else unwrap
    inputs = [read(x) for x in arguments if is_inexact(x)]
    with _variables_read() as found:
        pair = call(function, *args, **kwargs)
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not callable(pair[1]):
        raise mirrored(TypeError, f"{name} must return its result and its gradient function")
    others = (x for key, x in found.items() if key not in map(id, arguments))
    variables = [x for x in others if x.trainable and is_inexact(x)]
    if variables and not _takes_variables(pair[1]):
        raise mirrored(
            TypeError,
            f"{name} uses the variable {variables[0].name!r}, so its gradient function must take "
            "the keyword argument `variables`",
        )
    leaves, nesting = structure.flatten(pair[0])
    rule = _Rule(pair[1], name, arguments, variables, [*map(decided, leaves)])
    floats = iter((_in_trace if is_traced else _eagerly)(rule, [*inputs, *map(read, variables)]))
    return nesting.rebuild(next(floats) if is_inexact(x) else x for x in rule.outputs)


def _takes_variables(function: Any) -> bool:
    parameters = inspect.signature(real_of(function)).parameters
    return "variables" in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())


def _eagerly(rule: _Rule, inputs: list[Any]) -> list[Any]:
    outputs = [*filter(is_inexact, rule.outputs)]

    def pullback(_: Sequence[Any], __: Sequence[bool], grads: Sequence[Any]) -> list[Any]:
        filled = (xp.zeros_like(x) if g is None else g for x, g in zip(arrays, grads, strict=True))
        return rule.apply([*map(wrap, filled)])

    arrays = [np.asarray(recording.plain(unwrap(x))) for x in outputs]
    followed = recording.record(pullback, inputs, arrays)
    return [
        wrap(array) if isinstance(x, TensorLike) else x.copy() if type(x) is np.ndarray else x
        for x, array in zip(outputs, followed, strict=True)
    ]


def _in_trace(rule: _Rule, inputs: list[Value]) -> list[Any]:
    """The gradient function is traced at once, so that the graph says all that there is to say."""
    trace, outputs = active_trace(), [*filter(is_inexact, rule.outputs)]
    values = [as_array(x).read() for x in outputs]
    region = Block(x.type for x in values)

    def backward() -> list[Value | None]:
        grads = rule.apply([*map(like, outputs, region.arguments)])
        return [None if grad is None else as_array(grad).read() for grad in grads]

    path = Path(Snapshot([rule.function]), backward, region)
    if path.changes or path.written:
        raise TraceError(
            f"the gradient function of {rule.name} changes something outside itself",
            "Let it only compute and return the gradients. gk.print shows their values.",
        )
    with path.resumed():
        if path.error is not None:
            raise_at_run_time(path.error)
        pairs = zip(inputs, inputs if path.error else path.result, strict=True)
        given = [(x, grad) for x, grad in pairs if grad is not None]
        trace.add(control.yield_, [reshaped(grad, x.shape) for x, grad in given])
    operands, types = [*values, *(x for x, _ in given)], [x.type for x in values]
    results = trace.add(marks.custom_gradient, operands, types, [region]).results
    return [*map(like, outputs, results)]
