"""Loops over the first axis of tensors that are written as calls: `gk.map_fn` and `gk.scan`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphkiln.frontend import nest
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.control.dispatch import call
from graphkiln.frontend.control.loop import loop
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.tensor.operands import as_array
from graphkiln.frontend.tensor.tensor import Tensor, convert_to_tensor, wrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Storage, TracedArray, as_size, from_size
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.ir.graph import sources
from graphkiln.ir.sizes import symbols_of

# Takes the state and one row, and gives the next state and a row of the result.
Step = Callable[[Any, Any], tuple[Any, Any]]


def over_rows(step: Step, state: Any, rows: Any, *, reverse: bool = False) -> tuple[Any, Any]:
    """The last state and the stacked results. In a trace, this is one loop."""
    rows = nest.map_structure(convert_to_tensor, rows)
    if not nest.flatten(rows) or not all(x.ndim for x in nest.flatten(rows)):
        raise ValueError("a loop over rows needs tensors with at least one axis")
    count, *others = (x.shape[0] for x in nest.flatten(rows))
    for other in others:
        require(other == count, "the tensors differ in the size of their first axis")

    def at(position: Any) -> Any:
        return nest.map_structure(lambda x: x[position], rows)

    if type(count) is int and count == 0:
        # Only a pass can show what the results look like.
        blank = nest.map_structure(lambda x: wrap(xp.zeros(x.shape[1:], x.dtype)), rows)
        return state, nest.map_structure(lambda x: _stacked(x)[:0], step(state, blank)[1])
    if current_capture() is not None:
        return _in_one_loop(step, state, at, count, reverse)
    order, results = slice(None, None, -1 if reverse else 1), []
    for position in range(count)[order]:
        state, result = step(state, at(position))
        results.append(result)
    return state, nest.map_structure(_stacked, *results[order])


def _stacked(*rows: Any) -> Tensor:
    return wrap(xp.stack([as_array(row) for row in rows]))


def _in_one_loop(
    step: Step, state: Any, at: Callable[[Any], Any], count: Any, reverse: bool
) -> tuple[Any, Any]:
    trace, length = active_trace(), as_size(count)
    outer = trace.region
    # By the types of a pass's results, which may change until the loop has settled.
    stacks: dict[tuple[int, Any], TracedArray] = {}
    latest: list[Any] = []

    def stack_for(number: int, row: TracedArray) -> TracedArray:
        if not trace.region.symbols.isdisjoint(symbols_of(row.dims)):
            way_out = "Pad the results to one shape."
            raise TraceError("the shape of a result may differ from row to row", way_out)
        if (number, row.type) not in stacks:
            with trace.builder.inside(outer.block):
                empty = trace.emit(sources.empty, shape=(length, *row.dims), dtype=row.dtype)
            stacks[number, row.type] = TracedArray(Storage(empty, region=outer))
        return stacks[number, row.type]

    def one_pass(index: Any, carried: Any) -> tuple[bool, Any]:
        position = from_size(length - 1 - index if reverse else index)
        carried, result = step(carried, at(position))
        leaves = [as_ndarray(as_array(leaf)) for leaf in nest.flatten(result)]
        filled = [stack_for(number, leaf) for number, leaf in enumerate(leaves)]
        for stack, leaf in zip(filled, leaves, strict=True):
            stack[position] = leaf
        latest[:] = [nest.pack_sequence_as(result, filled)]
        return True, carried

    state = loop(True, one_pass, state, [step], count=length)
    return state, nest.map_structure(wrap, latest[0])


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """`fn` of each row of `elems`, stacked. The results' types need not be declared."""
    return over_rows(lambda _, row: (None, call(fn, row)), None, elems)[1]


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Each value that `state = fn(state, row)` takes. By default the first row is the first."""

    def step(state: Any, row: Any) -> tuple[Any, Any]:
        state = nest.map_structure(convert_to_tensor, call(fn, state, row))
        return state, state

    if initializer is not None:
        start = nest.map_structure(convert_to_tensor, initializer)
        return over_rows(step, start, elems, reverse=reverse)[1]
    order = slice(None, None, -1 if reverse else 1)
    rows = nest.map_structure(lambda x: convert_to_tensor(x)[order], elems)
    first, rest = (nest.map_structure(lambda x, k=k: x[k], rows) for k in (0, slice(1, None)))

    def joined(head: Tensor, tail: Tensor) -> Tensor:
        return wrap(xp.concatenate([as_array(head)[None], as_array(tail)])[order])

    return nest.map_structure(joined, first, over_rows(step, first, rest)[1])
