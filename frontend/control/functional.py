"""`gk.cond` and `gk.while_loop`: branches and loops that are written as calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.structure import children
from graphkiln.frontend.tensor.backend import require


def cond(
    pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None
) -> Any:
    """`true_fn()` if `pred` is true, and else `false_fn()`. Only the chosen one has any effect."""
    # The tracer is imported at its first use, which keeps `import graphkiln` quick.
    from graphkiln.frontend.control.branch import branch
    from graphkiln.frontend.control.dispatch import call, truth

    _check_callable(true_fn=true_fn, false_fn=false_fn)
    arms = lambda: call(true_fn), lambda: call(false_fn)
    return branch(truth(pred), *arms, roots=[(true_fn, false_fn)], is_written=True)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` is true.

    The variables may change their sizes with or without `shape_invariants`, which are checked if
    given. `parallel_iterations`, `back_prop` and `swap_memory` change nothing.
    """
    from graphkiln.frontend.control.branch import branch
    from graphkiln.frontend.control.dispatch import as_bool, call, intercept, truth
    from graphkiln.frontend.control.loop import loop
    from graphkiln.frontend.trace import current_trace

    _check_callable(cond=cond, body=body)
    if not isinstance(loop_vars, list | tuple):
        raise mirrored(TypeError, "loop_vars must be a list or a tuple")
    if not loop_vars:
        raise mirrored(ValueError, "loop_vars must not be empty")
    if getattr(maximum_iterations, "ndim", 0):
        raise mirrored(ValueError, "maximum_iterations must be a scalar")
    roots = [(cond, body)]

    def goes_on(passes: Any, variables: tuple[Any, ...]) -> Any:
        if shape_invariants is not None:
            intercept(_check_shapes, variables, shape_invariants)
        allowed = maximum_iterations is None or truth(passes < maximum_iterations)
        return truth(branch(allowed, lambda: as_bool(call(cond, *variables)), lambda: False, roots))

    def step(_: None, state: Any) -> tuple[Any, Any]:
        passes, variables = state
        variables = _as_variables(call(body, *variables), variables)
        passes = passes if maximum_iterations is None else passes + 1
        return goes_on(passes, variables), (passes, variables)

    state = (0, tuple(loop_vars))
    again = goes_on(*state)
    if current_trace() is None:
        while again:
            again, state = step(None, state)
    else:
        state = loop(again, step, state, roots)
    return getattr(loop_vars, "_make", list if isinstance(loop_vars, list) else tuple)(state[1])


def _check_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise mirrored(TypeError, f"{name} must be callable, not {function.__class__.__name__}")


def _as_variables(result: Any, variables: tuple[Any, ...]) -> tuple[Any, ...]:
    is_sequence = isinstance(result, list | tuple)
    if len(variables) == 1 and not (is_sequence and len(result) == 1):
        return (result,)
    if not is_sequence or len(result) != len(variables):
        given = f"{len(result)} values" if is_sequence else "one value"
        raise mirrored(ValueError, f"the body gives {given} for {len(variables)} loop variables")
    return tuple(result)


def _check_shapes(value: Any, invariant: Any) -> None:
    if invariant is None or getattr(invariant, "shape", None) is UNKNOWN_RANK:
        return
    if (parts := children(value)) is not None:
        invariants = children(invariant) or {}
        if len(parts) != len(invariants):
            raise mirrored(ValueError, "shape_invariants must be nested as loop_vars are")
        keys = parts if parts.keys() == invariants.keys() else invariants
        for part, key in zip(parts.values(), keys, strict=True):
            _check_shapes(part, invariants[key])
        return
    expected = tuple(invariant.shape if isinstance(invariant, TensorSpec) else invariant)
    shape = getattr(value, "shape", ())
    problem = f"a loop variable does not keep to its shape invariant {expected}"
    require(len(shape) == len(expected), problem)
    for size, fixed in zip(shape, expected, strict=True):
        require(not isinstance(fixed, int) or size == fixed, problem)
