"""What the `onnx` package knows about element types and ops."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from graphkiln.ir.extras import optional
from graphkiln.ir.floats import DTypeTable
from graphkiln.ir.types import DTYPE_NAMES, DType

onnx = optional("onnx", "onnx", "Reading an ONNX model")

ELEMENT_CODES: DTypeTable[int] = DTypeTable(
    {x: onnx.helper.np_dtype_to_tensor_dtype(x) for x in DTYPE_NAMES}, onnx.TensorProto.BFLOAT16
)
_DTYPES = ELEMENT_CODES.inverse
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
    """Inputs with the same `group` have the same dtype, which has one of the `codes`."""

    name: str
    codes: frozenset[int]
    group: str | None


@cache
def input_rules(op: str, opset: int, domain: str) -> tuple[InputRule, ...]:
    """The last rule holds for all further inputs."""
    return tuple(
        InputRule(
            formal.name,
            frozenset(
                code
                for code in (*_DTYPES, onnx.TensorProto.BFLOAT16)
                if f"tensor({_element_name(code)})" in formal.types
            ),
            formal.type_str if formal.is_homogeneous else None,
        )
        for formal in find_schema(op, opset, domain).inputs
    )


@cache
def output_groups(op: str, opset: int, domain: str) -> tuple[str | None, ...]:
    """The `group` of the inputs whose dtype each output has. The last holds for any further."""
    formals = find_schema(op, opset, domain).outputs
    return tuple(formal.type_str if formal.is_homogeneous else None for formal in formals)
