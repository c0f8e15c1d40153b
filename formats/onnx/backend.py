"""The interface through which the `onnx` package runs its tests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkiln.formats.onnx.model import load
from graphkiln.formats.onnx.reader import UnsupportedModelError
from graphkiln.formats.onnx.schemas import newest_opset, onnx
from graphkiln.frontend.function.decorator import Function
from graphkiln.ir.extras import optional

_base = optional("onnx.backend.base", "onnx", "Running an ONNX model")


class BackendRep(_base.BackendRep):  # type: ignore[misc, name-defined]
    """A model that is ready to run. `function` is what `gk.onnx.load` gives for it."""

    def __init__(self, function: Function, outputs: list[str]) -> None:
        self.function = function
        self._outputs = outputs
        self._result = _base.namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name. `inputs` is a list, a dict or one array."""
        if isinstance(inputs, Mapping):
            results = self.function(**{name: _array(x) for name, x in inputs.items()})
        else:
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            results = self.function(*map(_array, listed))
        outputs: tuple[Any, ...] = self._result(*(results[name] for name in self._outputs))
        return outputs


class Backend(_base.Backend):  # type: ignore[misc, name-defined]
    """Compiles a model at its first run, with all of its inputs as run-time arguments."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            load(model)
        except UnsupportedModelError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise ValueError(f"models run on the device 'CPU', not on {device!r}")
        return BackendRep(load(model), [value.name for value in model.graph.output])

    @classmethod
    def run_model(
        cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node, in the newest opset unless `opset_version` is given."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(_array(x)) for name, x in inputs.items()}
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = kwargs.get("opset_version") or newest_opset(node.domain) or 1
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
        )
        return cls.run_model(model, arrays, device)


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
