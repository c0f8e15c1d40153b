"""`Checkpoint` and `CheckpointManager`, with TensorFlow's methods."""

from __future__ import annotations

import operator
import os
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln.formats.checkpoints import files, history
from graphkiln.formats.checkpoints.history import latest_checkpoint
from graphkiln.formats.checkpoints.restore import SAVE_COUNTER, RestoreStatus, restore
from graphkiln.formats.objects import refuse_in_a_trace
from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.state.module import holds_state
from graphkiln.frontend.state.variable import Variable
from graphkiln.ir.core import Array

__all__ = [
    "Checkpoint",
    "CheckpointManager",
    "latest_checkpoint",
    "list_variables",
    "load_variable",
]

Place = str | os.PathLike[str]


class Checkpoint(Trackable):
    """Saves and restores the variables in the given objects, which become its attributes."""

    def __init__(self, root: Any = None, **objects: Any) -> None:
        if root is not None:
            objects = {"root": root, **objects}
        for name, value in objects.items():
            if hasattr(type(self), name) or name == SAVE_COUNTER:
                raise ValueError(f"a Checkpoint uses the name {name!r} itself: choose another")
            setattr(self, name, value)
        self._check_contents()
        self.save_counter = Variable(np.int64(0), trainable=False, name=SAVE_COUNTER)

    def _check_contents(self) -> None:
        """What holds no variable would be left out without a word."""
        for name, value in vars(self).items():
            is_empty = isinstance(value, (list, dict)) and not value
            if name != "_deferred" and not is_empty and not holds_state(value):
                raise ValueError(
                    f"a Checkpoint cannot save {name}, which is a {type(value).__name__}. It "
                    "saves variables, modules, layers, optimizers and generators, and lists, "
                    "tuples and dicts of those."
                )

    def write(self, file_prefix: Place) -> str:
        """Write `file_prefix`.safetensors, atomically, and give its path."""
        refuse_in_a_trace("saving a checkpoint")
        self._check_contents()
        files.write(self, path := files.file_of(file_prefix))
        return str(path)

    def save(self, file_prefix: Place) -> str:
        """Write `file_prefix`-N.safetensors, where N counts the saves, and make it the latest."""
        path = self._write_numbered(file_prefix, None)
        history.record(path)
        return str(path)

    def _write_numbered(self, file_prefix: Place, number: int | None) -> Path:
        refuse_in_a_trace("saving a checkpoint")
        count = int(self.save_counter.assign_add(1))
        prefix = os.fspath(file_prefix).removesuffix(files.SUFFIX)
        try:
            return Path(self.write(f"{prefix}-{count if number is None else number}"))
        except BaseException:
            self.save_counter.assign_sub(1)
            raise

    def restore(self, save_path: Place | None, *, partial: bool = False) -> RestoreStatus:
        """Give each variable its saved value, now or when it is created. None restores nothing.

        Unless `partial`, a variable without a value is an error, as is a value for which an object
        that is already built has no variable.
        """
        refuse_in_a_trace("restoring a checkpoint")
        if save_path is None:
            return RestoreStatus(self, files.Stored({}))
        return restore(self, files.read(save_path)[0], os.fspath(save_path), partial=partial)

    read = restore


class CheckpointManager:
    """Numbers the checkpoints in a folder, and keeps the last `max_to_keep`, or all for None."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Place,
        max_to_keep: int | None = None,
        *,
        checkpoint_name: str = "ckpt",
    ) -> None:
        if max_to_keep is not None and operator.index(max_to_keep) < 1:
            raise ValueError(f"max_to_keep is None or at least 1, not {max_to_keep}")
        if Path(checkpoint_name).name != checkpoint_name or not checkpoint_name:
            raise ValueError(f"checkpoint_name is the start of a file's name: {checkpoint_name!r}")
        self.checkpoint = checkpoint
        self.directory = os.fspath(directory)
        self._keep = max_to_keep
        self._name = checkpoint_name

    @property
    def checkpoints(self) -> list[str]:
        """Oldest first."""
        listed = history.listed(Path(self.directory))
        return [str(path) for path in listed if history.is_numbered(path, self._name)]

    @property
    def latest_checkpoint(self) -> str | None:
        return next(reversed(self.checkpoints), None)

    def save(self, checkpoint_number: Any = None) -> str:
        number = None if checkpoint_number is None else operator.index(checkpoint_number)
        if number is not None and number < 0:
            raise ValueError(f"checkpoint_number cannot be {number}")
        path = self.checkpoint._write_numbered(Path(self.directory, self._name), number)
        history.record(path, keep=self._keep, prefix=self._name)
        return str(path)

    def restore_or_initialize(self) -> str | None:
        """Restore the latest checkpoint, if there is one, and give its path."""
        self.checkpoint.restore(latest := self.latest_checkpoint)
        return latest


def _arrays(place: Place) -> dict[str, Array]:
    latest = latest_checkpoint(place) if Path(place).is_dir() else None
    return {x.key: x.array for x in files.read(latest or place) if x.array is not None}


def list_variables(ckpt_dir_or_file: Place) -> list[tuple[str, list[int]]]:
    return sorted((key, [*array.shape]) for key, array in _arrays(ckpt_dir_or_file).items())


def load_variable(ckpt_dir_or_file: Place, name: str) -> Array:
    arrays = _arrays(ckpt_dir_or_file)
    if name not in arrays:
        raise ValueError(f"{ckpt_dir_or_file} has no variable {name!r}: see list_variables")
    return arrays[name].copy()
