"""A model's file as a function."""

from __future__ import annotations

import linecache
import os
import zlib
from collections import ChainMap
from pathlib import Path
from typing import Any, NamedTuple

from graphkiln.formats.errors import FormatError
from graphkiln.formats.imported import ImportedFunction, ImportedModel
from graphkiln.formats.limits import MB, read_file
from graphkiln.formats.onnx.graph import Graph
from graphkiln.formats.onnx.interpreter import Scope
from graphkiln.formats.onnx.reader import Context, Reader, UnsupportedModelError, opsets_of
from graphkiln.formats.onnx.rewrites import rewritten
from graphkiln.formats.onnx.schemas import ElementTypeError, dtype_of, onnx
from graphkiln.formats.onnx.tensors import Tensors
from graphkiln.formats.onnx.values import traced
from graphkiln.formats.stubs import identifiers
from graphkiln.frontend.control.undecided import is_growing
from graphkiln.frontend.errors import MirroredError, TraceError, located_at
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.specs import TensorSpec
from graphkiln.ir.core import Location
from graphkiln.ir.extras import optional

_DecodeError = optional("google.protobuf.message", "onnx", "Reading an ONNX model").DecodeError
# Before this version of the format, every initializer had to be listed among the inputs.
_FIRST_WITH_DEFAULT_INPUTS = 4
# That of protobuf. Larger weights are external data.
_LARGEST_FILE = 2048 * MB


def load(path: str | os.PathLike[str] | Any) -> Function:
    """The ONNX model in the file `path`, or in an `onnx.ModelProto`.

    The function takes the inputs by position or by name, and gives a dict of the outputs.
    Raises `FormatError` if the model is damaged, and `UnsupportedModelError` with a list of all
    that it has and that cannot be compiled.
    """
    if isinstance(path, onnx.ModelProto):
        return _function(path, None)
    file = Path(path)
    try:
        message = onnx.ModelProto.FromString(read_file(file, _LARGEST_FILE))
    except _DecodeError:
        raise FormatError(path, "this is not an ONNX model, or is truncated or corrupt") from None
    return _function(message, file)


def _function(message: Any, file: Path | None) -> Function:
    name = file.stem if file else str(message.graph.name) or "model"
    shown = str(file) if file else f"<{name}>"
    size = file.stat().st_size if file else _LARGEST_FILE
    reader = Reader(Tensors(file, size), message.functions)
    try:
        if not message.graph.output or not message.opset_import:
            raise ValueError("it has no outputs or no opset, as when a file is truncated")
        if message.ir_version < _FIRST_WITH_DEFAULT_INPUTS:
            constant = {tensor.name for tensor in message.graph.initializer}
            declared = [value for value in message.graph.input if value.name not in constant]
        else:
            declared = list(message.graph.input)
        reader.count_nodes(message.graph.node)
        specs = _input_specs(declared, reader)
        graph = reader.graph(message.graph, Context(opsets_of(message), ChainMap()))
        _check_outputs(message.graph.output, reader)
    except (ValueError, TypeError, KeyError, MemoryError, OSError, RecursionError) as error:
        raise FormatError(shown, f"the model is not valid: {error}") from None
    if reader.unsupported:
        listed = ", ".join(sorted(reader.unsupported))
        raise UnsupportedModelError(shown, f"these are not supported: {listed}")
    listing = [f"{line}\n" for line in [*reader.listing, "the outputs"]]
    if file is None:
        # Listings are found by name, and many models in memory have the same.
        shown = f"<{name} {zlib.crc32(''.join(listing).encode()):08x}>"
    program = _Program(shown, rewritten(graph._replace(inputs=tuple(specs))), listing)
    required = {k: spec for k, spec in specs.items() if k not in graph.constants}
    defaulted = {k: spec for k, spec in specs.items() if k in graph.constants}
    return ImportedFunction(ImportedModel(name, required, program.run, defaulted))


def _check_outputs(values: Any, reader: Reader) -> None:
    for value in values:
        try:
            if code := value.type.tensor_type.elem_type:
                dtype_of(code)
        except ElementTypeError as error:
            reader.unsupported.add(f"the output {value.name!r} ({error})")


def _input_specs(values: list[Any], reader: Reader) -> dict[str, TensorSpec]:
    texts = [dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim]
    # A name such as "?" does not say that two sizes are equal.
    names = identifiers([text for text in texts if any(map(str.isalnum, text))], "n")

    def size(dim: Any) -> int | str | None:
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        return int(dim.dim_value) if is_fixed else names.get(dim.dim_param)

    specs = {}
    for value in values:
        kind, tensor = value.type.WhichOneof("value"), value.type.tensor_type
        if kind is None or value.name in specs or not isinstance(value.name, str):
            raise ValueError(f"the input {value.name!r} has no type, or no name of its own")
        try:
            if kind != "tensor_type":
                raise ElementTypeError(f"an input of {kind.replace('_', ' ')}")
            shape = map(size, tensor.shape.dim) if tensor.HasField("shape") else None
            specs[value.name] = TensorSpec(shape, dtype_of(tensor.elem_type), value.name)
        except ElementTypeError as error:
            reader.unusable[value.name] = str(error)
            reader.unsupported.add(f"the input {value.name!r} ({error})")
    return specs


class _Program(NamedTuple):
    file: str
    graph: Graph
    listing: list[str]

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        # Errors, tracebacks and dumps then show a node as they would show a line of Python.
        linecache.cache[self.file] = (0, None, self.listing, self.file)
        try:
            outputs = Scope(self.file).run(self.graph, inputs)
        except MirroredError as error:
            node = self.listing[error.location.line - 1].strip() if error.location else ""
            raise FormatError(self.file, f"{error.cause}\n    {node}") from error.__cause__
        with located_at(Location(self.file, len(self.listing))):
            if any(x is None or is_growing(x) for x in outputs):
                raise TraceError("an output is an empty Optional, or a sequence that a Loop makes")
            return dict(zip(self.graph.outputs, map(traced, outputs), strict=True))
