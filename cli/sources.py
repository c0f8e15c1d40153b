"""Finds the function that SOURCE names."""

from __future__ import annotations

import difflib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from graphkiln.cli.errors import InputError
from graphkiln.formats.saved_model.folder import is_saved_model
from graphkiln.frontend.function.decorator import BoundFunction, Function, function

_IMPORTERS = {".onnx": "graphkiln.onnx", ".tflite": "graphkiln.lite"}


def load_function(source: str) -> Function | BoundFunction:
    """The function that SOURCE names, decorated if it was not."""
    place, _, name = source.rpartition(":")
    if Path(source).is_dir():
        return _saved_function(source, None)
    if importer := _IMPORTERS.get(Path(source).suffix.lower()):
        imported: Function = importlib.import_module(importer).load(source)
        return imported
    if place and is_saved_model(Path(place)):
        return _saved_function(place, name)
    if not place or not name:
        problem = (
            "it is not" if Path(source).exists() else "there is no such file or folder, nor is it"
        )
        raise InputError(
            f"{source!r} is no SOURCE: {problem} file.py:function or module:function. A SOURCE may "
            "also be the folder of a saved model, an .onnx or a .tflite file."
        )
    is_file = place.endswith(".py") or os.sep in place or Path(place).is_file()
    found: Any = _import_file(Path(place)) if is_file else _import_module(place)
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            raise InputError(f"{place} has no function {name!r}{_suggestion(found, attribute)}")
        found = getattr(found, attribute)
    if not callable(found) or inspect.isclass(found):
        kind = "class" if inspect.isclass(found) else type(found).__name__
        raise InputError(f"{name} in {place} is not a function: its type is {kind}")
    return found if isinstance(found, Function | BoundFunction) else function(found)


def load_signatures(source: str) -> dict[str, Function]:
    """All the signatures of a saved model."""
    from graphkiln.formats.saved_model.loading import load

    if not (signatures := load(source).signatures):
        raise InputError(f"{source} has no signatures: name them when it is saved")
    return dict(signatures)


def saved_functions(model: Any) -> dict[str, Any]:
    """The functions of a loaded model, by paths such as `layers.0.__call__`."""
    from graphkiln.formats.objects import object_graph
    from graphkiln.formats.saved_model.members import members

    nodes = object_graph(model, members)
    return {".".join(node.path): node.value for node in nodes if isinstance(node.value, Function)}


def _saved_function(folder: str, name: str | None) -> Function:
    from graphkiln.formats.saved_model.loading import load

    model = load(folder)
    functions = saved_functions(model)
    choices: dict[str, Function] = functions | model.signatures
    if name is None:
        only = [*(model.signatures or functions)]
        defaults = ("serving_default", *only * (len(only) == 1), "__call__")
        name = next((x for x in defaults if x in choices), None)
    if name not in choices:
        problem = "no default signature" if name is None else f"no signature or function {name!r}"
        listed = f"Give {folder}:NAME, with one of: {', '.join(choices)}" if choices else ""
        raise InputError(f"the saved model {folder} has {problem}. {listed}".rstrip())
    return choices[name]


def _suggestion(owner: object, wanted: str) -> str:
    names = [
        name
        for name, value in getattr(owner, "__dict__", {}).items()
        if isinstance(value, Function) or inspect.isfunction(value)
    ]
    if close := difflib.get_close_matches(wanted, names, 1):
        return f". Did you mean {close[0]!r}?"
    return f". It has: {', '.join(names[:12])}" if names else ""


def _import_file(path: Path) -> ModuleType:
    """Run the file as `python file.py` would, but not as `__main__`."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    path = path.resolve()
    name = path.stem if path.stem not in sys.modules else f"graphkiln_source_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    # Compiled afresh: cached bytecode can miss an edit made within the same second.
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    """Import as `python -m` would, from the current folder too."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a .py file nor the name of a module")
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"there is no module {name!r}") from None
