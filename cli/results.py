"""Shows or saves what `graphkiln run` computed."""

from __future__ import annotations

import io
import json
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln.cli.errors import InputError
from graphkiln.frontend.structure import children
from graphkiln.frontend.tensor.operands import unwrap
from graphkiln.ir.core import Array
from graphkiln.ir.floats import as_numpy_float


def _named_leaves(result: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The parts of `result`, under names such as `out0`, `loss` and `layers.1.w`."""
    if (parts := children(result)) is None:
        yield path or "out0", unwrap(result)
        return
    for key, part in parts.items():
        name = f"{path}.{key}" if path else f"out{key}" if isinstance(key, int) else str(key)
        yield from _named_leaves(part, name)


def _text(leaf: Any) -> str:
    if not isinstance(leaf, np.ndarray):
        return str(leaf)
    # Every element, with the digits that tell it from its neighbours.
    return np.array2string(leaf, floatmode="unique", threshold=sys.maxsize)


def format_result(result: Any) -> str:
    if not children(result):
        return _text(unwrap(result))
    texts = [(name, _text(leaf)) for name, leaf in _named_leaves(result)]
    return "\n".join(name + (":\n" if "\n" in text else ": ") + text for name, text in texts)


def _arrays(result: Any) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, leaf in _named_leaves(result):
        if name in arrays:
            raise InputError(f"two results have the name {name!r}; save them as .json")
        arrays[name] = as_numpy_float(np.asarray(leaf))
        if arrays[name].dtype.kind == "O":
            raise InputError(f"the result {name} is {leaf!r:.60}, which is not an array")
    return arrays


def _only_array(result: Any) -> Array:
    arrays = _arrays(result)
    if len(arrays) != 1:
        raise InputError(f"the function gives {len(arrays)} results; save them as .npz or .json")
    return arrays.popitem()[1]


def _npy(result: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, _only_array(result), allow_pickle=False)
    return file.getvalue()


def _npz(result: Any) -> bytes:
    # np.savez would mistake results named `file` or `allow_pickle` for its own arguments.
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in _arrays(result).items():
            archive.writestr(f"{name}.npy", _npy(array))
    return file.getvalue()


def _csv(result: Any) -> bytes:
    array = _only_array(result)
    if array.ndim > 2:
        raise InputError(f"a result of shape {array.shape} is no table; save it as .npy or .json")
    rows = array if array.ndim == 2 else array.reshape(-1, 1)
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def _json(result: Any) -> bytes:
    def plain(value: Any) -> Any:
        if (parts := children(value)) is None:
            return value.tolist() if hasattr(value, "tolist") else value
        if type(value) in (list, tuple):
            return [plain(part) for part in value]
        return {str(key): plain(part) for key, part in parts.items()}

    return json.dumps(plain(result)).encode() + b"\n"


_ENCODERS = {".npy": _npy, ".npz": _npz, ".csv": _csv, ".json": _json}


def encoder_for(path: Path) -> Callable[[Any], bytes]:
    """What turns a result into the contents of a file like `path`."""
    if path.suffix.lower() not in _ENCODERS:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(_ENCODERS)}")
    return _ENCODERS[path.suffix.lower()]
