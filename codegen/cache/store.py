"""A private folder of checksummed files, which any number of processes may use at once.

There are no locks. A file gets its name only once it is whole, and is checked whenever it is read,
so the worst that a crash, a full disk or a race can do is to cause a miss.
"""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from time import time_ns
from typing import NamedTuple

from graphkiln.codegen import durable
from graphkiln.codegen.cache.digests import DIGEST_BYTES, digest

_DEFAULT_MEGABYTES = 256
_SUFFIX = ".gkcache"
# This file grows by a byte for each block that is written. Its length therefore tells how full the
# folder is, without a listing.
_TALLY = "graphkiln.tally"
_BLOCK = 4096
# Eviction makes room for many entries, since it lists the folder.
_SHARE_KEPT = 0.8


def open_store() -> Store | None:
    """The store that the environment asks for now, or None if the cache is off."""
    folder = os.environ.get("GRAPHKILN_CACHE") or _default_folder()
    if folder == "0" or os.name != "posix":
        return None
    setting = os.environ.get("GRAPHKILN_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"GRAPHKILN_CACHE_MB must be a whole number above 0, not {setting!r}")
    folder = os.path.expanduser(folder)
    # A user without a home has no cache folder.
    return None if folder.startswith("~") else Store(folder, int(setting) * 10**6)


def _default_folder() -> str:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(chosen if os.path.isabs(chosen) else usual, "graphkiln")


class Store(NamedTuple):
    """A key is a digest in hexadecimal. No error of the file system gets out."""

    folder: str
    limit: int

    def read(self, key: str) -> bytes | None:
        with suppress(OSError), self._entered() as folder:
            with _opened(key + _SUFFIX, os.O_RDONLY, folder) as descriptor:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode) or status.st_size > self.limit:
                    return None
                with open(descriptor, "rb", buffering=0, closefd=False) as file:
                    checksum, contents = file.read(DIGEST_BYTES), file.readall()
                with suppress(OSError):
                    # Most mounts do not keep the time of the last use by themselves.
                    os.utime(descriptor, ns=(time_ns(), status.st_mtime_ns))
            if checksum == _checksum(key, contents):
                return contents
        return None

    def write(self, key: str, contents: bytes) -> None:
        blocks = _blocks(DIGEST_BYTES + len(contents))
        if blocks * _BLOCK > self.limit * _SHARE_KEPT:
            return
        with suppress(OSError):
            _make_private_folder(self.folder)
            with self._entered() as folder:
                self._make_room(folder, blocks)
                _write_whole(folder, key, _checksum(key, contents) + contents)

    def _entered(self) -> AbstractContextManager[int]:
        return _opened(self.folder, os.O_RDONLY | os.O_DIRECTORY, None)

    def _make_room(self, folder: int, blocks: int) -> None:
        """The tally grows before the entry is written, so a crash can only make it too long."""
        with _opened_tally(folder) as tally:
            os.write(tally, bytes(blocks))
            counted = os.fstat(tally).st_size
            # A tally that was empty may have been lost.
            if counted == blocks or (counted + _blocks(counted)) * _BLOCK > self.limit:
                kept = _evict(folder, int(self.limit * _SHARE_KEPT) // _BLOCK - blocks)
                meanwhile = max(os.fstat(tally).st_size - counted, 0)
                os.ftruncate(tally, kept + blocks + meanwhile)


def _checksum(key: str, contents: bytes) -> bytes:
    """It covers the key, so that an entry under another's name is damaged too."""
    return digest(key.encode(), contents)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _make_private_folder(path: str) -> None:
    """`os.makedirs` would leave the parents that it makes open to others."""
    if path and not os.path.exists(path):
        _make_private_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)


@contextmanager
def _opened(name: str, flags: int, folder: int | None) -> Iterator[int]:
    """The descriptor of a file or folder that is ours alone. In `folder`, no link is followed."""
    flags |= os.O_NONBLOCK | (0 if folder is None else os.O_NOFOLLOW)
    descriptor = os.open(name, flags, 0o600, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"someone else can change {name}")
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _opened_tally(folder: int) -> Iterator[int]:
    try:
        with _opened(_TALLY, os.O_WRONLY | os.O_APPEND | os.O_CREAT, folder) as tally:
            yield tally
    except OSError:
        # One that cannot be used would stop all writing for good.
        os.unlink(_TALLY, dir_fd=folder)
        raise


def _write_whole(folder: int, key: str, contents: bytes) -> None:
    # The checksum finds an entry that a power cut has left unwritten, so none is synced.
    with durable.drafted(key, [contents], mode=0o600, folder=folder, synced=False) as draft:
        os.replace(draft, key + _SUFFIX, src_dir_fd=folder, dst_dir_fd=folder)


def _is_ours(name: str) -> bool:
    """Whether it names an entry, or a draft that a killed process has left."""
    key = name.partition(".")[0]
    is_digest = len(key) == 2 * DIGEST_BYTES and not key.strip("0123456789abcdef")
    return (name.endswith(_SUFFIX) and is_digest) or durable.is_draft(name)


def _evict(folder: int, room: int) -> int:
    """Delete the least recently used entries until the rest fit in `room` blocks. Gives theirs."""
    entries = []
    for name in filter(_is_ours, os.listdir(folder)):
        with suppress(OSError):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            entries.append((status.st_atime_ns, _blocks(status.st_size), name))
    kept = sum(blocks for _, blocks, _ in entries)
    for _, blocks, name in sorted(entries):
        if kept <= room:
            break
        with suppress(OSError):
            os.unlink(name, dir_fd=folder)
        kept -= blocks
    return kept
