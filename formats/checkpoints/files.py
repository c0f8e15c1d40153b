"""A checkpoint on disk: one safetensors file, with the graph of its objects in the metadata."""

from __future__ import annotations

import errno
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphkiln.codegen import durable
from graphkiln.formats import safetensors
from graphkiln.formats.documents import Document, check_version
from graphkiln.formats.errors import FormatError
from graphkiln.formats.objects import Node, object_graph
from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.state import deferred
from graphkiln.frontend.state.variable import Variable
from graphkiln.ir.core import Array

FORMAT, VERSION = "graphkiln.checkpoint", 1
SUFFIX = ".safetensors"


class Stored(NamedTuple):
    """An object of a checkpoint. A variable has a `key` and an `array`, and no `children`."""

    children: dict[str, Stored]
    key: str = ""
    array: Array | None = None


def file_of(prefix: str | os.PathLike[str]) -> Path:
    path = Path(prefix)
    return path if path.name.endswith(SUFFIX) else path.with_name(path.name + SUFFIX)


def _checksum(objects: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(objects.encode())
    for key in sorted(arrays):
        digest.update(json.dumps([key, arrays[key].dtype.name, arrays[key].shape]).encode())
        digest.update(safetensors.raw_bytes(arrays[key]))
    return digest.hexdigest()


def _with_waiting(nodes: list[Node]) -> list[Node]:
    """`nodes`, and as arrays the restored values whose variables are yet to be made.

    Those of the root are what it was not asked to restore, and are left out.
    """
    nodes, positions = [*nodes], dict[int, int]()
    for owner in [node for node in nodes[1:] if isinstance(node.value, Trackable)]:
        for path, array in deferred.waiting(owner.value).items():
            node = owner
            for depth, name in enumerate(path, 1):
                if name not in node.children:
                    value: Any = array if depth == len(path) else {}
                    node.children[name] = positions.setdefault(id(value), len(nodes))
                    if node.children[name] == len(nodes):
                        nodes.append(Node(value, (*owner.path, *path[:depth]), {}))
                node = nodes[node.children[name]]
    return nodes


def write(root: Any, path: Path) -> None:
    arrays, described = {}, []
    for node in _with_waiting(object_graph(root)):
        entry: dict[str, Any] = {"children": node.children}
        if isinstance(node.value, Variable | np.ndarray):
            # A copy, so that an update on another thread cannot spoil the checksum.
            value = node.value.numpy() if isinstance(node.value, Variable) else node.value
            arrays[node.key] = safetensors.storable(value)
            entry = {"key": node.key, "complex": node.value.dtype.kind == "c"}
        described.append(entry)
    objects = json.dumps(described)
    metadata = {"format": FORMAT, "version": str(VERSION), "objects": objects}
    metadata["sha256"] = _checksum(objects, arrays)
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    with durable.locked(path.parent):
        durable.replace_file(path, safetensors.encode(arrays, metadata))


def read(prefix: str | os.PathLike[str]) -> list[Stored]:
    """The objects of a checkpoint, with its root first."""
    path = Path(prefix) if Path(prefix).is_file() else file_of(prefix)
    if not path.exists() and Path(prefix).is_dir():
        hint = "a folder is no checkpoint: use gk.train.latest_checkpoint(folder)"
        raise IsADirectoryError(errno.EISDIR, hint, os.fspath(prefix))
    with path.open("rb") as file:
        arrays, metadata = safetensors.decode(file)
    if metadata.get("format") != FORMAT:
        raise FormatError(path, "it is a safetensors file, but no checkpoint of graphkiln's")
    version = metadata.get("version", "")
    check_version(
        path, "checkpoint", int(version[:18]) if version.isdecimal() else version, VERSION
    )
    objects = metadata.get("objects", "")
    if not objects.isascii() or metadata.get("sha256") != _checksum(objects, arrays):
        raise FormatError(path, "it is damaged: its contents do not match their checksum")
    return _objects(Document.parse(objects, path), arrays)


def _objects(described: Document, arrays: Mapping[str, Array]) -> list[Stored]:
    def stored(entry: Document) -> Stored:
        if "key" not in entry:
            return Stored({})
        return Stored({}, entry["key"].text, safetensors.array_named(entry, arrays))

    objects = list(map(stored, described))
    described.require(objects, "is empty")
    described.require(objects[0].array is None, "has a variable for its root")
    for entry, (children, _, array) in zip(described, objects, strict=True):
        if array is None:
            children |= {k: x.position_in(objects) for k, x in entry["children"].entries().items()}
    return objects
