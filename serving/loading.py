"""The signatures in the folder of one version. Nothing of them stays in its files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphkiln.formats.errors import FormatError
from graphkiln.formats.imported import SizesNeededError
from graphkiln.formats.saved_model.folder import is_saved_model
from graphkiln.formats.saved_model.loading import load as load_saved_model
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.serving.endpoint import Endpoint

DEFAULT_SIGNATURE = "serving_default"


def model_files(folder: Path) -> list[Path]:
    return sorted(x for x in folder.iterdir() if x.suffix.lower() in (".onnx", ".tflite"))


def load_endpoints(folder: Path) -> dict[str, Endpoint]:
    files = [] if is_saved_model(folder) else model_files(folder)
    if len(files) > 1:
        raise FormatError(folder, f"it holds {len(files)} models, and a version is one")
    if files:
        (file,) = files
        return {DEFAULT_SIGNATURE: _onnx(file) if file.suffix.lower() == ".onnx" else _lite(file)}
    signatures = load_saved_model(folder, mmap=False).signatures
    if not signatures:
        raise FormatError(folder, "the model has no signatures: name them when it is saved")
    return {name: _endpoint(x, x.structured_input_signature[1]) for name, x in signatures.items()}


def _endpoint(function: Any, inputs: Mapping[str, TensorSpec]) -> Endpoint:
    return Endpoint(function.get_concrete_function(*inputs.values()), inputs)


def _onnx(file: Path) -> Endpoint:
    from graphkiln.formats.onnx.model import load

    function = load(file)
    inputs = {spec.name: spec for spec in function.input_signature or ()}
    try:
        if all(spec.shape is not UNKNOWN_RANK for spec in inputs.values()):
            return _endpoint(function, inputs)
    except SizesNeededError:
        pass
    return Endpoint(function, inputs)


def _lite(file: Path) -> Endpoint:
    """The sizes that the converter left open are open, if the model's operators allow that."""
    from graphkiln.formats.lite.loading import as_function
    from graphkiln.formats.lite.reader import read_model

    model = read_model(str(file), DEFAULT_SIGNATURE)
    function = as_function(model)
    inputs = {spec.name: spec for spec in function.input_signature or ()}
    graph, opened = model.graphs[model.main], {}
    for (name, spec), number in zip(inputs.items(), graph.inputs, strict=True):
        axes = graph.tensors[number].open_axes
        shape = [None if axis in axes else size for axis, size in enumerate(spec.shape)]
        opened[name] = TensorSpec(shape, spec.dtype, name)
    try:
        return _endpoint(function, opened)
    except (TraceError, ValueError):
        return _endpoint(function, inputs)
