"""The stages that select, regroup and combine elements."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from graphkiln.frontend.data.blocks import INFINITE_CARDINALITY as INFINITE
from graphkiln.frontend.data.blocks import UNKNOWN_CARDINALITY as UNKNOWN
from graphkiln.frontend.data.blocks import Block, Blocks, Key, Stage, cut, joined, length, stacked
from graphkiln.frontend.data.layout import Layout
from graphkiln.frontend.op_errors import InvalidArgumentError
from graphkiln.frontend.structure import Structure
from graphkiln.ir.types import DType


@dataclass(eq=False)
class Downstream(Stage):
    """A stage that reads another. Unless it says otherwise, its elements are like that one's."""

    source: Stage

    @cached_property
    def layout(self) -> Layout:
        return self.source.layout

    def cardinality(self) -> int:
        return self.source.cardinality()


@dataclass(eq=False)
class Take(Downstream):
    count: int

    def cardinality(self) -> int:
        available = self.source.cardinality()
        if self.count < 0 or (available == UNKNOWN and self.count):
            return available
        return self.count if available < 0 else min(self.count, available)

    def blocks(self, key: Key, size: int) -> Blocks:
        left = self.count
        with self.source.reading(key, min(size, left) if left > 0 else size) as blocks:
            if left < 0:
                yield from blocks
            while left > 0 and (block := next(blocks, None)):
                yield cut(block, 0, left)
                left -= length(block)


@dataclass(eq=False)
class Skip(Downstream):
    count: int

    def cardinality(self) -> int:
        available = self.source.cardinality()
        if self.count < 0:
            return 0
        return available if available < 0 else max(0, available - self.count)

    def blocks(self, key: Key, size: int) -> Blocks:
        left = self.count
        with self.source.reading(key, size) as blocks:
            for block in blocks if left >= 0 else ():
                if left < length(block):
                    yield cut(block, left)
                left = max(0, left - length(block))


@dataclass(eq=False)
class Repeat(Downstream):
    count: int

    def cardinality(self) -> int:
        available = self.source.cardinality()
        if 0 in (available, self.count):
            return 0
        if self.count < 0:
            return INFINITE
        return available if available < 0 else available * self.count

    def blocks(self, key: Key, size: int) -> Blocks:
        for number in itertools.count() if self.count < 0 else range(self.count):
            block = None
            with self.source.reading((*key, number), size) as blocks:
                for block in blocks:
                    yield block
            if block is None and self.count < 0:
                return


@dataclass(eq=False)
class Cache(Downstream):
    _kept: list[Block] | None = field(default=None, init=False)

    def blocks(self, key: Key, size: int) -> Blocks:
        if self._kept is not None:
            yield from self._kept
            return
        seen = []
        with self.source.reading(key, size) as blocks:
            for block in blocks:
                seen.append(block)
                yield block
        is_static = all(field.is_static for field in self.layout.fields)
        self._kept = [_dense(joined(seen), self.layout)] if seen and is_static else seen


def _dense(block: Block, layout: Layout) -> Block:
    return [stacked(column, x.dtype) for column, x in zip(block, layout.fields, strict=True)]


@dataclass(eq=False)
class Batch(Downstream):
    size: int
    drop_remainder: bool

    @cached_property
    def layout(self) -> Layout:
        nesting, fields = self.source.layout
        size = self.size if self.drop_remainder and type(self.size) is int else "batch"
        return Layout.of(nesting, (((size, *dims), dtype) for dims, dtype in fields))

    def cardinality(self) -> int:
        count = self.source.cardinality()
        if count < 0:
            return count
        return count // self.size if self.drop_remainder else -(-count // self.size)

    def blocks(self, key: Key, size: int) -> Blocks:
        pending: list[Block] = []
        held, dtypes = 0, [field.dtype for field in self.layout.fields]
        with self.source.reading(key, size * self.size) as blocks:
            for block in blocks:
                pending.append(block)
                held += length(block)
                if held >= self.size:
                    block, held = joined(pending), held % self.size
                    whole = length(block) - held
                    pending = [cut(block, whole)] if held else []
                    yield list(map(self._batches, cut(block, 0, whole), dtypes))
        if pending and not self.drop_remainder:
            yield [column[None] for column in _dense(joined(pending), self.layout)]

    def _batches(self, column: Any, dtype: DType) -> Any:
        if type(column) is np.ndarray:
            return column.reshape(len(column) // self.size, self.size, *column.shape[1:])
        return [stacked(column[k : k + self.size], dtype) for k in range(0, len(column), self.size)]


@dataclass(eq=False)
class Unbatch(Downstream):
    @cached_property
    def layout(self) -> Layout:
        nesting, fields = self.source.layout
        if not all(field.dims for field in fields):
            raise ValueError("unbatch needs elements of rank 1 or more")
        return Layout.of(nesting, ((dims[1:], dtype) for dims, dtype in fields))

    def cardinality(self) -> int:
        count, size = self.source.cardinality(), self.source.layout.fields[0].dims[0]
        return UNKNOWN if isinstance(size, str) else count if count < 0 else count * size

    def blocks(self, key: Key, size: int) -> Blocks:
        with self.source.reading(key) as blocks:
            for batch in (row for block in blocks for row in zip(*block, strict=True)):
                if len(lengths := {*map(len, batch)}) > 1:
                    raise InvalidArgumentError(f"a batch has the lengths {sorted(lengths)}")
                if length(batch):
                    yield batch


@dataclass(eq=False)
class Concatenate(Downstream):
    rest: Stage

    @cached_property
    def layout(self) -> Layout:
        first, second = self.source.layout, self.rest.layout
        outlines = [[(len(dims), dtype) for dims, dtype in x.fields] for x in (first, second)]
        if first.nesting != second.nesting or outlines[0] != outlines[1]:
            raise TypeError(f"datasets of {first.spec} and {second.spec} cannot be concatenated")
        pairs = zip(first.fields, second.fields, strict=True)
        types = ((map(_either, x.dims, y.dims), x.dtype) for x, y in pairs)
        return Layout.of(first.nesting, types)

    def cardinality(self) -> int:
        counts = self.source.cardinality(), self.rest.cardinality()
        return INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)

    def blocks(self, key: Key, size: int) -> Blocks:
        yield from self.source.blocks((*key, 0), size)
        yield from self.rest.blocks((*key, 1), size)


def _either(one: int | str, other: int | str) -> Hashable:
    return one if one == other else (one, other)


@dataclass(eq=False)
class Zip(Stage):
    """`nesting` has a leaf for each of `sources`."""

    nesting: Structure
    sources: tuple[Stage, ...]

    @cached_property
    def layout(self) -> Layout:
        types = (
            ([n if type(n) is int else (k, n) for n in dims], dtype)
            for k, source in enumerate(self.sources)
            for dims, dtype in source.layout.fields
        )
        nestings = (source.layout.nesting for source in self.sources)
        return Layout.of(_grafted(self.nesting, nestings), types)

    def cardinality(self) -> int:
        counts = [source.cardinality() for source in self.sources]
        finite = [count for count in counts if count != INFINITE]
        return min(finite, default=INFINITE)

    def blocks(self, key: Key, size: int) -> Blocks:
        with ExitStack() as stack:
            readers = [
                stack.enter_context(source.reading((*key, k), size))
                for k, source in enumerate(self.sources)
            ]
            held: list[Block] = [[()]] * len(readers)
            while True:
                for k, reader in enumerate(readers):
                    if not length(held[k]):
                        if (block := next(reader, None)) is None:
                            return
                        held[k] = block
                count = min(map(length, held))
                yield [column[:count] for block in held for column in block]
                held = [cut(block, count) for block in held]


def _grafted(outer: Structure, leaves: Any) -> Structure:
    if outer.cls is None:
        inner: Structure = next(leaves)
        return inner
    return outer._replace(parts=tuple([_grafted(part, leaves) for part in outer.parts]))
