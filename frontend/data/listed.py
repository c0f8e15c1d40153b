"""The elements of a tensor array outside a trace, and the rules that hold for them everywhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend.op_errors import InvalidArgumentError, OutOfRangeError
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.tensor import constructors, shapes
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.tensor.tensor import Tensor, wrap

OUT_OF_RANGE = "the index is out of range for the TensorArray"
NO_SHAPE = "nothing has been written to the TensorArray, and it has no full element_shape"
OTHER_SHAPE = (
    "the elements of the TensorArray differ in shape, which needs infer_shape=False or None in its "
    "element_shape"
)
CANNOT_JOIN = "the elements of the TensorArray differ in shape, so they cannot be joined"


class Declaration(NamedTuple):
    element: TensorSpec
    grows: bool
    infers_shape: bool

    def varies(self, axis: int) -> bool:
        """Whether elements may differ in their sizes along `axis`."""
        shape = self.element.shape
        return not self.infers_shape if shape is UNKNOWN_RANK else shape[axis] is None

    @property
    def full_shape(self) -> Any:
        shape = self.element.shape
        return None if shape is UNKNOWN_RANK or None in shape else tuple(shape)

    @property
    def empty_shape(self) -> list[Any]:
        """That of the elements where there are none to go by."""
        return [size or 0 for size in self.element.shape]

    def check(self, shape: Sequence[Any], earlier: Sequence[Any] | None) -> None:
        """Refuse an element whose shape is not as declared, or whose rank is not as before."""
        expected = self.element.with_rank(len(shape if earlier is None else earlier)).shape
        problem = f"an element does not have the TensorArray's shape {expected}"
        require(len(shape) == len(expected), problem, InvalidArgumentError)
        for size, actual in zip(expected, shape, strict=True):
            require(size is None or size == actual, problem, InvalidArgumentError)

    def check_index(self, low: Any, high: Any, size: Any, *, writing: bool) -> None:
        require(low >= 0, OUT_OF_RANGE, OutOfRangeError)
        if not (writing and self.grows):
            require(high < size, OUT_OF_RANGE, OutOfRangeError)


class Listed(NamedTuple):
    """Versions share `entries`, of which each sees the first `written`, so filling one is quick.

    An entry is its number and a tensor. `widest` has the largest size along each axis so far.
    """

    declared: Declaration
    size: int
    widest: tuple[int, ...] | None
    entries: dict[int, tuple[int, Tensor]]
    written: int

    @staticmethod
    def empty(declared: Declaration, size: int) -> Listed:
        return Listed(declared, size, declared.full_shape, {}, 0)

    def write(self, index: int, value: Tensor) -> Listed:
        self.declared.check_index(index, index, self.size, writing=True)
        entries, entry = self.entries, (self.written, value)
        widest = self._widened(value.shape)
        if len(entries) != self.written or entries.setdefault(index, entry) is not entry:
            seen = {k: x for k, (number, x) in entries.items() if number < self.written}
            entries = {k: (n, x) for n, (k, x) in enumerate((seen | {index: value}).items())}
        return Listed(self.declared, max(self.size, index + 1), widest, entries, len(entries))

    def _widened(self, shape: Sequence[int]) -> tuple[int, ...]:
        self.declared.check(shape, self.widest)
        pairs = list(zip(self.widest or shape, shape, strict=True))
        if any(n != m and not self.declared.varies(k) for k, (n, m) in enumerate(pairs)):
            raise InvalidArgumentError(f"{OTHER_SHAPE}: {self.widest} and {tuple(shape)}")
        return tuple(map(max, pairs))

    def scatter(self, indices: Tensor | None, values: Tensor) -> Listed:
        result = self._replace(widest=self._widened(values.shape[1:]))
        for k, index in enumerate(range(len(values)) if indices is None else indices.tolist()):
            result = result.write(index, values[k])
        return result

    def read(self, index: int) -> Tensor:
        self.declared.check_index(index, index, self.size, writing=False)
        number, value = self.entries.get(index, (self.written, None))
        if value is not None and number < self.written:
            return value
        if self.widest is None:
            raise InvalidArgumentError(NO_SHAPE)
        return constructors.zeros(self.widest, self.declared.element.dtype)

    def gather(self, indices: Tensor | None) -> Tensor:
        elements = list(map(self.read, range(self.size) if indices is None else indices.tolist()))
        if len({element.shape for element in elements}) > 1:
            raise InvalidArgumentError(CANNOT_JOIN)
        return shapes.stack(elements) if elements else self._nothing(0)

    def concat(self) -> Tensor:
        elements = list(map(self.read, range(self.size)))
        if len({element.shape[1:] for element in elements}) > 1:
            raise InvalidArgumentError(CANNOT_JOIN)
        return shapes.concat(elements, 0) if elements else self._nothing(1)

    def _nothing(self, dropped: int) -> Tensor:
        shape = self.declared.empty_shape if self.widest is None else self.widest
        return constructors.zeros((0, *shape[dropped:]), self.declared.element.dtype)

    def parts(self) -> tuple[Any, ...]:
        """The size, the elements padded to one shape, and their own shapes, as `Packed` has it."""
        if self.widest is None:
            return self.size, None, None
        padded = constructors.zeros((self.size, *self.widest), self.declared.element.dtype).numpy()
        sizes = np.zeros((self.size, len(self.widest)), np.int64)
        for index, (number, value) in list(self.entries.items()):
            if number < self.written:
                padded[(index, *map(slice, value.shape), ...)] = np.asarray(value)
                sizes[index] = np.add(value.shape, 1)
        return self.size, wrap(padded), wrap(sizes)

    @staticmethod
    def of_parts(
        declared: Declaration, size: int, padded: Any, sizes: Any, is_started: bool
    ) -> Listed:
        if not is_started:
            return Listed.empty(declared, size)
        rows = enumerate(sizes.tolist()[:size])
        cuts = {k: (k, *(slice(n - 1) for n in row)) for k, row in rows if all(row)}
        entries = {k: (number, padded[cut]) for number, (k, cut) in enumerate(cuts.items())}
        return Listed(declared, size, tuple(padded.shape[1:]), entries, len(entries))
