"""Replaces each complex value of a traced graph by its real and imaginary parts.

Where one enters or leaves the graph it is an array of floats with a last axis of 2, which is how
NumPy and C hold it in memory.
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
from graphkiln.ir.types import DType, TensorType


def is_complex(value: Value) -> bool:
    return value.dtype.kind == "c"


def split_complex(module: Module) -> Module:
    function = module.entry
    made = (value for op in function.body.walk() for value in op.results)
    if not any(map(is_complex, function.body.arguments)) and not any(map(is_complex, made)):
        return module
    return Module("graph", [_Splitter().function(function)], module.data)


def _paired_type(value: Value) -> TensorType:
    if is_complex(value):
        return TensorType((*value.shape, 2), PART_DTYPES[value.dtype])
    return TensorType(value.shape, value.dtype)


def _part_types(values: Iterable[Value]) -> list[TensorType]:
    def dtypes(value: Value) -> tuple[DType, ...]:
        return (PART_DTYPES[value.dtype],) * 2 if is_complex(value) else (value.dtype,)

    return [TensorType(value.shape, dtype) for value in values for dtype in dtypes(value)]


def _window(pairs: Value, first: int, count: int) -> dict[str, Any]:
    *shape, _ = pairs.shape
    rank = len(shape)
    return {
        "starts": (0,) * rank + (first,),
        "steps": (1,) * (rank + 1),
        "sizes": (*shape, count),
        "dropped": (rank,) if count == 1 else (),
    }


class _Splitter:
    def __init__(self) -> None:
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
            if is_complex(old.arguments[position]):
                pairs = body.arguments[position]
                whole = _window(pairs, 0, 2)
                results[place] = self.builder.emit(indexing.update, pairs, results[place], **whole)
        self.builder.add(RETURN, results)
        return Func(function.name, body, [x.type for x in results], function.attrs)

    def paired(self, value: Value) -> Value:
        if not is_complex(value):
            return self.parts[value][0]
        emit, shape = self.builder.emit, (*value.shape, 1)
        columns = [emit(views.reshape, part, shape=shape) for part in self.parts[value]]
        return emit(indexing.concatenate, *columns, axis=len(value.shape))

    def receive_pairs(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        for value, pairs in zip(old, new, strict=True):
            halves = (
                self.builder.emit(views.slice_, pairs, **_window(pairs, k, 1)) for k in (0, 1)
            )
            self.parts[value] = list(halves) if is_complex(value) else [pairs]

    def receive_parts(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        rest = iter(new)
        for value in old:
            self.parts[value] = [next(rest) for _ in range(1 + is_complex(value))]

    def region(self, old: Block) -> Block:
        with self.builder.inside(Block(_part_types(old.arguments))) as block:
            self.receive_parts(old.arguments, block.arguments)
            for op in old.ops:
                self.rewrite(op)
        return block

    def rewrite(self, op: Op) -> None:
        builder, operands = self.builder, [self.parts[x] for x in op.operands]
        regions = [self.region(region) for region in op.regions]
        builder.location = op.location
        if op.kind is complex_parts.from_parts:
            self.parts[op.result] = [part for (part,) in operands]
        elif op.kind in (complex_parts.real, complex_parts.imag):
            self.parts[op.result] = [operands[0][op.kind is complex_parts.imag]]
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
            flat = [part for parts in operands for part in parts]
            is_split = op.kind is composite and any(map(is_complex, op.operands + op.results))
            attrs = op.attrs | UNDESCRIBED if is_split else op.attrs
            new = builder.add(op.kind, flat, _part_types(op.results), regions, **attrs)
            self.receive_parts(op.results, new.results)
