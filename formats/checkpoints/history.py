"""The list of the checkpoints in a folder, oldest first, which a small file there holds."""

from __future__ import annotations

import json
import os
from pathlib import Path

from graphkiln.codegen import durable
from graphkiln.formats.checkpoints.files import SUFFIX
from graphkiln.formats.documents import Document
from graphkiln.formats.limits import read_file

_NAME = "checkpoints.json"


def listed(folder: Path) -> list[Path]:
    """Those whose files are still there."""
    try:
        text = read_file(folder / _NAME)
    except FileNotFoundError:
        return []
    names = list(Document.parse(text, folder / _NAME)["checkpoints"])
    for name in names:
        is_plain = name.text.endswith(SUFFIX) and Path(name.text).name == name.text
        name.require(is_plain and "\0" not in name.text, "is not the name of a checkpoint")
    return [folder / name.text for name in names if (folder / name.text).is_file()]


def record(path: Path, *, keep: int | None = None, prefix: str = "") -> None:
    """Make `path` the latest. Of those whose names start with `prefix`, the last `keep` stay."""
    with durable.locked(path.parent):
        paths = [*(x for x in listed(path.parent) if x != path), path]
        dropped = [x for x in paths if is_numbered(x, prefix)][:-keep] if keep else []
        names = [x.name for x in paths if x not in dropped]
        durable.replace_file(path.with_name(_NAME), [json.dumps({"checkpoints": names}).encode()])
        for old in dropped:
            durable.remove(old)


def is_numbered(path: Path, prefix: str) -> bool:
    start, _, number = path.name.removesuffix(SUFFIX).rpartition("-")
    return start == prefix and number.isdecimal()


def latest_checkpoint(checkpoint_dir: str | os.PathLike[str]) -> str | None:
    """The checkpoint that `save` wrote last in the folder. None if there is none."""
    paths = listed(Path(checkpoint_dir))
    return str(paths[-1]) if paths else None
