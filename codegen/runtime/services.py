"""The Python side of what compiled code asks for during one call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from graphkiln.codegen.call.plan import Callbacks
from graphkiln.codegen.frame import Request
from graphkiln.ir.core import Array
from graphkiln.ir.graph import host
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import evaluate
from graphkiln.ir.types import DType, TensorType

# Makes the arrays of results, as `np.empty` does.
Empty: TypeAlias = Callable[[Sequence[int], DType], Array]


def _shape(type_: TensorType, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(size, sizes) for size in type_.shape]) if sizes else type_.shape  # type: ignore[return-value]


def _copy_of(address: int, shape: tuple[int, ...], dtype: DType) -> Array:
    """No view of the call's memory is made, since a traceback could keep one."""
    array = np.empty(shape, dtype)
    if array.size:  # The address may otherwise be null.
        ctypes.memmove(_first_byte(array), address, array.nbytes)
    return array


def _first_byte(array: Array) -> int:
    """Of an array that is contiguous, writable and not empty. `.ctypes` is slower."""
    # The buffer protocol has no code for bfloat16.
    memory = array.view(np.uint16) if array.itemsize == 2 else array
    return ctypes.addressof(ctypes.c_char.from_buffer(memory.data))


class Services:
    __slots__ = ("_callbacks", "_empty", "_outputs", "_signature")

    def __init__(self, signature: Signature, callbacks: Callbacks, empty: Empty) -> None:
        self._empty = empty
        self._signature = signature
        self._callbacks = callbacks
        self._outputs: dict[int, Array] = {}

    def __call__(self, request: int, number: int, argument: int) -> int:
        if request == Request.OUTPUT:
            return self._allocate_output(number, argument)
        self._call_back(number, argument)
        return argument

    def _allocate_output(self, number: int, size: int) -> int:
        if size < 0:
            raise MemoryError("a result is too large to be allocated")
        dtype = self._signature.outputs[number].dtype
        array = self._outputs[number] = self._empty([size // dtype.itemsize], dtype)
        return _first_byte(array) if size else array.ctypes.data

    def late_output(self, number: int, shape: Array) -> Array:
        """An output that is sized late, once the call has written its `shape`."""
        array = self._outputs.pop(number)
        array.resize(shape.tolist(), refcheck=False)
        return array

    def _call_back(self, number: int, arguments: int) -> None:
        key, names, inputs, outputs = self._signature.callbacks[number]
        words = (ctypes.c_int64 * len((*names, *inputs, *outputs))).from_address(arguments)[:]
        sizes = dict(zip(names, words, strict=False))
        addresses = iter(words[len(names) :])
        copies = [_copy_of(next(addresses), _shape(x, sizes), x.dtype) for x in inputs]
        shapes = [_shape(type_, sizes) for type_ in outputs]
        if isinstance(key, str):
            results = self._callbacks[key](*copies)
        else:
            results = host.run(key, copies, shapes)
        if not outputs:
            return
        if len(results) != len(outputs):
            raise ValueError(f"the callback {key} gave {len(results)} values, not {len(outputs)}")
        for result, type_, shape, address in zip(results, outputs, shapes, addresses, strict=True):
            array = np.asarray(result, type_.dtype, order="C")
            if array.shape != shape:
                raise ValueError(f"the callback {key} gave the shape {array.shape}, not {shape}")
            if array.size:
                start = _first_byte(array) if array.flags.writeable else array.ctypes.data
                ctypes.memmove(address, start, array.nbytes)
