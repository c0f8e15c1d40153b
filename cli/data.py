"""Reads the data files that `--arg` names. Nothing in a file is ever run: pickles are refused."""

from __future__ import annotations

import codecs
import json
import math
import os
import tokenize
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from graphkiln.cli.errors import InputError
from graphkiln.cli.tables import read_table
from graphkiln.formats.limits import MB, is_nested_beyond, read_file
from graphkiln.ir.core import Array

BINARY_SUFFIXES = (".npy", ".npz")
DATA_SUFFIXES = (*BINARY_SUFFIXES, ".csv", ".tsv", ".json")

_ARRAY_MAGIC, _ARCHIVE_MAGIC = b"\x93NUMPY", b"PK"
_LARGEST_ARCHIVE, _LARGEST_HEADER, _BEST_DEFLATION = 16384 * MB, 10_000, 1032
# No array has more axes.
_MOST_LEVELS, _MOST_DIGITS = 64, 1000
# What `zipfile`, and NumPy's parser of headers, raise for bytes that make no sense.
_DAMAGES = (
    *(ValueError, TypeError, IndexError, OverflowError, SyntaxError, tokenize.TokenError),
    *(EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error),
)
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_data(path: Path, *, rank: int | None = None) -> Any:
    """An array, or a structure of arrays. A table loses axes of size 1 unless `rank` is 2."""
    suffix = path.suffix.lower()
    try:
        if suffix in BINARY_SUFFIXES:
            return _read_numpy(path)
        if suffix == ".json":
            return _read_json(as_text(read_file(path)))
        table = read_table(as_text(read_file(path)))
        return (
            table
            if rank == 2
            else table.reshape(-1)
            if rank == 1 == table.size
            else table.squeeze()
        )
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def as_text(content: bytes) -> str:
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark))
    try:
        text = content.decode(next(marked, "utf-8-sig"))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError("it is not a text file, or is UTF-16 without a byte-order mark")
    return text.rstrip("\x1a")  # The end-of-file mark of DOS.


def _read_numpy(path: Path) -> Array | dict[str, Array]:
    with path.open("rb") as file:
        is_array = (start := file.read(len(_ARRAY_MAGIC))) == _ARRAY_MAGIC
        if not (is_array or start.startswith(_ARCHIVE_MAGIC)):
            raise InputError("it was not written by np.save or np.savez")
        file.seek(0)
        try:
            return _read_array(file, path.stat().st_size) if is_array else _read_archive(file)
        except _DAMAGES as error:
            raise InputError(f"it is damaged ({error!s:.200})") from None


def _read_archive(file: IO[bytes]) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > _LARGEST_ARCHIVE:
            raise InputError(f"it unpacks to over the limit of {_LARGEST_ARCHIVE // MB} MB")
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError("it is not compressed as np.savez_compressed does it")
            with archive.open(member) as inner:
                if not inner.peek(len(_ARRAY_MAGIC)).startswith(_ARRAY_MAGIC):  # type: ignore[attr-defined]
                    raise InputError("it holds a file that is not an array")
                packed = min(member.compress_size, os.fstat(file.fileno()).st_size)
                most = min(member.file_size, packed * _BEST_DEFLATION)
                arrays[member.filename.removesuffix(".npy")] = _read_array(inner, most)
    return arrays


def _read_array(file: IO[bytes], most_bytes: int) -> Array:
    """NumPy would allocate what the header asks for, before it finds that the data is missing."""
    major, _ = npy.read_magic(file)
    header_bytes = int.from_bytes(file.read(2 if major == 1 else 4), "little")
    if header_bytes > _LARGEST_HEADER:
        raise InputError(f"its header is over the limit of {_LARGEST_HEADER} bytes")
    file.seek(npy.MAGIC_LEN)
    with warnings.catch_warnings(action="ignore"):
        header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        try:
            shape, _, dtype = header(file)
        except MemoryError:
            # Python's parser reports its own limit so.
            raise InputError("its header is nested too deeply") from None
        if dtype.hasobject:
            raise InputError("it holds pickled objects, and loading those runs code")
        if not 0 <= math.prod(shape) * max(dtype.itemsize, 1) <= most_bytes:
            raise ValueError(f"it is too short for an array of the shape {shape}")
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_json(text: str) -> Any:
    if is_nested_beyond(text.encode(errors="surrogatepass"), _MOST_LEVELS):
        raise InputError(f"it is nested too deeply: the limit is {_MOST_LEVELS} levels")
    try:
        return _with_arrays(json.loads(text, parse_int=_integer))
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno}: {error.msg}") from None


def _integer(text: str) -> int:
    if len(text) > _MOST_DIGITS:
        raise InputError(f"it holds an integer of over {_MOST_DIGITS} digits")
    return int(text)


def _with_arrays(value: Any) -> Any:
    """`value`, with an array for each rectangular list of numbers."""
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [_with_arrays(item) for item in value]
    numeric = [isinstance(item, int | float | np.ndarray) for item in items]
    if any(numeric) and any(item is None for item in items):
        raise InputError("a list of numbers holds null; write a number or NaN")
    if not all(numeric) or len({getattr(item, "shape", ()) for item in items}) > 1:
        return items
    array = np.array(items)
    if array.dtype.kind == "O":
        raise InputError("it holds an integer that does not fit into 64 bits")
    return array
