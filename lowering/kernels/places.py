"""Where the arrays of a graph are, while it is being lowered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphkiln.ir.core import Value
from graphkiln.ir.graph import views
from graphkiln.ir.sizes import Shape, Size
from graphkiln.lowering.kernels.spaces import source_index


class Stored(NamedTuple):
    """C-contiguous from `offset` on. If `whole`, the buffer holds nothing else."""

    buffer: Value
    offset: Size = 0
    whole: bool = True


class Address(NamedTuple):
    buffer: Value
    at: Size


class Places:
    """An array that is not `stored` is deferred: its op runs wherever an element is read."""

    def __init__(self) -> None:
        self.scalars: dict[Value, Value] = {}
        self.stored: dict[Value, Stored] = {}
        self.scratch_axes: dict[Value, tuple[int, ...]] = {}

    def registers(self, values: Iterable[Value]) -> list[Value]:
        """The lowered form of the scalars among `values`."""
        return [self.scalars[value] for value in values if not value.shape]

    def address(self, value: Value, index: Shape) -> Address | None:
        """Where an element is, if `value` is a stored array or a view of one."""
        while (place := self.stored.get(value)) is None:
            op = value.producer
            if value in self.scalars or op is None or not isinstance(op.kind, views.View):
                return None
            value, index = op.operands[0], source_index(op, index)
        return Address(place.buffer, place.offset + views.flat_offset(index, value.shape))

    def buffers_read(self, value: Value) -> Iterator[Value]:
        """Those on whose present contents the elements of `value` depend."""
        seen, pending = set(), [value]
        while pending:
            value = pending.pop()
            if value in seen or value in self.scalars:
                continue
            seen.add(value)
            if value in self.stored:
                yield self.stored[value].buffer
            elif value.producer:
                pending += value.producer.operands

    def readers(self, buffer: Value, values: Iterable[Value]) -> Iterator[Value]:
        """Those of `values` that depend on `buffer`, each judged when its turn comes."""
        for value in values:
            place = self.stored.get(value)
            if place.buffer is buffer if place else buffer in self.buffers_read(value):
                yield value

    def whole_buffer(self, value: Value) -> Value | None:
        """The buffer that holds the elements of `value` in order, and nothing else."""
        while (place := self.stored.get(value)) is None:
            op = value.producer
            if value in self.scalars or op is None or op.kind is not views.reshape:
                return None
            (value,) = op.operands
        return place.buffer if place.whole else None

    def exchange(self, first: Value, second: Value) -> None:
        """Note that two buffers have swapped their memory."""
        other = {first: second, second: first}
        for value, place in self.stored.items():
            if place.buffer in other:
                self.stored[value] = place._replace(buffer=other[place.buffer])
