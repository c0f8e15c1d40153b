"""Reads the data files that `--arg` names. Nothing in a file is ever run: pickles are refused."""

from __future__ import annotations

import codecs
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln.cli.errors import InputError
from graphkiln.cli.tables import read_table
from graphkiln.ir.core import Array

BINARY_SUFFIXES = (".npy", ".npz")
DATA_SUFFIXES = (*BINARY_SUFFIXES, ".csv", ".tsv", ".json")

_MAGIC = (b"\x93NUMPY", b"PK")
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
            return _read_json(read_text(path))
        table = read_table(read_text(path))
        return (
            table
            if rank == 2
            else table.reshape(-1)
            if rank == 1 == table.size
            else table.squeeze()
        )
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def read_text(path: Path) -> str:
    content = path.read_bytes()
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
        if not file.read(len(_MAGIC[0])).startswith(_MAGIC):
            raise InputError("it was not written by np.save or np.savez")
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return _native(loaded)
            return {name: _native(loaded[name]) for name in loaded}
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            if "allow_pickle" in str(error):
                raise InputError("it holds pickled objects, and loading those runs code") from None
            raise InputError(f"it is damaged ({error})") from None


def _native(array: Array | bytes) -> Array:
    if not isinstance(array, np.ndarray):
        raise InputError("it holds a file that is not an array")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_json(text: str) -> Any:
    try:
        return _with_arrays(json.loads(text))
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None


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
