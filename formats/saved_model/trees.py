"""Arguments and results in JSON: their nesting, their fixed values and their arrays' types."""

from __future__ import annotations

from collections import OrderedDict, namedtuple
from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_args

import numpy as np

from graphkiln.formats.documents import Document
from graphkiln.formats.errors import FormatError
from graphkiln.frontend import structure
from graphkiln.frontend.capture.inputs import native
from graphkiln.frontend.complex_parts import DTYPES
from graphkiln.frontend.function.specialization import Kind
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.tensor.tensor import Tensor
from graphkiln.ir.floats import DTypeTable
from graphkiln.ir.strings import STRING
from graphkiln.ir.types import DType

_DTYPE_NAMES = DTypeTable({STRING: "string", **DTYPES}, "bfloat16")
_DTYPES = _DTYPE_NAMES.inverse
_KINDS: dict[str, Kind] = {kind: kind for kind in get_args(Kind) if kind != "constant"}
_CONTAINERS: dict[str, type] = {
    "tuple": tuple,
    "list": list,
    "dict": dict,
    "ordered_dict": OrderedDict,
}
# Each of these is stored as a string. By name: its type, and the ways to the string and back.
_CONSTANTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "none": (type(None), str, lambda _: None),
    "omitted": (type(...), lambda _: "", lambda _: ...),
    "bool": (bool, str, "True".__eq__),
    "int": (int, str, int),
    "float": (float, repr, float),
    "complex": (complex, repr, complex),
    "str": (str, str, str),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "dtype": (np.dtype, _DTYPE_NAMES.__getitem__, _DTYPES.__getitem__),
}
# Fixed arrays, such as a parameter's default. By name: its type, and the way from an ndarray.
_ARRAYS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "fixed_array": (np.ndarray, lambda array: array),
    "fixed_scalar": (np.generic, lambda array: array[()]),
    "fixed_tensor": (Tensor, Tensor),
}


class Slot:
    """The place of an array or a run-time number, and the kind of Python object that it is."""

    __slots__ = ("kind", "spec")

    def __init__(self, spec: TensorSpec, kind: Kind) -> None:
        self.spec = spec
        self.kind = kind

    def __repr__(self) -> str:
        return spec_text(self.spec)


class UnstorableError(TypeError):
    """A saved model has no spelling for a value."""


def dtype_name(dtype: DType) -> str:
    return _DTYPE_NAMES[dtype]


def spec_text(spec: TensorSpec) -> str:
    if spec.weak:
        return type(spec.dtype.type().item()).__name__
    sizes = ("?" if size is None else str(size) for size in spec.shape)
    return f"{dtype_name(spec.dtype)}[{', '.join(sizes)}]"


def encode(tree: Any) -> dict[str, Any]:
    if isinstance(tree, Slot):
        spec = tree.spec
        fields = {"dtype": dtype_name(spec.dtype), "shape": [*spec.shape], "name": spec.name}
        return {"is": tree.kind, **fields}
    if (parts := structure.children(tree)) is None:
        return _encode_constant(tree)
    kind = next((name for name, cls in _CONTAINERS.items() if type(tree) is cls), "record")
    entry: dict[str, Any] = {"is": kind, "items": list(map(encode, parts.values()))}
    if kind not in ("tuple", "list"):
        entry["keys"] = list(map(encode, parts))
    if kind == "record":
        entry["name"] = type(tree).__name__
        if any(key.startswith("_") or not key.isidentifier() for key in parts):
            raise UnstorableError(f"a {entry['name']} with a private field")
    return entry


def _encode_constant(value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray | np.generic | Tensor) and native(value.dtype) in DTYPES:
        array = np.asarray(value)
        kind = next(name for name, (cls, _) in _ARRAYS.items() if isinstance(value, cls))
        text = array.astype(array.dtype.newbyteorder("<")).tobytes().hex()
        return {"is": kind, "dtype": array.dtype.name, "shape": [*array.shape], "value": text}
    for name, (cls, to_text, _) in _CONSTANTS.items():
        if type(value) is cls or (
            cls is np.dtype and isinstance(value, cls) and value in _DTYPE_NAMES
        ):
            return {"is": name, "value": to_text(value)}
    raise UnstorableError(f"a {type(value).__name__}")


def decode(entry: Document) -> Any:
    """Named tuples and dataclasses come back as named tuples with the same name and fields."""
    leaves = (*_KINDS, *_CONSTANTS, *_ARRAYS)
    kind = entry["is"].one_of({name: name for name in (*leaves, *_CONTAINERS, "record")})
    if kind in leaves:
        items, keys = [], []
    else:
        items = list(map(decode, entry["items"]))
        keys = list(map(decode, entry["keys"])) if "keys" in entry else [*range(len(items))]
    try:
        if kind in _KINDS:
            return _slot(entry, _KINDS[kind])
        if kind in _CONSTANTS:
            return _CONSTANTS[kind][2](entry["value"].text)
        if kind in _ARRAYS:
            dtype = entry["dtype"].one_of(_DTYPES)
            flat = np.frombuffer(bytes.fromhex(entry["value"].text), dtype.newbyteorder("<"))
            return _ARRAYS[kind][1](flat.astype(dtype).reshape(entry["shape"].sizes()))
        cls = _CONTAINERS.get(kind) or _record_type(entry["name"].text, tuple(keys))
        return structure.assemble(cls, dict(zip(keys, items, strict=True)))
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        entry.fail(f"is not a valid {kind} ({error})")


def _slot(entry: Document, kind: Kind) -> Slot:
    name = None if entry["name"].value is None else entry["name"].text
    shape, dtype = [size.value for size in entry["shape"]], entry["dtype"].one_of(_DTYPES)
    entry.require(kind != "scalar" or not shape, "is a scalar with a shape")
    return Slot(TensorSpec(shape, dtype, name, weak=kind == "number"), kind)


@lru_cache(maxsize=256)
def _record_type(name: str, fields: tuple[str, ...]) -> type:
    return namedtuple(name, fields)


def slots_in(tree: Any) -> list[Slot]:
    return [leaf for leaf in structure.flatten(tree)[0] if isinstance(leaf, Slot)]


def leaf_names(tree: Any, name: str = "") -> list[str]:
    """For each slot of a result, a name such as `output_0`, `loss` or `state.1`."""
    if (parts := structure.children(tree)) is None:
        return [name or "output_0"] * isinstance(tree, Slot)
    is_sequence = type(tree) in (tuple, list)
    names = (f"{name}.{k}" if name else f"output_{k}" if is_sequence else str(k) for k in parts)
    return [
        x
        for inner, part in zip(names, parts.values(), strict=True)
        for x in leaf_names(part, inner)
    ]
