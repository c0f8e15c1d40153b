"""Replaces each complex value of a traced graph by its real and imaginary parts.

Where one enters or leaves the graph it is an array of floats with a last axis of 2, which is how
NumPy and C hold it in memory. If the call can end early, an argument that is written stays in that
form throughout, so that each write reaches the caller's memory in its turn.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from graphkiln.frontend import complex_parts
from graphkiln.frontend.complex_parts import PART_DTYPES
from graphkiln.ir.core import RETURN, Block, Func, Module, Op, Value
from graphkiln.ir.graph import control, indexing, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.composites import UNDESCRIBED, composite
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.types import TensorType


def is_complex(value: Value) -> bool:
    return value.dtype.kind == "c"


def split_complex(module: Module) -> Module:
    function = module.entry
    made = (value for op in function.body.walk() for value in op.results)
    if not any(map(is_complex, function.body.arguments)) and not any(map(is_complex, made)):
        return module
    return Module("graph", [_Splitter(_kept_in_place(function)).function(function)], module.data)


def _paired_type(value: Value) -> TensorType:
    if is_complex(value):
        return TensorType((*value.shape, 2), PART_DTYPES[value.dtype])
    return TensorType(value.shape, value.dtype)


def _part_types(value: Value) -> list[TensorType]:
    dtypes = (PART_DTYPES[value.dtype],) * 2 if is_complex(value) else (value.dtype,)
    return [TensorType(value.shape, dtype) for dtype in dtypes]


def _window(pairs: Value, first: int, count: int) -> dict[str, Any]:
    *shape, _ = pairs.shape
    rank = len(shape)
    return {
        "starts": (0,) * rank + (first,),
        "steps": (1,) * (rank + 1),
        "sizes": (*shape, count),
        "dropped": (rank,) if count == 1 else (),
    }


def _kept_in_place(function: Func) -> set[Value]:
    """The versions of the written complex arguments, if anything can end the call between two."""
    ops = list(function.body.walk())
    if not any(op.kind in (control.check, control.callback) for op in ops):
        return set()
    earlier: dict[Value, Sequence[Value]] = {}
    for op in ops:
        if op.kind in (indexing.update, indexing.scatter, views.reshape):
            earlier[op.result] = op.operands[:1]
        elif op.kind is control.if_:
            for k, result in enumerate(op.results):
                earlier[result] = [arm.yielded[k] for arm in op.regions]
        elif op.kind is control.while_:
            (body,) = op.regions
            for k, result in enumerate(op.results):
                earlier[result] = body.arguments[k], op.operands[k + 1], body.yielded[k + 1]
                earlier[body.arguments[k]] = (result,)
    results, kept = function.body.yielded, set[Value]()
    pending = list(filter(is_complex, results[len(results) - len(function.attrs["written"]) :]))
    while pending:
        if (value := pending.pop()) in earlier and value not in kept:
            kept.add(value)
            pending += earlier[value]
    return kept


class _Splitter:
    def __init__(self, kept: set[Value]) -> None:
        self.kept = kept
        # The complex values that are at hand as arrays of pairs.
        self.pairs: dict[Value, Value] = {}
        self.builder = GraphBuilder()
        # One new value for a real one, and two for a complex one.
        self.parts: dict[Value, Sequence[Value]] = {}

    def function(self, function: Func) -> Func:
        old, body = function.body, self.builder.block
        body.arguments = [Value(_paired_type(x)) for x in old.arguments]
        self.receive_pairs(old.arguments, body.arguments)
        for op in old.ops[:-1]:
            self.rewrite(op)
        results = [self.paired(value) for value in old.yielded]
        written = function.attrs["written"]
        for place, position in enumerate(written, len(results) - len(written)):
            if is_complex(old.arguments[position]) and old.yielded[place] not in self.kept:
                pairs = body.arguments[position]
                whole = _window(pairs, 0, 2)
                results[place] = self.builder.emit(indexing.update, pairs, results[place], **whole)
        self.builder.add(RETURN, results)
        return Func(function.name, body, [x.type for x in results], function.attrs)

    def paired(self, value: Value) -> Value:
        if not is_complex(value):
            return self.parts[value][0]
        if value in self.pairs:
            return self.pairs[value]
        emit, shape = self.builder.emit, (*value.shape, 1)
        columns = [emit(views.reshape, part, shape=shape) for part in self.parts[value]]
        return emit(indexing.concatenate, *columns, axis=len(value.shape))

    def receive_pairs(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        for value, pairs in zip(old, new, strict=True):
            halves = (
                self.builder.emit(views.slice_, pairs, **_window(pairs, k, 1)) for k in (0, 1)
            )
            self.parts[value] = list(halves) if is_complex(value) else [pairs]
            if self.kept:
                self.pairs[value] = pairs

    def types(self, values: Iterable[Value]) -> list[TensorType]:
        each = ([_paired_type(x)] if x in self.kept else _part_types(x) for x in values)
        return [type_ for types in each for type_ in types]

    def passed(self, op: Op, owner: Op | None) -> list[Value]:
        """The operands of `op`. Those that become kept results of a branch or a loop are pairs."""
        owner = owner if op.kind is control.yield_ else op if op.kind is control.while_ else None
        targets = owner.results if owner else ()
        # A loop's condition comes before what it carries.
        first = len(op.operands) - len(targets)
        kept = {first + k for k, target in enumerate(targets) if target in self.kept}
        each = ([self.paired(x)] if k in kept else self.parts[x] for k, x in enumerate(op.operands))
        return [part for parts in each for part in parts]

    def change_pairs(self, op: Op) -> Value:
        """A reshape, an update or a scatter, with the last axis taking part whole."""
        emit, pairs = self.builder.emit, self.paired(op.operands[0])
        if op.kind is views.reshape:
            return emit(views.reshape, pairs, shape=(*op.result.shape, 2))
        _, value, *indices = op.operands
        at, attrs = [self.parts[x][0] for x in indices], dict(op.attrs)
        if op.kind is indexing.update:
            attrs |= {k: (*attrs[k], n) for k, n in (("starts", 0), ("steps", 1), ("sizes", 2))}
            shape = views.window_type(pairs.type, **attrs).shape
        else:
            shape = (*at[0].shape, *pairs.shape[len(at) :])
        new = self.paired(value)
        if new.shape != shape:
            new = emit(views.broadcast, new, shape=shape, axes=(len(shape) - 1,))
        return emit(indexing.scatter if at else indexing.update, pairs, new, *at, **attrs)

    def receive_parts(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        rest = iter(new)
        for value in old:
            if value in self.kept:
                self.receive_pairs([value], [next(rest)])
            else:
                self.parts[value] = [next(rest) for _ in range(1 + is_complex(value))]

    def region(self, old: Block, owner: Op) -> Block:
        with self.builder.inside(Block(self.types(old.arguments))) as block:
            self.receive_parts(old.arguments, block.arguments)
            for op in old.ops:
                self.rewrite(op, owner)
        return block

    def rewrite(self, op: Op, owner: Op | None = None) -> None:
        builder, operands = self.builder, [self.parts[x] for x in op.operands]
        regions = [self.region(region, op) for region in op.regions]
        builder.location = op.location
        if op.kind is complex_parts.from_parts:
            self.parts[op.result] = [part for (part,) in operands]
        elif op.kind in (complex_parts.real, complex_parts.imag):
            self.parts[op.result] = [operands[0][op.kind is complex_parts.imag]]
        elif isinstance(op.kind, Primitive) and op.result in self.kept:
            self.receive_pairs(op.results, [self.change_pairs(op)])
        elif isinstance(op.kind, Primitive) and is_complex(op.result):
            # It only moves elements, so it does the same to each part.
            attrs = {k: PART_DTYPES[x] if k == "dtype" else x for k, x in op.attrs.items()}
            self.parts[op.result] = [
                builder.emit(op.kind, *(parts[k] for parts in operands), **attrs) for k in (0, -1)
            ]
        elif op.kind is control.callback:
            pairs, types = list(map(self.paired, op.operands)), map(_paired_type, op.results)
            self.receive_pairs(op.results, builder.add(op.kind, pairs, types, **op.attrs).results)
        else:
            flat = self.passed(op, owner)
            is_split = op.kind is composite and any(map(is_complex, op.operands + op.results))
            attrs = op.attrs | UNDESCRIBED if is_split else op.attrs
            new = builder.add(op.kind, flat, self.types(op.results), regions, **attrs)
            self.receive_parts(op.results, new.results)
