"""What can be told about the passes of a loop before it runs."""

from __future__ import annotations

from collections.abc import Iterator

from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import control, elementwise, sources
from graphkiln.ir.sizes import (
    Size,
    coefficient,
    floordiv,
    is_nonnegative,
    maximum,
    substitute,
    symbol,
    symbols_of,
)
from graphkiln.ir.types import INT64, scalar_type

_PASS = "#pass"


class Passes:
    """`steps` has the carried integers that grow by the same amount in each pass, by their slots.

    There are no more passes than `most`, if that is known. If it is `exact`, a loop that is entered
    at all makes just so many. `count` is their number, if it is known whether the loop is entered.
    """

    def __init__(self, loop: Op, inner_symbols: set[str]) -> None:
        (body,) = loop.regions
        names = [f"#{slot}" for slot in range(len(body.arguments))]
        self._varying = {*inner_symbols, *names, _PASS}
        self._sizes: dict[Value, Size | None] = {
            x: symbol(name) for x, name in zip(body.arguments, names, strict=True) if _is_int(x)
        }
        self._bound: dict[str, Size] = {}
        for op in body.ops:
            if op.kind is control.bind and (size := self._size_of(op.operands[0])) is not None:
                self._bound[op.attrs["symbol"]] = size
        self.steps: dict[int, Size] = {}
        self._in_a_pass: dict[str, Size] = {}
        for slot, name in enumerate(names):
            following = self._size_of(body.yielded[slot + 1])
            if following is not None and self._is_fixed(step := following - symbol(name)):
                self.steps[slot] = step
                if (first := self._size_of(loop.operands[slot + 1])) is not None:
                    self._in_a_pass[name] = first + step * symbol(_PASS)
        limits = [self._limit(condition) for condition in _conjuncts(body.yielded[0])]
        self.most = next((limit for limit in limits if limit is not None), None)
        self.exact = len(limits) == 1 and self.most is not None
        self.count = self._count(loop.operands[0]) if self.exact else None

    def _count(self, is_entered: Value) -> Size | None:
        op = is_entered.producer
        if op is not None and op.kind is sources.constant:
            return self.most if op.attrs["value"] else None
        room = self._room(is_entered)
        fits = room is not None and is_nonnegative(room + 1) and maximum(room + 1, 1) == self.most
        return room + 1 if room is not None and fits else None

    def is_pass_number(self, size: Size) -> bool:
        return substitute(substitute(size, self._bound), self._in_a_pass) == symbol(_PASS)

    def _is_fixed(self, size: Size) -> bool:
        return self._varying.isdisjoint(symbols_of([size]))

    def _size_of(self, value: Value, depth: int = 4) -> Size | None:
        op = value.producer
        if value in self._sizes or op is None or not _is_int(value):
            return self._sizes.get(value)
        if op.kind is sources.constant:
            return int(op.attrs["value"])
        if op.kind is sources.size:
            return substitute(op.attrs["value"], self._bound)
        if depth and op.kind in (elementwise.add, elementwise.subtract):
            left, right = (self._size_of(x, depth - 1) for x in op.operands)
            if left is not None and right is not None:
                return left + right if op.kind is elementwise.add else left - right
        return None

    def _room(self, condition: Value) -> Size | None:
        """The size that is at least zero just when `condition` is true."""
        op = condition.producer
        if op is None or op.kind not in (elementwise.less, elementwise.less_equal):
            return None
        low, high = map(self._size_of, op.operands)
        if low is None or high is None:
            return None
        return high - low - int(op.kind is elementwise.less)

    def _limit(self, condition: Value) -> Size | None:
        """After how many passes `condition` is false."""
        if (room := self._room(condition)) is None:
            return None
        room = substitute(room, self._in_a_pass)
        pace = -coefficient(room, _PASS)
        first = room + pace * symbol(_PASS)
        if isinstance(pace, int) and pace > 0 and self._is_fixed(first):
            return maximum(floordiv(first, pace) + 2, 1)
        return None


def _is_int(value: Value) -> bool:
    return bool(value.type == scalar_type(INT64))


def _conjuncts(condition: Value) -> Iterator[Value]:
    op = condition.producer
    if op is not None and op.kind is elementwise.bitwise_and:
        for operand in op.operands:
            yield from _conjuncts(operand)
    else:
        yield condition
