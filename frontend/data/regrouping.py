"""The stages that pad batches, take a share of the elements, and flatten datasets of datasets."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphkiln.frontend.data.blocks import UNKNOWN_CARDINALITY, Blocks, Key, Stage, length
from graphkiln.frontend.data.layout import Layout, Row
from graphkiln.frontend.data.stages import Batch, Downstream
from graphkiln.frontend.op_errors import InvalidArgumentError
from graphkiln.frontend.state.random import OwnStream
from graphkiln.ir.core import Array
from graphkiln.ir.types import DType


@dataclass(eq=False)
class PaddedBatch(Batch):
    """A field has one of `fills` and of `shapes`, where None is the longest in the batch."""

    shapes: tuple[tuple[int | None, ...], ...]
    fills: tuple[Any, ...]

    @cached_property
    def layout(self) -> Layout:
        nesting, fields = self.source.layout
        size = self.size if self.drop_remainder and type(self.size) is int else "batch"
        types = []
        for field, shape in zip(fields, self.shapes, strict=True):
            if len(shape) != len(field.dims):
                raise ValueError(f"the padded shape {shape} does not suit {field.spec}")
            pairs = zip(field.dims, shape, strict=True)
            types.append(((size, *(own if n is None else n for own, n in pairs)), field.dtype))
        return Layout.of(nesting, types)

    def blocks(self, key: Key, size: int) -> Blocks:
        dtypes = [field.dtype for field in self.layout.fields]
        with closing(self.source.rows(key)) as rows:
            while batch := list(itertools.islice(rows, self.size)):
                if len(batch) == self.size or not self.drop_remainder:
                    columns = zip(*batch, strict=True)
                    yield [[x] for x in map(_padded, columns, self.shapes, self.fills, dtypes)]


def _padded(items: Any, shape: tuple[int | None, ...], fill: Any, dtype: DType) -> Array:
    longest = [max(sizes) for sizes in zip(*map(np.shape, items), strict=True)]
    sizes = [most if n is None else n for n, most in zip(shape, longest, strict=True)]
    if any(most > n for most, n in zip(longest, sizes, strict=True)):
        raise InvalidArgumentError(f"an element is larger than the padded shape {shape}")
    batch: Any = np.empty((len(items), *sizes), dtype)
    batch[...] = fill
    for k, item in enumerate(items):
        batch[(k, *map(slice, np.shape(item)))] = item
    return np.asarray(batch)


@dataclass(eq=False)
class Shard(Downstream):
    count: int
    index: int

    def cardinality(self) -> int:
        available = self.source.cardinality()
        return available if available < 0 else len(range(self.index, available, self.count))

    def blocks(self, key: Key, size: int) -> Blocks:
        first = self.index
        with self.source.reading(key, size) as blocks:
            for block in blocks:
                if first < length(block):
                    yield [column[first :: self.count] for column in block]
                first = (first - length(block)) % self.count


@dataclass(eq=False)
class Interleave(Downstream):
    """Takes `run` elements in turn from `cycle` datasets, which `function` makes of elements."""

    function: Callable[..., Any]
    results: Layout
    cycle: int
    run: int

    @cached_property
    def layout(self) -> Layout:
        return self.results

    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY

    def blocks(self, key: Key, size: int) -> Blocks:
        # A place in the cycle is None until its turn comes to open a dataset.
        places: deque[Generator[Row, None, None] | None] = deque([None] * self.cycle)
        stream, numbers = OwnStream(key), itertools.count(1)
        with closing(self.source.rows((*key, 0))) as elements:
            while places:
                if (rows := places.popleft()) is None:
                    if (element := next(elements, None)) is None:
                        continue
                    with stream:
                        rows = self._inner(element).rows((*key, next(numbers)))
                taken = 0
                for row in itertools.islice(rows, self.run):
                    taken += 1
                    yield [[item] for item in row]
                places.append(rows if taken == self.run else None)

    def _inner(self, row: Row) -> Stage:
        element = self.source.layout.tensors(row)
        made = self.function(*element) if type(element) is tuple else self.function(element)
        stage: Stage = made._stage
        if not self.results.admits(stage.layout):
            raise TypeError(f"expected a dataset of {self.results.spec}, not {stage.layout.spec}")
        return stage
