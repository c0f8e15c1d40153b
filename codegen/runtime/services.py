"""The Python side of what compiled code asks for during one call."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping

import numpy as np

from graphkiln.codegen.call.plan import Callbacks
from graphkiln.codegen.frame import Request
from graphkiln.ir.core import Array
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import evaluate
from graphkiln.ir.types import TensorType


def _array_at(address: int, type_: TensorType, sizes: Mapping[str, int]) -> Array:
    shape = [evaluate(size, sizes) for size in type_.shape]
    if 0 in shape:  # The address may then be null.
        return np.empty(shape, type_.dtype)
    memory = ctypes.c_char * (evaluate(type_.size, sizes) * type_.dtype.itemsize)
    return np.ndarray(shape, type_.dtype, memoryview(memory.from_address(address)))


class Services:
    __slots__ = ("_callbacks", "_outputs", "_signature")

    def __init__(self, signature: Signature, callbacks: Callbacks) -> None:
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
        array = self._outputs[number] = np.empty(size // dtype.itemsize, dtype)
        return array.ctypes.data

    def late_output(self, number: int, shape: Array) -> Array:
        """An output that is sized late, once the call has written its `shape`."""
        array = self._outputs.pop(number)
        array.resize(shape.tolist(), refcheck=False)
        return array

    def _call_back(self, number: int, arguments: int) -> None:
        key, names, inputs, outputs = self._signature.callbacks[number]
        words = list((ctypes.c_int64 * len((*names, *inputs, *outputs))).from_address(arguments))
        sizes = dict(zip(names, words, strict=False))
        places = list(zip(words[len(names) :], (*inputs, *outputs), strict=True))
        # No view of the call's memory stays in a variable, where a traceback could keep it.
        copies = [_array_at(*place, sizes).copy() for place in places[: len(inputs)]]
        results = self._callbacks[key](*copies)
        if not outputs:
            return
        if len(results) != len(outputs):
            raise ValueError(f"the callback {key} gave {len(results)} values, not {len(outputs)}")
        for result, (address, type_) in zip(results, places[len(inputs) :], strict=True):
            array = np.asarray(result, type_.dtype)
            shape = tuple(evaluate(size, sizes) for size in type_.shape)
            if array.shape != shape:
                raise ValueError(f"the callback {key} gave the shape {array.shape}, not {shape}")
            _array_at(address, type_, sizes)[...] = array
