"""The contents of tensors, in the model's file or beside it."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln.formats.onnx.schemas import dtype_of, onnx
from graphkiln.ir.core import Array
from graphkiln.ir.types import BOOL, DType


def read_tensor(tensor: Any, model_file: Path | None) -> Array:
    """A read-only array. Raises ValueError if the tensor's parts disagree."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    what = f"the tensor {tensor.name!r} of type {dtype}{list(shape)}"
    if min(shape, default=0) < 0:
        raise ValueError(f"{what} has a negative size")
    count = math.prod(shape)
    if tensor.data_location == tensor.EXTERNAL:
        array = _from_bytes(_external(tensor, model_file, count * dtype.itemsize, what), dtype)
    elif tensor.HasField("raw_data"):
        _check_amount(what, len(data := tensor.raw_data), count * dtype.itemsize, "bytes")
        array = _from_bytes(data, dtype)
    else:
        field = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
        _check_amount(what, len(field), count, "elements")
        array = onnx.numpy_helper.to_array(tensor)
    array = np.require(array, dtype, ("C", "A")).reshape(shape)
    array.flags.writeable = False
    return array


def read_sparse_tensor(sparse: Any, model_file: Path | None) -> Array:
    values, indices = (read_tensor(x, model_file) for x in (sparse.values, sparse.indices))
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        indices = np.stack(np.unravel_index(indices, dense.shape), 1)
    _check_amount(f"the sparse tensor {sparse.values.name!r}", len(values), len(indices), "values")
    dense.flat[np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense


def _check_amount(what: str, found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ValueError(f"{what} needs {needed} {unit}, but has {found}")


def _from_bytes(data: bytes, dtype: DType) -> Array:
    if dtype == BOOL:
        # Compiled code takes a bool to be 0 or 1.
        return np.frombuffer(data, np.uint8).astype(BOOL)
    return np.frombuffer(data, dtype.newbyteorder("<"))


def _external(tensor: Any, model_file: Path | None, length: int, what: str) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    where = f"{what} is stored in {location!r}"
    if model_file is None:
        raise ValueError(f"{where}, which only a model that is loaded by its path can find")
    path = _inside_folder(location, model_file)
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
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _inside_folder(location: str, model_file: Path) -> Path | None:
    relative = Path(location)
    if relative.anchor or ".." in relative.parts:
        return None
    path = (model_file.parent / relative).resolve()
    # In a hub's cache the model and its data are both links, into one other folder.
    folders = model_file.parent.resolve(), model_file.resolve().parent
    return path if any(map(path.is_relative_to, folders)) else None
