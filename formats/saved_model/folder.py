"""The files of a saved model, and the manifest that lists them with their checksums.

Each file has its checksum in its name, so a new model's files can lie beside an old one's. Moving
the new manifest in is then the one step that switches between them.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from graphkiln.codegen import durable
from graphkiln.formats.documents import Document, check_version
from graphkiln.formats.errors import FormatError
from graphkiln.formats.limits import read_file

T = TypeVar("T")

FORMAT, VERSION = "graphkiln.saved_model", 1
MANIFEST = "manifest.json"

_FILE_NAME = re.compile(r"\w{1,64}-[0-9a-f]{16}\.(mlir|safetensors)", re.ASCII)
_MOST_TRIES = 8


def is_saved_model(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the manifest's meaning, so that a tool which reformats it does no harm."""
    rest = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(rest, separators=(",", ":")).encode()).hexdigest()


class Draft:
    """The files of a model that is not written yet."""

    def __init__(self) -> None:
        self._contents: dict[str, list[durable.Chunk]] = {}
        self._listing: dict[str, dict[str, Any]] = {}

    def add(self, stem: str, suffix: str, contents: Iterable[durable.Chunk]) -> str:
        """Gives the file's name."""
        chunks, digest = list(contents), hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
        stem = re.sub(r"\W", "_", stem[:64], flags=re.ASCII)
        name = f"{stem}-{digest.hexdigest()[:16]}{suffix}"
        self._contents[name] = chunks
        self._listing[name] = {"bytes": sum(map(len, chunks)), "sha256": digest.hexdigest()}
        return name

    def write(self, description: dict[str, Any], folder: Path) -> None:
        manifest = {"format": FORMAT, "version": VERSION, "files": self._listing, **description}
        manifest["sha256"] = _checksum(manifest)
        text = json.dumps(manifest, indent=1, allow_nan=False).encode() + b"\n"
        place = Path(os.path.realpath(folder))
        with durable.blaming(folder):
            if not place.exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                with durable.locked(place.parent):
                    if not place.exists():
                        return self._create(place, text)
            if not place.is_dir():
                raise OSError(errno.ENOTDIR, "a saved model is a folder, and this is a file")
            with durable.locked(place):
                self._replace(place, text)

    def _write_files(self, folder: Path, manifest: bytes) -> None:
        for name, chunks in self._contents.items():
            durable.replace_file(folder / name, chunks)
        durable.replace_file(folder / MANIFEST, [manifest])

    def _create(self, folder: Path, manifest: bytes) -> None:
        """Whoever watches for the folder never sees it half-filled."""
        draft = Path(durable.draft_beside(folder))
        try:
            draft.mkdir()
            self._write_files(draft, manifest)
            durable.move_into_place(draft, folder)
        finally:
            durable.remove(draft)

    def _replace(self, folder: Path, manifest: bytes) -> None:
        before = _own_files(folder)
        if is_saved_model(folder) and not before:
            raise OSError(errno.EEXIST, f"it has a {MANIFEST} that is not a saved model's")
        try:
            self._write_files(folder, manifest)
        finally:
            is_new = is_saved_model(folder) and (folder / MANIFEST).read_bytes() == manifest
            for name in _own_files(folder).difference(self._contents if is_new else before):
                durable.remove(folder / name)


def _own_files(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir() if _FILE_NAME.fullmatch(entry.name)}


class Folder:
    """A saved model whose manifest has been checked."""

    def __init__(self, path: Path, text: bytes) -> None:
        self.path = path
        file = path / MANIFEST
        self.manifest = manifest = Document.parse(text, file)
        if not isinstance(manifest.value, dict) or manifest.value.get("format") != FORMAT:
            raise FormatError(file, "it is not the manifest of a saved model of graphkiln's")
        check_version(file, "saved model", manifest.value.get("version"), VERSION)
        if manifest.value.get("sha256") != _checksum(manifest.value):
            raise FormatError(file, "it is damaged: its contents do not match their checksum")

    @contextmanager
    def open(self, name: Document) -> Iterator[BinaryIO]:
        """The file of that name, once its contents have been checked."""
        name.require(_FILE_NAME.fullmatch(name.text), "is not the name of a file of the model")
        listed, path = self.manifest["files"][name.text], self.path / name.text
        if not path.is_file():
            raise FormatError(path, "this file of the saved model is missing")
        with path.open("rb") as file:
            size, expected = os.fstat(file.fileno()).st_size, listed["bytes"].size
            if size != expected:
                cause = "truncated" if size < expected else "damaged"
                raise FormatError(path, f"it is {cause}: it has {size} bytes, not {expected}")
            if hashlib.file_digest(file, "sha256").hexdigest() != listed["sha256"].text:
                raise FormatError(path, "it is damaged: its contents do not match their checksum")
            file.seek(0)
            yield file


def _manifest_text(folder: Path) -> bytes:
    if not folder.exists():
        raise FileNotFoundError(errno.ENOENT, "there is no saved model", str(folder))
    if not folder.is_dir():
        raise FormatError(folder, "a saved model is a folder, and this is a file")
    if (folder / "saved_model.pb").exists() and not is_saved_model(folder):
        raise FormatError(folder, "it is TensorFlow's format: convert it to ONNX or TFLite")
    if not is_saved_model(folder):
        inside = sorted(x.name for x in folder.iterdir() if x.is_dir() and is_saved_model(x))
        hint = f". There is one in {folder / inside[-1]}" if inside else ""
        raise FormatError(folder / MANIFEST, f"it is missing, so this is no saved model{hint}")
    return read_file(folder / MANIFEST)


def read(path: Path, reader: Callable[[Folder], T]) -> T:
    """What `reader` makes of the model. It starts again if a save replaces the model meanwhile."""
    for _ in range(_MOST_TRIES):
        text = _manifest_text(path)
        try:
            return reader(Folder(path, text))
        except (FormatError, FileNotFoundError):
            if _manifest_text(path) == text:
                raise
    with durable.locked(path):
        return reader(Folder(path, _manifest_text(path)))
