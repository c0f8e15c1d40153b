"""What all the elements of a dataset or a queue have in common."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphkiln.frontend import structure
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.structure import Structure
from graphkiln.frontend.tensor.tensor import convert_to_tensor, wrap
from graphkiln.frontend.values.convert import detached
from graphkiln.ir.strings import STRING
from graphkiln.ir.types import DType

# One element: an array for each field, or a NumPy scalar or `bytes` where the rank is 0.
Row: TypeAlias = Sequence[Any]

_BLOCK_BYTES, _LONGEST_BLOCK = 8192, 256


class Field(NamedTuple):
    """A size that varies has a name. Sizes of one name are equal within each element."""

    dims: tuple[int | str, ...]
    dtype: DType

    @property
    def is_static(self) -> bool:
        return all(type(size) is int for size in self.dims)

    def admits(self, shape: Sequence[Any]) -> bool:
        return len(shape) == len(self.dims) and all(
            type(size) is str or size == actual
            for size, actual in zip(self.dims, shape, strict=True)
        )

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec([None if type(n) is str else n for n in self.dims], self.dtype)


class Layout(NamedTuple):
    nesting: Structure
    fields: tuple[Field, ...]

    @staticmethod
    def of(nesting: Structure, types: Iterable[tuple[Iterable[Hashable], DType]]) -> Layout:
        """Any size but an int varies. Those that are equal get one name, and None gets its own."""
        names: dict[Hashable, str] = {}

        def named(size: Hashable) -> int | str:
            if type(size) is int:
                return size
            return names.setdefault(object() if size is None else size, f"size{len(names)}")

        fields = tuple([Field(tuple(map(named, dims)), dtype) for dims, dtype in types])
        if not fields:
            raise ValueError("an element must hold at least one tensor")
        return Layout(nesting, fields)

    @staticmethod
    def of_arrays(nesting: Structure, arrays: Iterable[Any], skipped: int = 0) -> Layout:
        """That of real or traced arrays, without their first `skipped` axes."""
        return Layout.of(nesting, ((dims_of(x)[skipped:], x.dtype) for x in arrays))

    @property
    def spec(self) -> Any:
        return self.nesting.rebuild(field.spec for field in self.fields)

    @property
    def block_size(self) -> int:
        """How many elements are worth moving at once."""
        if not all(field.is_static for field in self.fields):
            return 1
        size = sum(math.prod(map(int, dims)) * dtype.itemsize for dims, dtype in self.fields)
        return max(1, min(_LONGEST_BLOCK, _BLOCK_BYTES // max(size, 1)))

    @property
    def has_strings(self) -> bool:
        return any(field.dtype == STRING for field in self.fields)

    def admits(self, other: Layout) -> bool:
        """Whether the elements of `other` are also of this layout."""
        return self.nesting == other.nesting and all(
            mine.dtype == theirs.dtype and mine.admits(theirs.dims)
            for mine, theirs in zip(self.fields, other.fields, strict=True)
        )

    def tensors(self, row: Row) -> Any:
        return self.nesting.rebuild(map(wrap, row))


def dims_of(array: Any) -> tuple[Hashable, ...]:
    return tuple(getattr(array, "dims", None) or array.shape)


def taken_apart(element: Any) -> tuple[Structure, tuple[Any, ...]]:
    """An element's nesting, and its tensors' arrays. As in TensorFlow, a list is one tensor."""
    leaves, nesting = structure.flatten(element, lambda node: type(node) is list)
    return nesting, tuple([detached(convert_to_tensor(leaf)) for leaf in leaves])


def leaves_by(nesting: Structure, value: Any) -> Iterator[Any]:
    """What `value` has in the places of the leaves. Lists serve as tuples, dicts in any order."""
    if nesting.cls is None:
        yield value
        return
    parts = structure.children(value)
    if isinstance(value, list | tuple) and issubclass(nesting.cls, list | tuple):
        parts = dict(zip(nesting.keys, value, strict=False))
        parts = parts if len(value) == len(nesting.keys) else None
    if parts is None or parts.keys() != set(nesting.keys):
        given = structure.flatten(value, lambda node: node is not value)[1]
        raise TypeError(f"expected an element nested as {nesting}, but got {given}")
    for key, part in zip(nesting.keys, nesting.parts, strict=True):
        yield from leaves_by(part, parts[key])
