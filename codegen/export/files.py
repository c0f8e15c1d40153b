"""Writes files so that a failure leaves nothing half-written, and earlier files as they were."""

from __future__ import annotations

import errno
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

# The contents of a file in parts, which spares a copy of large weights.
Pieces: TypeAlias = Sequence[bytes | memoryview]


def write_files(contents: Mapping[Path, bytes | Pieces], *, executable: Path | None = None) -> None:
    """Write every file beside its place, and only then move them all in.

    Moving also keeps a library intact for the processes that have it loaded.
    """
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            pieces = [content] if isinstance(content, bytes) else content
            place = Path(os.path.realpath(path))
            if place.is_dir():
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if place.exists() and not place.is_file():  # A pipe or a device cannot be replaced.
                with open(place, "wb") as file:
                    file.writelines(pieces)
                continue
            if place.exists() and not os.access(place, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            draft = place.with_name(f".graphkiln-{secrets.token_hex(8)}")
            mode = 0o777 if path == executable else 0o666
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            staged[draft] = place
            with open(descriptor, "wb") as file:
                file.writelines(pieces)
        for draft, path in staged.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for draft in staged:
            draft.unlink(missing_ok=True)
