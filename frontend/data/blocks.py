"""Elements move through a pipeline in blocks, so that NumPy does the work on those in memory.

A block has a column for each field. A column is an array with one more axis than the field, or a
list. No block is empty, and nobody writes to one.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from graphkiln.frontend.data.layout import Layout, Row
from graphkiln.frontend.op_errors import InvalidArgumentError
from graphkiln.ir.core import Array
from graphkiln.ir.types import DType

Block: TypeAlias = Sequence[Any]
Blocks: TypeAlias = Generator[Block, None, None]
# What the random draws of one pass of one stage follow from, whichever thread makes them.
Key: TypeAlias = tuple[int, ...]

INFINITE_CARDINALITY, UNKNOWN_CARDINALITY = -1, -2


class Stage:
    """One step of a pipeline. In a trace it is made with traced arguments, for its `layout` alone.

    A stage yields what it has, and never waits to fill a block. The user's code makes blocks of
    one element, so it runs no sooner than it would if all blocks were that small.
    """

    @cached_property
    def layout(self) -> Layout:
        raise NotImplementedError

    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY

    def blocks(self, key: Key, size: int) -> Blocks:
        """One pass over the elements, about `size` at a time. Closing it ends its threads."""
        raise NotImplementedError

    def reading(self, key: Key, size: int | None = None) -> closing[Blocks]:
        return closing(self.blocks(key, size or self.layout.block_size))

    def rows(self, key: Key) -> Generator[Row, None, None]:
        with self.reading(key) as blocks:
            for block in blocks:
                yield from zip(*block, strict=True)


def length(block: Block) -> int:
    return len(block[0])


def cut(block: Block, start: int, stop: int | None = None) -> Block:
    return [column[start:stop] for column in block]


def pieces(block: Block, size: int) -> Iterator[Block]:
    return (cut(block, start, start + size) for start in range(0, length(block), size))


def block_of(arrays: Iterable[Array]) -> Block:
    """The block of one element."""
    return [[array if array.ndim else array[()]] for array in arrays]


def joined(blocks: Sequence[Block]) -> Block:
    return blocks[0] if len(blocks) == 1 else list(map(_joined, zip(*blocks, strict=True)))


def _joined(columns: Sequence[Any]) -> Any:
    are_arrays = all(type(column) is np.ndarray for column in columns)
    if are_arrays and len({column.shape[1:] for column in columns}) == 1:
        return np.concatenate(columns)
    return [item for column in columns for item in column]


def stacked(column: Any, dtype: DType) -> Array:
    if type(column) is np.ndarray:
        return column
    first, *others = dict.fromkeys(getattr(item, "shape", ()) for item in column)
    if others:
        raise InvalidArgumentError(
            f"elements of the shapes {first} and {others[0]} cannot be put in one batch"
        )
    return np.array(column, dtype)
