"""Refuses what is too large or too deep before a parser spends time or memory on it."""

from __future__ import annotations

import os
from typing import BinaryIO

import numpy as np

from graphkiln.formats.errors import FormatError

MB = 2**20
LARGEST_TEXT = 256 * MB

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_BLOCK = 2**16


def read_at_most(file: BinaryIO, limit: int = LARGEST_TEXT) -> bytes:
    """All of `file`. A pipe or a device has no size, and may have no end."""
    chunks, size = [], os.fstat(file.fileno()).st_size if _has_descriptor(file) else 0
    room = limit if size <= limit else -1
    while room >= 0 and (chunk := file.read(max(size, MB))):
        chunks.append(chunk)
        room, size = room - len(chunk), 0
    if room < 0:
        name = getattr(file, "name", "-")
        raise FormatError(str(name), f"it is larger than the limit of {limit // MB} MB")
    return b"".join(chunks)


def _has_descriptor(file: BinaryIO) -> bool:
    try:
        file.fileno()
    except OSError:
        return False
    return True


def read_file(path: str | os.PathLike[str], limit: int = LARGEST_TEXT) -> bytes:
    with open(path, "rb") as file:
        return read_at_most(file, limit)


def is_nested_beyond(json: bytes, levels: int) -> bool:
    """Brackets between quotes are text. This needs little memory, and stops at the first excess."""
    if len(json) <= levels or len(marks := json.translate(None, _NOT_STRUCTURE)) <= levels:
        return False
    if b"\\" in json:
        marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    depth = quotes = 0
    for start in range(0, len(marks), _BLOCK):
        block = np.frombuffer(marks[start : start + _BLOCK], np.uint8)
        quoted = (block == ord('"')).cumsum() + quotes
        depths = (_STEPS[block] * (1 - quoted % 2)).cumsum() + depth
        if depths.max() > levels:
            return True
        depth, quotes = depths[-1], quoted[-1]
    return False
