"""Writes that survive a crash or a full disk: a reader sees the old contents or the new."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

Chunk = bytes | memoryview

_DRAFT = re.compile(r"\.graphkiln-draft-[0-9a-f]{16}")


def draft_beside(path: Path) -> Path:
    """A hidden, unused name in the folder of `path`. Use it while that folder is `locked`."""
    return path.with_name(f".graphkiln-draft-{secrets.token_hex(8)}")


def replace_file(path: Path, chunks: Iterable[Chunk]) -> None:
    draft = draft_beside(path)
    try:
        with draft.open("xb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        move_into_place(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def move_into_place(draft: Path, path: Path) -> None:
    draft.replace(path)
    with _opened(path.parent) as folder, contextlib.suppress(OSError):
        # Some file systems cannot sync a folder. The move is still atomic there.
        if folder is not None:
            os.fsync(folder)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for other writers in `folder`, and clear away the drafts of any that were killed."""
    with _opened(folder) as descriptor:
        if descriptor is not None and _lock(descriptor):
            for entry in folder.iterdir():
                if _DRAFT.fullmatch(entry.name):
                    remove(entry)
        yield


def remove(path: Path) -> None:
    """Remove a file or a folder that is no longer needed, if that can be done."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int | None]:
    """None where a folder has no descriptor."""
    if sys.platform == "win32" or not os.access(folder, os.R_OK):
        yield None
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:
        return False
    return True
