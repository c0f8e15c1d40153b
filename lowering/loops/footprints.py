"""What an op of an entry function reads and writes, its regions included."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple, TypeAlias

from graphkiln.ir import kernel
from graphkiln.ir.core import Func, Op, Value
from graphkiln.ir.graph import control
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import Size, symbols_of
from graphkiln.ir.symbols import mentioned_symbols
from graphkiln.ir.types import BufferType

# A scalar, a buffer or a symbol.
Resource: TypeAlias = Value | str


class Footprint(NamedTuple):
    """`reads` and `writes` are ordered sets. To define something is to write it."""

    reads: dict[Resource, None]
    writes: dict[Resource, None]
    # Whether it has a check, a loop, and a loop that might never end.
    fails: bool
    loops: bool
    endless: bool
    # Whether the caller could see what it writes, even if the call then fails.
    visible: bool
    # Whether it needs Python, the heap or the clock, and so the calling thread.
    bound: bool


def _changed_operands(op: Op) -> tuple[Value, ...]:
    """Of any op but a launch. An op that is not known to only read is taken to write."""
    if op.kind in (kernel.load, kernel.contract):
        return ()
    operands = op.operands[3:] if op.kind is kernel.attend else op.operands
    return tuple([x for x in operands if isinstance(x.type, BufferType)])


class Footprints:
    """`scratch` has the bytes that each launch needs."""

    def __init__(
        self, entry: Func, kernels: Mapping[str, Func], scratch: Mapping[Op, Size]
    ) -> None:
        signature = Signature.of(entry)
        self._sizes = frozenset(signature.sizes)
        self._inputs = set(entry.body.arguments[: len(signature.inputs)])
        self._scratch = scratch
        self._kernels = kernels
        self._changed: dict[str, list[bool]] = {}

    def _changed_arguments(self, name: str) -> list[bool]:
        if name not in self._changed:
            body = self._kernels[name].body
            changed = {x for op in body.walk() for x in _changed_operands(op)}
            self._changed[name] = [x in changed for x in body.arguments]
        return self._changed[name]

    def __call__(self, outer: Op) -> Footprint:
        reads: dict[Resource, None] = {}
        writes: dict[Resource, None] = dict.fromkeys(outer.results)
        if outer.kind is control.bind:
            writes[outer.attrs["symbol"]] = None
        fails = loops = endless = bound = False
        for op in outer.walk():
            reads.update(dict.fromkeys([*op.operands, *sorted(mentioned_symbols(op))]))
            if op.kind is kernel.launch:
                changed = self._changed_arguments(op.attrs["callee"].name)
                writes.update(dict.fromkeys(compress(op.operands, changed)))
            else:
                writes.update(dict.fromkeys(_changed_operands(op)))
            fails |= op.kind is control.check
            loops |= op.kind is control.while_
            endless |= op.kind is control.while_ and not op.attrs.get("counted")
            bound = bound or self._is_bound(op)
        visible = not self._inputs.isdisjoint(writes)
        return Footprint(reads, writes, fails, loops, endless, visible, bound)

    def _is_bound(self, op: Op) -> bool:
        if op.kind in (kernel.callback, kernel.clock, kernel.resize):
            return True
        size = op.result.type.size if op.kind is kernel.alloc else self._scratch.get(op, 0)
        return not symbols_of((size,)) <= self._sizes or any(map(kernel.is_resizable, op.operands))
