"""What the `onnx` package knows about element types and ops."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from graphkiln.ir.extras import optional
from graphkiln.ir.types import DTYPE_NAMES, DType

onnx = optional("onnx", "onnx", "Reading an ONNX model")

ELEMENT_CODES: dict[DType, int] = {x: onnx.helper.np_dtype_to_tensor_dtype(x) for x in DTYPE_NAMES}
_DTYPES = {code: dtype for dtype, code in ELEMENT_CODES.items()}
# Exporters write these though ONNX has no such ops. Each has the form of the op beside it.
_UNOFFICIAL = {"Erfc": "Erf"}


class ElementTypeError(ValueError):
    """ONNX has an element type that compiled code has not. The message is its name."""


def dtype_of(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if not code or code not in onnx.TensorProto.DataType.values():
        raise ValueError(f"there is no element type {code}")
    raise ElementTypeError(f"the element type {_element_name(code)}")


def _element_name(code: int) -> str:
    return str(onnx.TensorProto.DataType.Name(code)).lower()


@cache
def find_schema(op: str, opset: int, domain: str) -> Any:
    """The definition of `op` that is in force in an opset, or None."""
    try:
        return onnx.defs.get_schema(_UNOFFICIAL.get(op, op), opset, domain)
    except onnx.defs.SchemaError:
        return None


def newest_opset(domain: str) -> int | None:
    versions = onnx.defs.C.schema_version_map().get(domain)
    return None if versions is None else int(versions[1])


class InputRule(NamedTuple):
    """Inputs with the same `group` have the same dtype."""

    name: str
    dtypes: frozenset[DType]
    group: str | None


@cache
def input_rules(op: str, opset: int, domain: str) -> tuple[InputRule, ...]:
    """The last rule holds for all further inputs."""
    return tuple(
        InputRule(
            formal.name,
            frozenset(
                np.dtype(dtype)
                for code, dtype in _DTYPES.items()
                if f"tensor({_element_name(code)})" in formal.types
            ),
            formal.type_str if formal.is_homogeneous else None,
        )
        for formal in find_schema(op, opset, domain).inputs
    )
