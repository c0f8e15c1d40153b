"""The stages that a pipeline starts from."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from graphkiln.frontend.capture.active import untraced
from graphkiln.frontend.data.blocks import Block, Blocks, Key, Stage, block_of, pieces
from graphkiln.frontend.data.layout import Layout, leaves_by
from graphkiln.frontend.op_errors import InvalidArgumentError
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.state.random import OwnStream, new_pass
from graphkiln.frontend.structure import LEAF, Structure
from graphkiln.frontend.tensor.string_arrays import as_strings
from graphkiln.frontend.values.convert import detached
from graphkiln.ir.core import Array
from graphkiln.ir.floats import kind_of
from graphkiln.ir.strings import STRING
from graphkiln.ir.types import DType

# The kinds of dtype that a generator may yield for a field of each kind.
_CONVERTIBLE = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}
_END = object()


@dataclass(eq=False)
class Slices(Stage):
    nesting: Structure
    arrays: tuple[Any, ...]

    @cached_property
    def layout(self) -> Layout:
        return Layout.of_arrays(self.nesting, self.arrays, skipped=1)

    def cardinality(self) -> int:
        return len(self.arrays[0])

    def blocks(self, key: Key, size: int) -> Blocks:
        yield from pieces(self.arrays, size)


@dataclass(eq=False)
class Range(Stage):
    start: int
    stop: int
    step: int
    dtype: DType

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(LEAF, [((), self.dtype)])

    def cardinality(self) -> int:
        return max(0, -((self.start - self.stop) // self.step))

    def blocks(self, key: Key, size: int) -> Blocks:
        count = self.cardinality()
        for done in range(0, count, size):
            steps = np.arange(min(size, count - done)) * self.step
            yield [(steps + (self.start + done * self.step)).astype(self.dtype, copy=False)]


@dataclass(eq=False)
class Generated(Stage):
    """What `make(*arguments)` yields. A rank that `specs` leave open is that of the first item."""

    make: Callable[..., Any]
    arguments: tuple[Any, ...]
    nesting: Structure
    specs: tuple[TensorSpec, ...]
    # The pass that was begun to learn the ranks, with its first block. The next reader gets it.
    _begun: list[tuple[Block | None, Blocks]] = field(default_factory=list, init=False)

    @cached_property
    def layout(self) -> Layout:
        specs = self.specs
        if any(spec.shape is UNKNOWN_RANK for spec in specs):
            with untraced():
                first = next(rest := self._pass(new_pass()), None)
            self._begun.append((first, rest))
            ranks = [np.ndim(column[0]) for column in first] if first else [0] * len(specs)
            specs = tuple(map(TensorSpec.with_rank, specs, ranks))
        shapes = ([n if type(n) is int else None for n in spec.shape] for spec in specs)
        return Layout.of(self.nesting, zip(shapes, (spec.dtype for spec in specs), strict=True))

    def blocks(self, key: Key, size: int) -> Blocks:
        fields = self.layout.fields
        first, rest = self._begun.pop() if self._begun else (None, self._pass(key))
        with closing(rest):
            block = first or next(rest, None)
            while block is not None:
                for (item,), expected in zip(block, fields, strict=True):
                    if not expected.admits(shape := getattr(item, "shape", ())):
                        raise InvalidArgumentError(
                            f"the generator yielded the shape {shape} for {expected.spec}"
                        )
                yield block
                block = next(rest, None)

    def _pass(self, key: Key) -> Blocks:
        with (stream := OwnStream(key)):
            items = iter(self.make(*self.arguments))
        while True:
            with stream:
                if (item := next(items, _END)) is _END:
                    return
            yield block_of(map(_converted, leaves_by(self.nesting, item), self.specs))


def _converted(value: Any, spec: TensorSpec) -> Array:
    """A copy, since a generator may fill one array again and again."""
    if spec.dtype == STRING:
        strings: Array = as_strings(value)
        return strings
    value = detached(value)
    found = np.asarray(value)
    if found.size and kind_of(found.dtype) not in _CONVERTIBLE[kind_of(spec.dtype)]:
        raise TypeError(f"the generator yielded {found.dtype} for {spec}")
    return np.array(value, spec.dtype)
