"""The loop behind Loop, Scan and the recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from graphkiln.formats.onnx.ops.common import fresh, most, with_shape
from graphkiln.formats.onnx.ops.registry import Raw, Tensor
from graphkiln.formats.onnx.values import traced
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.loop import both, loop
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Undecided, as_array, as_index, from_size, truth
from graphkiln.ir.core import Block, Value
from graphkiln.ir.sizes import Size, symbols_of
from graphkiln.ir.types import INT64, TensorType

_FIRST_CAPACITY, _MOST_ELEMENTS_AHEAD = 16, 2**24


class Pass(NamedTuple):
    """What one pass gives: the next state, a row for each stacked output, and whether to go on."""

    state: Sequence[Raw]
    rows: Sequence[Raw]
    again: bool | Value = True


# Takes the number of the pass, and the state.
Step = Callable[[Any, Sequence[Tensor]], Pass]


class _StopsEarlyError(TraceError):
    """A loop that was to make all its passes may stop before."""


def crossing(values: Sequence[Raw]) -> tuple[Any, ...]:
    """`values` in the form in which they leave a branch or a pass."""
    return tuple(x if x is None or type(x) is list else fresh(x) for x in map(traced, values))


def is_decided(values: Sequence[Any]) -> bool:
    """Whether each has one rank and one dtype, whichever path made it."""
    return not any(isinstance(x, Undecided) for x in values)


def repeat(count: Size, step: Step, state: Sequence[Raw]) -> tuple[Tensor, ...]:
    """The state after `count` passes, and then the stacked outputs."""
    state = crossing(state)
    types = _row_types(step, state, may_run=count != 0)
    stacks = [xp.empty([from_size(n) for n in (count, *x.shape)], x.dtype) for x in types]

    def one_pass(number: Size, carried: Any) -> tuple[bool, Any]:
        result = step(from_size(number), _checked(carried))
        if result.again is not True:
            raise _StopsEarlyError("the loop has a condition")
        for stack, row in zip(stacks, result.rows, strict=True):
            _store(stack, from_size(number), row)
        return True, crossing(result.state)

    return *_checked(loop(True, one_pass, state, [stacks], count=count)), *stacks


def makes_all_passes(step: Step, state: Sequence[Raw]) -> bool:
    """Whether every pass is certain to say that the loop goes on, as `repeat` needs."""
    try:
        with (trace := active_trace()).inside(Block()):
            repeat(trace.fresh_symbol(), step, state)
    except _StopsEarlyError:
        return False
    return True


def repeat_while(
    first: bool | Value, limit: Any, step: Step, state: Sequence[Raw]
) -> tuple[Tensor, ...]:
    """Like `repeat`, for as long as the passes say, and at most `limit` times if that is given."""
    state = crossing(state)
    types = _row_types(step, state, may_run=True)
    # Stacks that never grow need no heap, which exported code has not.
    has_room = _is_modest(limit, types)
    length = most(limit, 0) if has_room else 0
    empty = [xp.empty([length, *map(from_size, x.shape)], x.dtype) for x in types]

    def is_allowed(number: Tensor) -> bool | Value:
        return limit is None or truth(number < limit)

    def one_pass(_: None, carried: Any) -> tuple[bool | Value, Any]:
        passes, current, stacks = carried
        number = as_index(passes)
        result = step(number, _checked(current))
        if not has_room:
            stacks = tuple(_with_row(stack, number) for stack in stacks)
        for stack, row in zip(stacks, result.rows, strict=True):
            _store(stack, number, row)
        again = both(result.again, is_allowed(passes + 1))
        return again, (passes + 1, crossing(result.state), stacks)

    start = as_array(INT64.type(0))
    initial = (start, state, tuple(empty))
    passes, state, stacks = loop(both(first, is_allowed(start)), one_pass, initial, [])
    return *_checked(state), *(stack[:passes] for stack in stacks)


def _checked(state: Sequence[Any]) -> Sequence[Any]:
    if not is_decided(state):
        raise TraceError("a value that this Loop or Scan carries changes its rank or its type")
    return state


def _is_modest(limit: Any, types: Sequence[TensorType]) -> bool:
    """Whether room for `limit` rows of each type costs little, or follows from the inputs."""
    if type(limit) is int:
        rows = (math.prod(n for n in x.shape if type(n) is int) for x in types)
        return limit * max(1, sum(rows)) <= _MOST_ELEMENTS_AHEAD
    size = None if limit is None else limit.symbolic
    inputs = symbols_of(n for x in active_trace().root.block.arguments for n in x.shape)
    return size is not None and symbols_of([size]) <= inputs


def _with_row(stack: Tensor, number: Any) -> Tensor:
    return branch(truth(number < stack.shape[0]), partial(fresh, stack), partial(_grown, stack))


def _grown(stack: Tensor) -> Tensor:
    length, *row = stack.shape
    larger = xp.empty((2 * length + _FIRST_CAPACITY, *row), stack.dtype)
    larger[:length] = stack
    return larger


def _store(stack: Tensor, number: Any, row: Raw) -> None:
    stack[number] = with_shape(traced(row), stack.shape[1:], "a scan output")


def _row_types(step: Step, state: Sequence[Tensor], *, may_run: bool) -> list[TensorType]:
    """All rows are like those of the first pass, which is traced for this and then dropped."""
    trace = active_trace()
    with trace.inside(Block()) as region:
        number = 0 if may_run else from_size(trace.fresh_symbol())
        types = [traced(row).type for row in step(number, state).rows]
    if any(symbols_of(x.shape) & region.symbols for x in types):
        raise TraceError("the shape of a scan output of this Loop or Scan depends on values")
    return types
