"""How the loads and stores of a nest move through memory as its loops advance."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.sizes import Call, Size, coefficient, product, symbol, terms_of, total
from graphkiln.ir.symbols import mentioned_symbols

ACCESSES = (kernel.load, kernel.store)
# Up to this stride, whole vectors and shuffles are quicker than single elements.
WIDEST_SHUFFLED_STRIDE = 4


def buffer_of(access: Op) -> Value:
    return access.operands[access.kind is kernel.store]


def is_direct(op: Op) -> bool:
    """Whether `op` is a load or a store whose place does not depend on data."""
    return op.kind in ACCESSES and op.operands[-1] is buffer_of(op)


def usual_stride(access: Op, index: str) -> Size:
    """The stride along a loop, unless an unknown size turns out to be 1 and is broadcast."""
    stride = coefficient(access.attrs["at"], index)
    return stride if isinstance(stride, int) else _unstretched(stride)


@lru_cache(maxsize=1024)
def _unstretched(stride: Size) -> Size:
    def usual(factor: str) -> Size:
        is_switch = isinstance(factor, Call) and factor.function == "min" and 1 in factor.arguments
        return 1 if is_switch else symbol(factor)

    return total(count * product(map(usual, factors)) for factors, count in terms_of(stride))


def stride_surprises(ops: Iterable[Op], index: str) -> list[Size]:
    """Sizes that are all zero if the strides of the accesses among `ops` are their usual ones."""
    accesses = (op for op in ops if op.kind in ACCESSES)
    gaps = (coefficient(op.attrs["at"], index) - usual_stride(op, index) for op in accesses)
    return [gap for gap in dict.fromkeys(gaps) if gap != 0]


def runs_along(access: Op, index: str) -> bool:
    return is_direct(access) and usual_stride(access, index) in (1, -1)


def jumps_along(access: Op, index: str) -> bool:
    return is_direct(access) and usual_stride(access, index) not in (0, 1, -1)


def moving_with(loop: Op) -> set[Op]:
    """The ops in `loop` that depend on its index. Inner loops are taken to."""
    index, found = loop.attrs["index"], set[Op]()
    for op in loop.regions[0].walk():
        reads = (x.producer in found for x in op.operands)
        if op.regions or index in mentioned_symbols(op) or any(reads):
            found.add(op)
    return found


def is_in_place(loop: Op) -> bool:
    """Whether a pass may read what it writes, so that it must not run twice."""
    if loop.attrs.get("repeatable"):
        return False
    inner = list(loop.walk())
    written = {buffer_of(op) for op in inner if op.kind is kernel.store}
    return any(op.kind is kernel.load and buffer_of(op) in written for op in inner)


def crosswise(loop: Op, index: str) -> list[Op]:
    """The accesses that run along an innermost `loop`, and jump along the outer loop of `index`.

    No other pass touches their elements, so the loads may be made early and the stores late.
    """
    body = loop.regions[0].ops
    if loop.attrs["extent"] in (0, 1) or any(op.regions for op in body):
        return []
    found = [op for op in body if runs_along(op, loop.attrs["index"]) and jumps_along(op, index)]
    return [op for op in found if _may_move(op, body)]


def _may_move(access: Op, body: Iterable[Op]) -> bool:
    *earlier, last = (x for x in body if x.kind in ACCESSES and buffer_of(x) is buffer_of(access))
    if any(op.kind is kernel.store for op in earlier):
        return False
    same_place = (is_direct(op) and op.attrs["at"] == last.attrs["at"] for op in earlier)
    return last.kind is kernel.load or (is_direct(last) and all(same_place))


def interleaved_stores(body: Iterable[Op], index: str) -> dict[Op, list[Op]]:
    """For stores that fill each other's gaps along the loop of `index`, all of them by address."""
    accesses: dict[Value, list[Op]] = {}
    for op in (inner for outer in body for inner in outer.walk() if inner.kind in ACCESSES):
        accesses.setdefault(buffer_of(op), []).append(op)
    found: dict[Op, list[Op]] = {}
    for ops in accesses.values():
        is_plain = all(op.kind is kernel.store and is_direct(op) and op in body for op in ops)
        if len(ops) > 1 and is_plain and coefficient(ops[0].attrs["at"], index) == len(ops):
            by_gap = {op.attrs["at"] - ops[0].attrs["at"]: op for op in ops}
            first = min(gap for gap in by_gap if isinstance(gap, int))
            if by_gap.keys() == set(range(first, first + len(ops))):
                found |= {op: [by_gap[gap] for gap in sorted(by_gap)] for op in ops}
    return found
