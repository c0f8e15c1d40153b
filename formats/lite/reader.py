"""Reads the flatbuffer of a `.tflite` file, and believes none of its offsets, sizes or numbers."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from graphkiln.formats.errors import FormatError
from graphkiln.formats.limits import MB, read_file
from graphkiln.formats.lite.model import Graph, Model, Operator, Quantization, Tensor
from graphkiln.ir.core import Array
from graphkiln.ir.extras import optional
from graphkiln.ir.sizes import SYMBOL_LIMIT
from graphkiln.ir.types import DTYPE_NAMES

_PURPOSE = "Reading a TFLite model"
_SCHEMA_VERSION = 3
_BUILTIN_CODE_SLOT = 10
_MOST_AXES = 32
_LARGEST_FILE = 16384 * MB
# Many offsets may lead to one table, so a small file can describe a vast model.
_MOST_GROWTH, _TABLE_BYTES = 4, 32
_DTYPES = {dtype.name: dtype for dtype in DTYPE_NAMES} | {"int4": np.dtype(np.int8)}


def read_model(path: str, key: str | None = None) -> Model:
    """Its main graph is that of the signature `key` if there is one, and else of the first."""
    schema, contents = optional("tflite", "lite", _PURPOSE), read_file(path, _LARGEST_FILE)
    if contents[4:8] != b"TFL3":
        raise FormatError(path, "this is not a TFLite model: it lacks the mark TFL3")
    try:
        return _Reader(schema, _Strict(contents), path).model(key)
    except FormatError:
        raise
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        # These are how `flatbuffers` finds that an offset or a length leads nowhere.
        problem = "the file is truncated or corrupt: it refers to bytes that it does not have"
        raise FormatError(path, problem) from None


class _Strict(bytes):
    """`flatbuffers` takes a string as a slice, which would be cut short without a word."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and key.stop >= len(self):
            raise IndexError
        return super().__getitem__(key)


def _items(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def _numbers(table: Any, field: str) -> Array:
    numbers = getattr(table, f"{field}AsNumpy")()
    return numbers if isinstance(numbers, np.ndarray) else np.zeros(0, np.uint8)


def _text(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if type(number) is int}


class _Reader:
    def __init__(self, schema: Any, contents: bytes, path: str) -> None:
        self.schema = schema
        self.contents = contents
        self.path = path
        self.root = schema.Model.GetRootAs(contents, 0)
        self.room = _MOST_GROWTH * len(contents)

    def spend(self, length: int) -> None:
        self.room -= length
        self.require(
            self.room >= 0,
            f"it repeats its parts beyond the limit of {_MOST_GROWTH} times its size",
        )

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise FormatError(self.path, problem)

    def model(self, key: str | None) -> Model:
        root = self.root
        version = root.Version()
        self.require(version == _SCHEMA_VERSION, f"its schema has the unknown version {version}")
        self.require(root.SubgraphsLength(), "it holds no graph")
        # Nothing uses these, but a file may be cut off in the middle of one.
        root.Description()
        for entry in _items(root, "Metadata"):
            entry.Name()
        self.buffers = [self.buffer(buffer) for buffer in _items(root, "Buffers")]
        self.codes = [self.operator_name(code) for code in _items(root, "OperatorCodes")]
        named = (x for x in _items(root, "SignatureDefs") if _text(x.SignatureKey()) == key)
        signature = next(chain(named if key else (), _items(root, "SignatureDefs")), None)
        number = signature.SubgraphIndex() if signature else 0
        self.require(number < root.SubgraphsLength(), "its signature has no graph")
        graphs = tuple(map(self.graph, _items(root, "Subgraphs")))
        main = graphs[number]
        self.require(main.outputs, "it has no outputs")
        inputs = _end_names(main, main.inputs, signature, "Inputs")
        outputs = _end_names(main, main.outputs, signature, "Outputs")
        return Model(self.path, graphs, number, inputs, outputs)

    def graph(self, table: Any) -> Graph:
        count = 1 + table.TensorsLength() + table.OperatorsLength()
        self.spend(_TABLE_BYTES * count + len(table.Name() or b""))
        self.tensors = tuple(map(self.tensor, _items(table, "Tensors")))
        operators = tuple(map(self.operator, _items(table, "Operators")))
        inputs, outputs = (tuple(self.tensor_numbers(table, x)) for x in ("Inputs", "Outputs"))
        return Graph(self.tensors, operators, inputs, outputs)

    def buffer(self, buffer: Any) -> Array:
        # A model of more than 2 GB keeps its data behind the flatbuffer.
        if buffer.Offset() > 1:
            return np.frombuffer(self.contents, np.uint8, buffer.Size(), buffer.Offset())
        return _numbers(buffer, "Data")

    def operator_name(self, code: Any) -> str:
        # Either of two fields may be the only one set, and `BuiltinCode()` can overlook its own.
        types = optional("flatbuffers.number_types", "lite", _PURPOSE)
        newer = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, types.Int32Flags)
        number = max(newer, code.DeprecatedBuiltinCode())
        name = _names(self.schema.BuiltinOperator).get(number, f"operator number {number}")
        return f"CUSTOM {_text(code.CustomCode())!r}" if name == "CUSTOM" else name

    def tensor(self, table: Any) -> Tensor:
        name, shape = _text(table.Name()), tuple(_numbers(table, "Shape").tolist())
        self.spend(len(name) + table.ShapeSignatureLength())
        excess = f"the tensor {name!r} is over the limit of {_MOST_AXES} axes"
        self.require(len(shape) <= _MOST_AXES, excess)
        is_possible = min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < SYMBOL_LIMIT
        self.require(is_possible, f"the tensor {name!r} has the impossible shape {shape}")
        code = table.Type()
        type_name = _names(self.schema.TensorType).get(code, f"type number {code}").lower()
        if table.Sparsity() is not None:
            type_name = f"sparse {type_name}"
        if (parameters := table.Quantization()) is not None and parameters.DetailsType():
            # The schema says that its scales and zero points then mean nothing.
            type_name = f"custom-quantised {type_name}"
        open_axes = frozenset(np.flatnonzero(_numbers(table, "ShapeSignature") < 0).tolist())
        dtype, is_variable = _DTYPES.get(type_name), bool(table.IsVariable())
        tensor = Tensor(name, shape, open_axes, dtype, type_name, None, None, is_variable)
        if dtype is None:
            return tensor
        return tensor._replace(
            data=self.data(tensor, table.Buffer()),
            quantization=self.quantization(tensor, parameters),
        )

    def data(self, tensor: Tensor, number: int) -> Array | None:
        name, count = tensor.name, math.prod(tensor.shape)
        self.require(number < max(len(self.buffers), 1), f"the tensor {name!r} has no buffer")
        raw = self.buffers[number] if self.buffers else np.zeros(0, np.uint8)
        assert tensor.dtype is not None
        if count and not raw.size:
            return None
        needed = -(-count // 2) if tensor.type_name == "int4" else count * tensor.dtype.itemsize
        self.require(
            raw.size == needed,
            f"the tensor {name!r} is {tensor.type_name}{list(tensor.shape)}, which takes {needed} "
            f"bytes, but its data has {raw.size}",
        )
        if tensor.type_name in ("int4", "bool"):
            # These are copied, and the graphs of several signatures share their weights.
            self.spend(raw.size // 16)
        if tensor.type_name == "int4":
            raw = np.stack([raw << 4, raw], -1).view(np.int8).reshape(-1)[:count] >> 4
        return (raw != 0 if tensor.dtype == bool else raw.view(tensor.dtype)).reshape(tensor.shape)

    def quantization(self, tensor: Tensor, table: Any) -> Quantization | None:
        assert tensor.dtype is not None
        if table is None or tensor.dtype.kind not in "iu" or not table.ScaleLength():
            return None
        scales, zero_points = _numbers(table, "Scale"), _numbers(table, "ZeroPoint")
        self.spend(len(scales))
        axis, shape, about = table.QuantizedDimension(), tensor.shape, f"the tensor {tensor.name!r}"
        if len(scales) > 1 and shape[axis : axis + 1] != (len(scales),):
            # Old converters gave a bias the axis of its filter.
            fitting = [k for k, size in enumerate(shape) if size == len(scales)]
            self.require(fitting, f"{about} has {len(scales)} scales, and the shape {shape}")
            axis = fitting[0]
        counts = f"{about} has {len(scales)} scales, but {len(zero_points)} zero points"
        self.require(len(zero_points) in (0, 1, len(scales)), counts)
        zero_points = np.broadcast_to(zero_points if len(zero_points) else 0, scales.shape)
        self.require(np.all(np.isfinite(scales) & (scales >= 0)), f"{about} has an invalid scale")
        limits = np.iinfo(tensor.dtype)
        fits = limits.min <= zero_points.min() and zero_points.max() <= limits.max
        self.require(fits, f"{about} has a zero point that {tensor.type_name} cannot hold")
        return Quantization(scales, zero_points.astype(np.int32), axis % max(len(shape), 1))

    def tensor_numbers(self, table: Any, field: str, least: int = 0) -> list[int]:
        numbers: list[int] = _numbers(table, field).tolist()
        self.spend(len(numbers))
        for number in numbers:
            is_there = least <= number < len(self.tensors)
            self.require(is_there, f"it uses tensor number {number}, of {len(self.tensors)}")
        return numbers

    def operator(self, table: Any) -> Operator:
        self.require(table.OpcodeIndex() < len(self.codes), "an operator has no code")
        return Operator(
            self.codes[table.OpcodeIndex()],
            tuple(None if k < 0 else k for k in self.tensor_numbers(table, "Inputs", least=-1)),
            tuple(self.tensor_numbers(table, "Outputs")),
            self.options(table),
        )

    def options(self, operator: Any) -> dict[str, Any]:
        """The numbers and lists of numbers in the operator's options, by the schema's names."""
        kind = _names(self.schema.BuiltinOptions).get(operator.BuiltinOptionsType(), "")
        table = operator.BuiltinOptions()
        if table is None or not hasattr(self.schema, kind):
            return {}
        options = getattr(self.schema, kind)()
        options.Init(table.Bytes, table.Pos)
        fields = vars(type(options))
        self.spend(sum(read(options) for name, read in fields.items() if name.endswith("Length")))
        return {
            name: _numbers(options, name).tolist() if f"{name}AsNumpy" in fields else read(options)
            for name, read in fields.items()
            if f"{name}AsNumpy" in fields or _takes_only_self(read)
        }


def _end_names(graph: Graph, numbers: Sequence[int], signature: Any, side: str) -> tuple[str, ...]:
    """Distinct names for the graph's inputs or outputs: the signature's, where it has any."""
    given: dict[int, list[str]] = {}
    for entry in _items(signature, side) if signature else ():
        given.setdefault(entry.TensorIndex(), []).append(_text(entry.Name()))
    names: dict[str, None] = {}
    for position, number in enumerate(numbers):
        name = given[number].pop(0) if given.get(number) else graph.tensors[number].name
        name = name or f"{side[:-1].lower()}_{position}"
        name += f"_{position}" * (name + "___" in names)
        while name in names:
            name += "_"
        names[name] = None
    return tuple(names)


def _takes_only_self(member: object) -> bool:
    code = getattr(member, "__code__", None)
    return code is not None and code.co_argcount == 1
