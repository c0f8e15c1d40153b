"""The bodies of TensorFlow Serving's REST protocol."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.ir.core import Array
from graphkiln.ir.strings import dtype_name
from graphkiln.serving import json_text
from graphkiln.serving.endpoint import Endpoint
from graphkiln.serving.errors import RequestError
from graphkiln.serving.loading import DEFAULT_SIGNATURE
from graphkiln.serving.tensors import is_base64, shape_text, writable

_FORMS = '{"instances": [...]}, with one item for each row, or {"inputs": ...}, with whole tensors'
_DTYPE_NAMES = {"float16": "half", "float32": "float", "float64": "double"}


def read_request(
    body: bytes, endpoints: Mapping[str, Endpoint]
) -> tuple[Endpoint, list[Array], bool]:
    """The signature that a predict request names, its arguments, and whether they came in rows."""
    request = json_text.parse(body)
    if type(request) is not dict:
        raise RequestError(f"the body is not a JSON object. Send {_FORMS}.")
    name = request.get("signature_name", "")
    if type(name) is not str:
        raise RequestError("'signature_name' must be a string")
    if (endpoint := endpoints.get(name or DEFAULT_SIGNATURE)) is None:
        raise RequestError(
            f'Serving signature name: "{name or DEFAULT_SIGNATURE:.200}" not found in signature '
            f"def. Send one of these as signature_name: {', '.join(endpoints)}."
        )
    in_rows = "instances" in request
    if in_rows == ("inputs" in request):
        problem = "Both 'inputs' and" if in_rows else "Missing 'inputs' or"
        raise RequestError(f"{problem} 'instances' key. Send either {_FORMS}.")
    if in_rows:
        values = _from_rows(request["instances"], endpoint)
    else:
        values = _from_columns(request["inputs"], endpoint)
    arrays = [reader.read(x) for reader, x in zip(endpoint.readers, values, strict=True)]
    for size, (first, first_axis), (other, axis) in endpoint.equal_sizes:
        if (expected := arrays[first].shape[first_axis]) != arrays[other].shape[axis]:
            raise endpoint.readers[other].error(
                f"has {shape_text(arrays[other].shape)}, but {size} is {expected} in "
                f"{endpoint.readers[first].name!r}"
            )
    return endpoint, arrays, in_rows


def _is_named(value: Any, endpoint: Endpoint) -> bool:
    return type(value) is dict and (not is_base64(value) or "b64" in endpoint.names)


def _from_columns(inputs: Any, endpoint: Endpoint) -> list[Any]:
    if not _is_named(inputs, endpoint) and len(endpoint.names) == 1:
        return [inputs]
    _check_names(inputs, endpoint, "'inputs'")
    return [inputs[reader.name] for reader in endpoint.readers]


def _from_rows(instances: Any, endpoint: Endpoint) -> list[Any]:
    if type(instances) is not list or not instances:
        raise RequestError(f"'instances' must be a list of one or more rows. {_inputs(endpoint)}")
    if not _is_named(instances[0], endpoint) and len(endpoint.names) == 1:
        return [instances]
    for instance in instances:
        _check_names(instance, endpoint, "an item of 'instances'")
    return [[instance[reader.name] for instance in instances] for reader in endpoint.readers]


def _check_names(given: Any, endpoint: Endpoint, what: str) -> None:
    if type(given) is not dict:
        problem = f"{what} must be an object with a key for each input"
    elif given.keys() == endpoint.names:
        return
    elif missing := endpoint.names - given.keys():
        problem = f"Missing named input: {', '.join(sorted(missing))} in {what}"
    else:
        problem = (
            f"{what} has {reprlib.repr(min(given.keys() - endpoint.names))}, which is no input"
        )
    raise RequestError(f"{problem}. {_inputs(endpoint)}")


def _inputs(endpoint: Endpoint) -> str:
    listed = "; ".join(f"{reader.name!r} as {reader}" for reader in endpoint.readers)
    return f"Send {listed}." if listed else 'The signature has no inputs: send {"inputs": {}}.'


def write_reply(outputs: Mapping[str, Array], in_rows: bool) -> bytes:
    """An only output goes without its name."""
    values = {name: writable(name, array) for name, array in outputs.items()}
    if in_rows:
        lengths = {array.shape[:1] for array in outputs.values()}
        if len(lengths) != 1 or () in lengths:
            shapes = ", ".join(f"{name!r} has {shape_text(x.shape)}" for name, x in outputs.items())
            raise RequestError(
                f"the outputs have no common first size, so they make no rows: {shapes}. "
                "Send 'inputs' in the place of 'instances'."
            )
    content: Any = values
    if len(values) == 1:
        (content,) = values.values()
    elif in_rows:
        content = [
            dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)
        ]
    return json_text.write({"predictions" if in_rows else "outputs": content})


def metadata(model: str, version: int, endpoints: Mapping[str, Endpoint]) -> dict[str, Any]:
    """As in all of protobuf's JSON, 64-bit integers are strings."""
    signatures = {
        name: {
            "inputs": {
                x.name: _tensor_info(f"{name}_{x.name}:0", x.spec) for x in endpoint.readers
            },
            "outputs": {
                output: _tensor_info(f"{name}:{position}", spec)
                for position, (output, spec) in enumerate(endpoint.outputs.items())
            },
            "method_name": "tensorflow/serving/predict",
        }
        for name, endpoint in endpoints.items()
    }
    return {
        "model_spec": {"name": model, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def _tensor_info(name: str, spec: TensorSpec) -> dict[str, Any]:
    dtype = dtype_name(spec.dtype)
    sizes = [{"size": str(n if type(n) is int else -1), "name": ""} for n in spec.shape]
    return {
        "dtype": f"DT_{_DTYPE_NAMES.get(dtype, dtype).upper()}",
        "tensor_shape": {"dim": sizes, "unknown_rank": spec.shape is UNKNOWN_RANK},
        "name": name,
    }
