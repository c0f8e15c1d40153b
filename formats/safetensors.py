"""The safetensors format: a JSON header, and then the bytes of each array.

The package of that name copies each array that it reads, where this maps the file.
"""

from __future__ import annotations

import json
import math
import mmap
import os
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from graphkiln.codegen.durable import Chunk
from graphkiln.formats.documents import Document
from graphkiln.formats.errors import FormatError
from graphkiln.ir.core import Array
from graphkiln.ir.floats import DTypeTable
from graphkiln.ir.types import DType

_NUMPY_DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(np.bool_),
    **{f"{kind}{8 * n}": np.dtype(f"<{kind.lower()}{n}") for kind in "IU" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"<f{n}") for n in (2, 4, 8)},
}
_NAMES = DTypeTable({dtype: name for name, dtype in _NUMPY_DTYPES.items()}, "BF16")
_METADATA = "__metadata__"
_CACHE_LINE = 64
_LARGEST_HEADER = 100_000_000


class Contents(NamedTuple):
    """The arrays are copy-on-write views of the file, which a write to them does not change."""

    arrays: dict[str, Array]
    metadata: dict[str, str]


def storable(array: Any) -> Array:
    """`array` as the format holds it. A complex one gets a last axis of two floats."""
    array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array  # type: ignore[no-any-return]


def array_named(entry: Document, arrays: Mapping[str, Array]) -> Array:
    """The array under the entry's `key`, as it was before `storable` if that says `complex`."""
    array = entry["key"].one_of(arrays)
    if not entry["complex"].flag:
        return array
    entry.require(array.dtype.char in "fd" and array.shape[-1:] == (2,), "is not complex")
    return array.view(np.result_type(array.dtype, np.complex64))[..., 0]


def raw_bytes(array: Array) -> Chunk:
    return array.reshape(-1).view(np.uint8).data


def encode(arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> Iterator[Chunk]:
    """The bytes of a file of `storable` arrays, which are not copied."""
    # The format allows no padding, so this order is what aligns the arrays.
    names = sorted(arrays, key=lambda x: (arrays[x].nbytes % _CACHE_LINE > 0, -arrays[x].itemsize))
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    start = 0
    for name in names:
        array = arrays[name]
        place = [start, start := start + array.nbytes]
        header[name] = {"dtype": _NAMES[array.dtype], "shape": array.shape, "data_offsets": place}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _CACHE_LINE)
    yield len(text).to_bytes(8, "little") + text
    for name in names:
        yield raw_bytes(arrays[name])


def decode(file: BinaryIO, *, mapped: bool = True) -> Contents:
    """Unless it is `mapped`, the file is read, and may then change or shrink."""
    total = os.fstat(file.fileno()).st_size
    file.seek(0)
    start = 8 + int.from_bytes(file.read(8), "little")
    if start > total:
        raise FormatError(file.name, "it is truncated, or is no safetensors file")
    if start > _LARGEST_HEADER:
        raise FormatError(file.name, f"its header is over the limit of {_LARGEST_HEADER} bytes")
    entries = Document.parse(file.read(start - 8), file.name).entries()
    metadata = entries.pop(_METADATA).entries() if _METADATA in entries else {}
    places = {name: entry["data_offsets"].sizes(2) for name, entry in entries.items()}
    end = 0
    for name, place in sorted(places.items(), key=lambda item: item[1]):
        entries[name].require(end == place[0] <= place[1], "does not follow the array before it")
        end = place[1]
    if start + end != total:
        cause = "is truncated" if start + end > total else "is damaged"
        raise FormatError(file.name, f"it {cause}: it has {total} bytes, not {start + end}")
    memory = mmap.mmap(file.fileno() if mapped else -1, total, access=mmap.ACCESS_COPY)
    if not mapped:
        file.seek(0)
        if file.readinto(memory) != total:  # type: ignore[attr-defined]
            raise FormatError(file.name, "it was truncated while it was read")
    data = np.frombuffer(memory, np.uint8)[start:]
    arrays = {name: _array(entries[name], data[slice(*places[name])]) for name in entries}
    return Contents(arrays, {key: value.text for key, value in metadata.items()})


def _array(entry: Document, data: Array) -> Array:
    dtype, shape = entry["dtype"].one_of(_NAMES.inverse), entry["shape"].sizes()
    fits = len(shape) <= 64 and math.prod(shape) * dtype.itemsize == len(data)
    fits = fits and math.prod(filter(None, shape)) < 2**60
    entry.require(fits, f"has {len(data)} bytes, which is not what its shape needs")
    array = data.view(dtype).reshape(shape)
    return array if array.flags.aligned else array.copy()
