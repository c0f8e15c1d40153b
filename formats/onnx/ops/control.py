"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkiln.formats.imported import SizesNeededError
from graphkiln.formats.onnx.ops.common import choose, least, most, only, with_shape
from graphkiln.formats.onnx.ops.loops import (
    Pass,
    crossing,
    is_decided,
    makes_all_passes,
    repeat,
    repeat_while,
)
from graphkiln.formats.onnx.ops.registry import Ints, Raw, Tensor, op
from graphkiln.formats.onnx.values import is_constant, of_sizes, traced
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.values import TracedNumber, as_size, truth
from graphkiln.ir.core import Value
from graphkiln.ir.sizes import SYMBOL_LIMIT

Subgraph: TypeAlias = Callable[..., list[Raw]]


def _truth(condition: Raw) -> bool | Value:
    return bool(condition.item()) if is_constant(condition) else truth(condition)


@op("If")
def if_(condition: Raw, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Raw, ...]:
    outcome = _truth(condition)
    if isinstance(outcome, bool):
        return tuple((then_branch if outcome else else_branch)())
    results: tuple[Raw, ...] = branch(
        outcome, lambda: crossing(then_branch()), lambda: crossing(else_branch()), is_written=True
    )
    if type(results) is not tuple or not is_decided(results):
        raise SizesNeededError("the arms of this If give results of different ranks or types")
    return results


def _as_tensor(number: Any) -> Raw:
    """The number of a pass, as a size if it is one, so that slices by it have known lengths."""
    size = number.symbolic if isinstance(number, TracedNumber) else number
    return traced(number) if size is None else of_sizes([size], ())


@op("Loop")
def loop(
    trips: Ints | None = None, condition: Raw | None = None, *state: Raw, body: Subgraph
) -> tuple[Raw, ...]:
    limit = None if trips is None else only(trips, "the trip count")
    first = condition is None or _truth(condition)

    def step(number: Any, current: Sequence[Tensor]) -> Pass:
        again, *results = body(_as_tensor(number), np.array(True), *current)
        require(len(results) >= len(state), "the body gives fewer values than the loop carries")
        # A loop with a trip count and no condition is a `for`, whatever its body says.
        is_for = condition is None and limit is not None
        return Pass(results[: len(state)], results[len(state) :], is_for or _truth(again))

    if limit is not None and makes_all_passes(step, state):
        runs = first if isinstance(first, bool) else TracedNumber(first)
        count = choose(runs, most(least(limit, SYMBOL_LIMIT - 1), 0), 0)
        return repeat(as_size(count), step, state)
    return repeat_while(first, limit, step, state)


@op("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    require(0 < num_scan_inputs <= len(inputs), "num_scan_inputs is out of range")
    carried = len(inputs) - num_scan_inputs
    scanned = _by_item(inputs[carried:], scan_input_axes, lambda x, axis: np.moveaxis(x, axis, 0))
    scanned = _by_item(scanned, scan_input_directions, _flipped)
    length = scanned[0].shape[0]
    scanned = [with_shape(x, (length, *x.shape[1:]), "a scan input") for x in scanned]

    def step(number: Any, state: Sequence[Tensor]) -> Pass:
        results = body(*state, *(x[number, ...] for x in scanned))
        require(len(results) >= carried, "the body gives fewer values than the scan carries")
        return Pass(results[:carried], results[carried:])

    results = repeat(as_size(length), step, inputs[:carried])
    stacks = _by_item(results[carried:], scan_output_directions, _flipped)
    stacks = _by_item(stacks, scan_output_axes, lambda x, axis: np.moveaxis(x, 0, axis))
    return *results[:carried], *stacks


def _by_item(
    tensors: Sequence[Tensor], settings: Sequence[int], change: Callable[[Tensor, int], Tensor]
) -> list[Tensor]:
    return [change(*pair) for pair in zip(tensors, settings or [0] * len(tensors), strict=True)]


def _flipped(x: Tensor, is_backward: int) -> Tensor:
    return x[::-1] if is_backward else x
