"""The contents of tensors, in the model's file or beside it."""

from __future__ import annotations

import hashlib
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln.formats.limits import MB
from graphkiln.formats.onnx.schemas import dtype_of, onnx
from graphkiln.ir.core import Array
from graphkiln.ir.types import BOOL, DType

# Sparse tensors, and those that are read many times, may take more memory than their files.
_SPARE_BYTES, _MOST_GROWTH = 1024 * MB, 4
_MOST_AXES = 64


class Tensors:
    """Raises ValueError if a tensor's parts disagree, or if all of them outgrow their files."""

    def __init__(self, model_file: Path | None = None, model_bytes: int = 0) -> None:
        self._model_file = model_file
        self._room = _SPARE_BYTES + _MOST_GROWTH * model_bytes
        # For each file of data, its SHA-1 once that has been needed.
        self._digests: dict[Path, str] = {}

    def dense(self, tensor: Any) -> Array:
        """A read-only array."""
        dtype, shape = dtype_of(tensor.data_type), _shape(tensor, tensor.name)
        what, count = f"the tensor {tensor.name!r} of type {dtype}{list(shape)}", math.prod(shape)
        if tensor.data_location == tensor.EXTERNAL:
            array = _from_bytes(self._external(tensor, count * dtype.itemsize, what), dtype)
        elif tensor.HasField("raw_data"):
            _check_amount(what, len(data := tensor.raw_data), count * dtype.itemsize, "bytes")
            self._reserve(what, len(data))
            array = _from_bytes(data, dtype)
        else:
            field = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
            _check_amount(what, len(field), count, "elements")
            # An element may take one byte of the file.
            self._reserve(what, count)
            array = np.array(field, BOOL) if dtype == BOOL else onnx.numpy_helper.to_array(tensor)
        array = np.require(array, dtype, ("C", "A")).reshape(shape)
        array.flags.writeable = False
        return array

    def sparse(self, sparse: Any) -> Array:
        values, indices = map(self.dense, (sparse.values, sparse.indices))
        what, shape = (
            f"the sparse tensor {sparse.values.name!r}",
            _shape(sparse, sparse.values.name),
        )
        self._reserve(what, math.prod(shape) * values.itemsize)
        dense = np.zeros(shape, values.dtype)
        if indices.ndim == 1:
            indices = np.stack(np.unravel_index(indices, shape), 1)
        _check_amount(what, values.size, len(indices), "values")
        positions = np.ravel_multi_index(tuple(indices.T), shape)
        if np.unique(positions).size < values.size:
            raise ValueError(f"{what} has two values for one element")
        dense.flat[positions] = values
        return dense

    def _reserve(self, what: str, length: int) -> None:
        self._room -= length
        if self._room < 0:
            limit = f"{_MOST_GROWTH} times the size of its files, and {_SPARE_BYTES // MB} MB"
            raise ValueError(f"{what} takes the model's tensors over the limit of {limit}")

    def _external(self, tensor: Any, length: int, what: str) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        where = f"{what} is stored in {location!r}"
        if self._model_file is None:
            raise ValueError(f"{where}, which only a model that is loaded by its path can find")
        path = _inside_folder(location, self._model_file)
        if path is None:
            raise ValueError(f"{where}, which is outside the model's folder")
        if not path.is_file():
            raise ValueError(f"{where}, and there is no such file beside the model")
        numbers = [entries.get("offset", "0"), entries.get("length", str(length))]
        if not all(text.isascii() and text.isdigit() for text in numbers):
            raise ValueError(f"{where} at an offset and length that make no sense: {numbers}")
        offset, stated = map(int, numbers)
        _check_amount(what, stated, length, "bytes")
        if offset + length > (size := path.stat().st_size):
            raise ValueError(f"{where} up to byte {offset + length}, but that file has only {size}")
        if path not in self._digests:
            self._digests[path] = ""
            self._room += _MOST_GROWTH * size
        self._reserve(what, length)
        with path.open("rb") as file:
            if checksum := entries.get("checksum"):
                found = self._digests[path] or hashlib.file_digest(file, "sha1").hexdigest()
                self._digests[path] = found
                if found != checksum.lower():
                    raise ValueError(f"{where}, which does not match its checksum")
            file.seek(offset)
            return file.read(length)


def _shape(tensor: Any, name: str) -> tuple[int, ...]:
    if len(tensor.dims) > _MOST_AXES:
        raise ValueError(f"the tensor {name!r} is over the limit of {_MOST_AXES} axes")
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"the tensor {name!r} has a negative size")
    return tuple(tensor.dims)


def _check_amount(what: str, found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ValueError(f"{what} needs {needed} {unit}, but has {found}")


def _from_bytes(data: bytes, dtype: DType) -> Array:
    if dtype == BOOL:
        # Compiled code takes a bool to be 0 or 1.
        return np.frombuffer(data, np.uint8).astype(BOOL)
    return np.frombuffer(data, dtype.newbyteorder("<"))


def _inside_folder(location: str, model_file: Path) -> Path | None:
    relative = Path(location)
    if relative.anchor or ".." in relative.parts:
        return None
    path = Path(os.path.realpath(model_file.parent / relative))
    # In a hub's cache the model and its data are both links, into one other folder.
    folders = model_file.parent.resolve(), model_file.resolve().parent
    return path if any(map(path.is_relative_to, folders)) else None
