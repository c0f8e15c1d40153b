"""Recognises a loop over a range, and finds the buffers in which its passes would meet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.sizes import Size, coefficient, is_nonnegative, symbol, symbols_of
from graphkiln.ir.types import INT64
from graphkiln.lowering.strides import ACCESSES, buffer_of, is_direct


class Range(NamedTuple):
    """A loop's first carried value, named `counter`, counts from zero, below `extent`."""

    counter: str
    extent: Size
    may_break: bool


def _size_of(value: Value) -> Size | None:
    op = value.producer
    if op is None or value.dtype != INT64 or op.kind not in (sources.size, sources.constant):
        return None
    size: Size = op.attrs["value"] if op.kind is sources.size else int(op.attrs["value"])
    return size


def range_of(loop: Op) -> Range | None:
    body = loop.regions[0]
    if not loop.attrs.get("counted") or not body.arguments or _size_of(loop.operands[1]) != 0:
        return None
    binds = (op for op in body.ops if op.kind is control.bind)
    index = next((op.attrs["symbol"] for op in binds if op.operands[0] is body.arguments[0]), "")
    if not index or _size_of(body.yielded[1]) != symbol(index) + 1:
        return None
    test = body.yielded[0].producer
    may_break = test is not None and test.kind is ew.bitwise_and
    match test.operands[1].producer if test and may_break else test:
        case Op(ew.less_equal, [reached, end]) if _size_of(reached) == symbol(index) + 2:
            count = _size_of(end)
            if count is not None and symbols_of([count]).isdisjoint(symbols_inside(loop)):
                return Range(index, count, may_break)
    return None


def symbols_inside(loop: Op) -> set[str]:
    bound = {op.attrs["symbol"] for op in loop.walk() if op.kind is control.bind}
    return bound | {op.attrs["index"] for op in loop.walk() if "index" in op.attrs}


def slope(at: Size, name: str) -> Size | None:
    """How far `at` moves with each step of a symbol, if it is linear in that."""
    step = coefficient(at, name)
    return None if name in symbols_of([step, at - step * symbol(name)]) else step


def written_buffers(ops: Sequence[Op]) -> set[Value]:
    return {buffer_of(x) for op in ops for x in op.walk() if x.kind is kernel.store}


def contested_buffers(loop: Op, index: str) -> set[Value]:
    """Those of which one pass may write an element that another reads or writes."""
    own = {op.result for op in loop.walk() if op.kind is kernel.alloc}
    inside = symbols_inside(loop)
    reaches: dict[Value, list[_Reach | None]] = {x: [] for x in written_buffers([loop]) - own}
    for access, counts in _accesses(loop.regions[0].ops, {}):
        if buffer_of(access) in reaches:
            reaches[buffer_of(access)].append(_reach(access, index, counts, inside))
    return {buffer for buffer, found in reaches.items() if not _stay_apart(found, inside)}


class _Reach(NamedTuple):
    """Pass `i` touches elements from `step * i + first` to `step * i + last`."""

    step: Size
    first: Size
    last: Size


def _accesses(
    ops: Sequence[Op], counts: Mapping[str, Size]
) -> Iterator[tuple[Op, Mapping[str, Size]]]:
    """Each with the counts of the loops around it."""
    for op in ops:
        if op.kind in ACCESSES:
            yield op, counts
        inner = counts
        if "index" in op.attrs:
            inner = {**counts, op.attrs["index"]: op.attrs["extent"]}
        elif op.kind is control.while_ and (found := range_of(op)):
            inner = {**counts, found.counter: found.extent}
        for region in op.regions:
            yield from _accesses(region.ops, inner)


def _reach(access: Op, index: str, counts: Mapping[str, Size], inside: set[str]) -> _Reach | None:
    rest, steps = access.attrs["at"], dict[str, Size]()
    for name in (index, *counts):
        if (step := slope(rest, name)) is None:
            return None
        steps[name], rest = step, rest - step * symbol(name)
    if not is_direct(access) or not inside.isdisjoint(symbols_of([rest, *steps.values()])):
        return None
    first = last = rest
    for name, count in counts.items():
        if is_nonnegative(steps[name]):
            last += steps[name] * (count - 1)
        elif is_nonnegative(-steps[name]):
            first += steps[name] * (count - 1)
        else:
            return None
    return _Reach(steps[index], first, last)


def _stay_apart(found: Sequence[_Reach | None], inside: set[str]) -> bool:
    """Whether all lie in one window that is no wider than their step."""
    reaches = [x for x in dict.fromkeys(found) if x is not None]
    if None in found or len({x.step for x in reaches}) != 1:
        return False
    width = reaches[0].step if is_nonnegative(reaches[0].step) else -reaches[0].step
    starts = [x for reach in reaches for x in (reach.first, reach.last - width + 1)]
    return any(
        all(is_nonnegative(x.first - y) and is_nonnegative(y + width - 1 - x.last) for x in reaches)
        for y in dict.fromkeys(starts)
        if inside.isdisjoint(symbols_of([y]))
    )
