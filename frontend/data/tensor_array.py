"""`gk.TensorArray`, with TensorFlow's names and arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.sources import Source, call
from graphkiln.frontend.control.leaves import Form
from graphkiln.frontend.control.results import Deferred
from graphkiln.frontend.data.listed import Declaration, Listed
from graphkiln.frontend.data.packed import Packed, PackedForm
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.tensor.tensor import Tensor, convert_to_tensor
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import as_index
from graphkiln.ir.types import DType

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture


class TensorArray:
    """A list of tensors that a compiled loop fills in place. It never changes: `write` gives one.

    All elements have one shape, unless `infer_shape` is False or `element_shape` has None for a
    size. One that was never written is zeros. Reading clears nothing, whatever `clear_after_read`.
    """

    __slots__ = ("_store",)

    def __init__(
        self,
        dtype: DTypeLike,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        *,
        infer_shape: bool = True,
        element_shape: Any = None,
        name: str | None = None,
    ) -> None:
        if size is None and not dynamic_size:
            raise ValueError("a TensorArray needs a size, or dynamic_size=True")
        count: Any = 0 if size is None else as_index(size)
        require(count >= 0, "the size of a TensorArray cannot be negative")
        if element_shape is not None and element_shape is not UNKNOWN_RANK:
            element_shape = [None if n is None else _fixed(as_index(n)) for n in element_shape]
        declared = Declaration(TensorSpec(element_shape, dtype), bool(dynamic_size), infer_shape)
        self._store: Any = (Listed if current_trace() is None else Packed).empty(declared, count)

    @staticmethod
    def _of(store: Listed | Packed) -> TensorArray:
        array = object.__new__(TensorArray)
        array._store = store
        return array

    @property
    def dtype(self) -> DType:
        dtype: DType = self._store.declared.element.dtype
        return dtype

    @property
    def dynamic_size(self) -> bool:
        return bool(self._store.declared.grows)

    @property
    def element_shape(self) -> Any:
        """What is known of the shape of the elements, with None for a size that may vary."""
        declared, shape = self._store.declared, self._store.widest
        if shape is None:
            return declared.element.shape
        sizes = (None if declared.varies(axis) else _fixed(n) for axis, n in enumerate(shape))
        return TensorSpec(sizes).shape

    def size(self, name: str | None = None) -> Tensor:
        return Tensor(self._store.size, np.int32)

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        """An array like this one, with `value` at `index`."""
        return self._of(self._store.write(as_index(index), convert_to_tensor(value, self.dtype)))

    def read(self, index: Any, name: str | None = None) -> Tensor:
        element: Tensor = self._store.read(as_index(index))
        return element

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        """An array like this one, with the slices of `value` at `indices`."""
        places, values = _indices(indices), self._slices(value)
        require(places.shape[0] == values.shape[0], "scatter needs one index for each slice")
        return self._of(self._store.scatter(places, values))

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        """An array like this one, with the slices of `value` as its first elements."""
        return self._of(self._store.scatter(None, self._slices(value)))

    def _slices(self, value: Any) -> Tensor:
        values = convert_to_tensor(value, self.dtype)
        if not values.ndim:
            raise ValueError("a tensor of rank 0 has no slices to put in a TensorArray")
        return values

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements at `indices`, stacked."""
        elements: Tensor = self._store.gather(_indices(indices))
        return elements

    def stack(self, name: str | None = None) -> Tensor:
        elements: Tensor = self._store.gather(None)
        return elements

    def concat(self, name: str | None = None) -> Tensor:
        """The elements, joined along their first axis."""
        if self._store.widest == ():
            raise ValueError("elements of rank 0 cannot be concatenated; stack them")
        elements: Tensor = self._store.concat()
        return elements

    def identity(self) -> TensorArray:
        return self

    def mark_used(self) -> None:
        """TensorFlow needs this to be quiet about an array that is dropped."""

    def __repr__(self) -> str:
        return f"<gk.TensorArray of {TensorSpec(self.element_shape, self.dtype)}>"

    def __graphkiln_captured__(self, capture: Capture, source: Source) -> TensorArray:
        store = source.attribute("_store", source.name)
        declared = self._store.declared
        capture.guard(guards.EQUALS, store.attribute("declared", source.name), declared)
        parts = capture.value(self._store.parts(), call(Listed.parts, store))
        return self._of(Packed.of_parts(declared, *parts))

    def __graphkiln_result__(self) -> Deferred:
        return Deferred(partial(_from_parts, self._store.declared), self._store.parts())

    def __graphkiln_form__(self, outer: Callable[..., Any]) -> Form:
        return PackedForm.of(self._store, outer, self._of)


def _fixed(size: Any) -> int | None:
    return size if type(size) is int else None


def _indices(indices: Any) -> Tensor:
    places = convert_to_tensor(indices, dtype_hint=np.int64)
    if places.ndim != 1 or (places.dtype.kind not in "iu" and _fixed(places.shape[0]) != 0):
        raise ValueError("the indices of a TensorArray must be a vector of integers")
    wide: Tensor = places.astype(np.int64)
    return wide


def _from_parts(declared: Declaration, *parts: Any) -> TensorArray:
    return TensorArray._of(Listed.of_parts(declared, *parts))
