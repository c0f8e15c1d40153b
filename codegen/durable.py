"""Writes that survive a crash or a full disk: a reader sees a file's old contents or its new.

A file is written as a draft beside its place, and gets its name only once it is whole.
"""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from pathlib import Path

Chunk: TypeAlias = bytes | memoryview
# The contents of a file in parts, which spares a copy of large weights.
Pieces: TypeAlias = Sequence[Chunk]
Place: TypeAlias = str | os.PathLike[str]

_DRAFT, _RANDOM_BYTES = ".graphkiln-draft-", 8
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def draft_beside(path: Place) -> str:
    """A hidden, unused name in the folder of `path`. `locked` deletes those that it finds."""
    return os.path.join(os.path.dirname(path), _DRAFT + os.urandom(_RANDOM_BYTES).hex())


def is_draft(name: str) -> bool:
    return name.startswith(_DRAFT) and len(name) == len(_DRAFT) + 2 * _RANDOM_BYTES


@contextmanager
def drafted(
    path: Place,
    chunks: Iterable[Chunk],
    *,
    mode: int = 0o666,
    folder: int | None = None,
    synced: bool = True,
) -> Iterator[str]:
    """A whole draft for `path`, which may be relative to `folder`. It goes unless it is moved."""
    draft = draft_beside(path)
    try:
        with open(os.open(draft, _CREATE, mode, dir_fd=folder), "wb") as file:
            file.writelines(chunks)
            file.flush()
            if synced:
                os.fsync(file.fileno())
        yield draft
    finally:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)


def move_into_place(draft: Place, path: Place) -> None:
    """Moving also keeps a library or a model intact for the processes that have it mapped."""
    os.replace(draft, path)
    # Some file systems cannot sync a folder. The move is still atomic there.
    with suppress(OSError), _opened(os.path.dirname(path) or os.curdir) as folder:
        if folder is not None:
            os.fsync(folder)


def replace_file(path: Place, chunks: Iterable[Chunk]) -> None:
    """For a caller that has `locked` the folder."""
    with blaming(path), drafted(path, chunks) as draft:
        move_into_place(draft, path)


def write_files(
    contents: Mapping[Path, bytes | Iterable[Chunk]], *, executable: Path | None = None
) -> None:
    """Files that a user has named. None is replaced until all have been written."""
    places = {path: os.path.realpath(path) for path in contents}
    chunks = {path: [x] if isinstance(x, bytes) else x for path, x in contents.items()}
    for path, place in list(places.items()):
        with blaming(path):
            if os.path.exists(path) and not os.path.isfile(path):
                # A pipe or a device cannot be replaced.
                with open(path, "wb") as file:
                    file.writelines(chunks[path])
                del places[path]
            elif os.path.exists(place) and not os.access(place, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    with ExitStack() as stack:
        folders = {os.path.dirname(place): path for path, place in places.items()}
        for folder in sorted(folders):
            with blaming(folders[folder]):
                stack.enter_context(locked(folder))
        drafts = {}
        for path, place in places.items():
            mode = 0o777 if path == executable else 0o666
            with blaming(path):
                drafts[path] = stack.enter_context(drafted(place, chunks[path], mode=mode))
        for path, draft in drafts.items():
            with blaming(path):
                move_into_place(draft, places[path])


@contextmanager
def blaming(path: Place) -> Iterator[None]:
    """An error names `path`, and not a draft that the user has never seen."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextmanager
def locked(folder: Place) -> Iterator[None]:
    """Wait for other writers in `folder`, and clear away the drafts of any that were killed."""
    with _opened(folder) as descriptor:
        if descriptor is not None and _lock(descriptor):
            for name in filter(is_draft, os.listdir(folder)):
                remove(os.path.join(folder, name))
        yield


def remove(path: Place) -> None:
    """Remove a file or a folder that is no longer needed, if that can be done."""
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            os.unlink(path)


@contextmanager
def _opened(folder: Place) -> Iterator[int | None]:
    """None where a folder has no descriptor."""
    if sys.platform == "win32" or not os.access(folder, os.R_OK):
        yield None
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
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
