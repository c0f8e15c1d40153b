"""Builds small TFLite files, and runs them in TensorFlow Lite Micro, the oracle."""

import importlib.util

import flatbuffers
import numpy as np
import pytest
import tflite

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4

needs_oracle = pytest.mark.skipif(
    importlib.util.find_spec("tflite_micro") is None, reason="needs tflite-micro"
)


class ModelBuilder:
    """Tensors are numbers. Tables are dicts by the schema's field names, open to change."""

    def __init__(self):
        self.tensors, self.operators, self.codes = [], [], []
        self.buffers, self.inputs = [{}], []
        self.outputs, self.signatures, self.inner_graphs = [], [], []

    def tensor(self, shape, dtype, scale=None, zero=0, axis=0, **fields):
        kind = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        table = {
            "Name": f"t{len(self.tensors)}",
            "Shape": np.array(shape, np.int32),
            "Type": getattr(tflite.TensorType, kind.upper()),
        }
        if scale is not None:
            scales = np.array(scale, np.float32).reshape(-1)
            zeros = np.full(len(scales), zero, np.int64)
            parameters = {"Scale": scales, "ZeroPoint": zeros, "QuantizedDimension": axis}
            table["Quantization"] = ("QuantizationParameters", parameters)
        self.tensors.append(table | fields)
        return len(self.tensors) - 1

    def input(self, *args, **options):
        self.inputs.append(self.tensor(*args, **options))
        return self.inputs[-1]

    def constant(self, array, *args, **options):
        array = np.array(array, np.int32) if isinstance(array, list | int) else np.asarray(array)
        self.buffers.append({"Data": np.frombuffer(array.tobytes(), np.uint8)})
        return self.tensor(array.shape, array.dtype, *args, Buffer=len(self.buffers) - 1, **options)

    def operator(self, name, inputs, outputs, options=None, **fields):
        """`options` names the table that has the `fields`, without the word Options."""
        code = getattr(tflite.BuiltinOperator, name)
        self.codes.append({"DeprecatedBuiltinCode": min(code, 127), "BuiltinCode": code})
        table = {
            "OpcodeIndex": len(self.codes) - 1,
            "Inputs": np.array([-1 if x is None else x for x in inputs], np.int32),
            "Outputs": np.array(outputs, np.int32).reshape(-1),
        }
        if options:
            table["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, f"{options}Options")
            table["BuiltinOptions"] = (f"{options}Options", fields)
        self.operators.append(table)
        return outputs

    def inner_graph(self):
        """A builder for a further graph of this model, whose number is its place among them."""
        inner = ModelBuilder()
        inner.buffers, inner.codes = self.buffers, self.codes
        self.inner_graphs.append(inner)
        return inner

    def graph(self):
        """Unless `outputs` is set, they are those of the last operator."""
        return {
            "Tensors": [("Tensor", x) for x in self.tensors],
            "Operators": [("Operator", x) for x in self.operators],
            "Inputs": np.array(self.inputs, np.int32),
            "Outputs": np.array(self.outputs or self.operators[-1]["Outputs"], np.int32),
        }

    def finish(self):
        """The file's bytes."""
        model = {
            "Version": 3,
            "Buffers": [("Buffer", x) for x in self.buffers],
            "OperatorCodes": [("OperatorCode", x) for x in self.codes],
            "Subgraphs": [("SubGraph", x.graph()) for x in (self, *self.inner_graphs)],
            "SignatureDefs": [("SignatureDef", x) for x in self.signatures],
        }
        builder = flatbuffers.Builder()
        builder.Finish(_write(builder, ("Model", model)), b"TFL3")
        return bytes(builder.Output())


def _write(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        builder.Prep(16, value.nbytes)
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_write(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    if isinstance(value, tuple):
        kind, fields = value
        written = {name: _write(builder, field) for name, field in fields.items()}
        getattr(tflite, f"{kind}Start")(builder)
        for name, field in written.items():
            getattr(tflite, f"{kind}Add{name}")(builder, field)
        return getattr(tflite, f"{kind}End")(builder)
    return value


def _graph(contents):
    return tflite.Model.GetRootAs(contents, 0).Subgraphs(0)


def with_every_layer_as_an_output(contents):
    """The same file with a longer list of outputs, which is appended to it."""
    graph = _graph(contents)
    layers = [graph.Operators(k).Outputs(0) for k in range(graph.OperatorsLength())]
    changed = bytearray(contents + b"\0" * (-len(contents) % 4))
    field = graph._tab.Pos + graph._tab.Offset(8)
    changed[field : field + 4] = (len(changed) - field).to_bytes(4, "little")
    return bytes(changed + np.array([len(layers), *layers], "<i4").tobytes())


def oracle(contents, inputs):
    """What TensorFlow Lite Micro gives for each output, from a reset state."""
    from tflite_micro.python.tflite_micro import runtime

    size = len(contents) + 64 * sum(x.nbytes for x in inputs) + 2**20
    interpreter = runtime.Interpreter.from_bytes(contents, arena_size=size)
    for position, array in enumerate(inputs):
        interpreter.set_input(array, position)
    interpreter.invoke()
    return [np.array(interpreter.get_output(k)) for k in range(_graph(contents).OutputsLength())]


def typical_input(contents, rng):
    """Smooth, with a random level and contrast. White noise would saturate a trained network."""
    tensor = _graph(contents).Tensors(_graph(contents).Inputs(0))
    shape, zero = tuple(tensor.ShapeAsNumpy()), tensor.Quantization().ZeroPoint(0)
    field = rng.normal(size=shape)
    for axis in range(1, len(shape) - 1):
        field = np.cumsum(field, axis)
    field = (field - field.mean()) / field.std() + 0.3 * rng.normal(size=shape)
    level = rng.uniform(-40, 40) if zero == -128 else zero
    return np.clip(level + rng.uniform(3, 30) * field, -128, 127).astype(np.int8)
