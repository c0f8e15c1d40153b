"""Loops and branches, whose parts are further graphs of the model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from graphkiln.formats.lite.model import Tensor
from graphkiln.formats.lite.operators.call import Call, operator
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.loop import loop
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import truth
from graphkiln.ir.core import Block
from graphkiln.ir.sizes import symbols_of


def _types(call: Call, option: str, arrays: Sequence[Any]) -> list[tuple[Any, int]]:
    """Tries a graph aside. In a loop or a branch, its faults would wait until it runs."""
    with active_trace().inside(Block()):
        return [(x.dtype, x.ndim) for x in call.run_graph(call.option(option), arrays)]


def _run(call: Call, option: str, arrays: Sequence[Any]) -> list[Any]:
    return [x.copy() for x in call.run_graph(call.option(option), arrays)]


@operator("IF")
def if_(call: Call) -> Any:
    arms, arrays = ("ThenSubgraphIndex", "ElseSubgraphIndex"), call.arrays[1:]
    if _types(call, arms[0], arrays) != _types(call, arms[1], arrays):
        raise ValueError("its two graphs give different dtypes or ranks")
    then, otherwise = (partial(_run, call, arm, arrays) for arm in arms)
    return branch(truth(call.array()), then, otherwise, [])


@operator("WHILE")
def while_(call: Call) -> Any:
    test, body, first = "CondSubgraphIndex", "BodySubgraphIndex", [x.copy() for x in call.arrays]
    if _types(call, body, first) != [(x.dtype, x.ndim) for x in first]:
        raise ValueError("its body changes the dtypes or the ranks of what it carries")
    if len(_types(call, test, first)) != 1:
        raise ValueError("its condition does not have one output")

    def goes_on(arrays: Sequence[Any]) -> Any:
        return truth(_run(call, test, arrays)[0])

    def step(_: None, before: Sequence[Any]) -> tuple[Any, list[Any]]:
        after = list(map(_as_declared, _run(call, body, before), before, call.outputs))
        return goes_on(after), after

    return loop(goes_on(first), step, first, [])


def _as_declared(after: Any, before: Any, tensor: Tensor) -> Any:
    """The converter replaces one row by slicing and joining, which hides that the size stays."""
    is_hidden = symbols_of(after.dims) - symbols_of(before.dims)
    if not is_hidden or tensor.open_axes or before.dims != tensor.shape:
        return after
    return resized(after, before.dims, f"the tensor {tensor.name!r} changes its shape in a loop")
