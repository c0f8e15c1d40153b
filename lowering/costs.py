"""What a kernel does, for people to read: its arithmetic, its memory traffic and its source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Func, Location, Op, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.origins import parts_of
from graphkiln.ir.placement import indices_of
from graphkiln.ir.sizes import Shape, Size, minimum, product, symbols_of, total

_NO_ARITHMETIC = (ew.select, ew.cast, ew.bitcast)


class _Nested(NamedTuple):
    """An op, and the extent of each loop around it, by the loop's index."""

    op: Op
    loops: dict[str, Size]


def _own_loops(op: Op) -> dict[str, Size]:
    extents = op.attrs.get("extents", [op.attrs.get("extent")])
    return dict(zip(indices_of(op), extents, strict=False))


def _nested(block: Block, loops: dict[str, Size]) -> Iterator[_Nested]:
    for op in block.ops:
        yield _Nested(op, loops)
        own = list(_own_loops(op).items())
        # An epilogue runs once for each finished sum, and attention's weights once for each row.
        around = own[: len(own) - (3 if op.kind is kernel.attend else op.attrs.get("summed", 0))]
        for region in op.regions[:1]:
            yield from _nested(region, loops | dict(around))


def extents_of(function: Func) -> Shape:
    """Those of the deepest nest of loops."""
    nests = (loops | _own_loops(op) for op, loops in _nested(function.body, {}))
    return tuple(max(nests, key=len).values())


def operations_in(function: Func) -> Size:
    """A multiply-add of a product counts as two, and any other op on floats as one."""

    def count(op: Op) -> Size:
        if op.kind is kernel.contract:
            return 2 * product(op.attrs["extents"])
        if op.kind is kernel.attend:
            *scores, depth, columns = op.attrs["extents"]
            return 2 * product([*scores, depth + columns])
        if op.kind is kernel.recur:
            gates, units = len(op.regions[0].arguments), op.attrs["extents"][-1]
            return 2 * product([*op.attrs["extents"], gates, units])
        if op.kind is kernel.reduce:
            extent: Size = op.attrs["extent"]
            return extent * int(kind_of(op.regions[0].yielded[0].dtype) == "f")
        is_arithmetic = isinstance(op.kind, ew.Elementwise) and op.kind not in _NO_ARITHMETIC
        return int(is_arithmetic and kind_of(op.result.dtype) == "f")

    return total(count(op) * product(loops.values()) for op, loops in _nested(function.body, {}))


def _accesses(op: Op, loops: dict[str, Size]) -> Iterator[tuple[Value, Size]]:
    """Each buffer that `op` touches, and how many different elements it may reach."""

    def reached(at: Size) -> Size:
        return product(
            n for index, n in (loops | _own_loops(op)).items() if index in symbols_of((at,))
        )

    if op.kind in (kernel.load, kernel.store):
        buffer, *offset = op.operands[op.kind is kernel.store :]
        yield buffer, product(loops.values()) if offset else reached(op.attrs["at"])
    elif op.kind is kernel.attend:
        for buffer, name in zip(op.operands, ("queries", "keys", "values", "result"), strict=True):
            yield buffer, reached(op.attrs[f"{name}_at"])
    elif op.kind in (kernel.contract, kernel.recur):
        left, right = op.operands
        row = op.attrs["extents"][-1] if op.kind is kernel.recur else 1
        yield left, reached(op.attrs["left_at"]) * row
        # A schedule that has its weights laid out in its own way reads them all.
        is_packed = not op.attrs.keys().isdisjoint(("columns", "winograd", "band"))
        # The offset into panels is that of the first column.
        columns = op.attrs["extents"][-op.attrs["summed"] - 1] if "panels" in op.attrs else 1
        yield right, right.type.size if is_packed else reached(op.attrs["right_at"]) * columns


def bytes_moved_by(function: Func) -> Size:
    """Each element of an argument counts once if it is read, and once if it is written."""
    elements: dict[tuple[Value, bool], dict[object, Size]] = {}
    for op, loops in _nested(function.body, {}):
        for buffer, count in _accesses(op, loops):
            if buffer in function.body.arguments:
                places = elements.setdefault((buffer, op.kind is kernel.store), {})
                places[op.attrs.get("at"), count] = count

    def within(buffer: Value, count: Size) -> Size:
        # A buffer that is sized at run time has 0 in its type.
        return count if buffer.type.size == 0 else minimum(count, buffer.type.size)

    return total(
        within(buffer, total(places.values())) * buffer.dtype.itemsize
        for (buffer, _), places in elements.items()
    )


def sources_of(launch: Op, function: Func) -> list[Location]:
    """The lines whose ops are in a launch's kernel, from that with most of the work down."""
    weights: Counter[Location] = Counter()
    for op, location in zip(function.body.walk(), parts_of(launch.location), strict=False):
        if location and op.kind in kernel.SCHEDULED:
            weights[location] += 1 << 30
        elif location and (op.kind is kernel.reduce or isinstance(op.kind, ew.Elementwise)):
            weights[location] += getattr(op.kind, "cost", 2)
    ranked = [location for location, _ in weights.most_common()]
    return ranked or ([launch.location] if launch.location else [])
