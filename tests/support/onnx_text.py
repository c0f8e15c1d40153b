"""Small ONNX models from their text form."""

import ctypes

import numpy as np
import pytest

import graphkiln as gk

onnx = pytest.importorskip("onnx")


def parse(text, opset=18, **initializers):
    """`text` is a graph, which the model's functions may follow, in the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def load(text, opset=18, **initializers):
    return gk.onnx.load(parse(text, opset, **initializers))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def op_types(concrete):
    """The ops of the optimised graph, in order."""
    return [piece.partition('"')[0] for piece in concrete.dump("optimized").split('"graph.')[1:]]


def call_library(folder, name, *arrays):
    """Call an exported function of static sizes on its inputs and outputs, and give the last."""
    library = ctypes.CDLL(str(folder / f"lib{name}.so"))
    room = np.empty(getattr(library, f"{name}_workspace_bytes")() + 64, np.uint8)
    pointers = (ctypes.c_void_p(x.ctypes.data) for x in (*arrays, room[-room.ctypes.data % 64 :]))
    assert getattr(library, name)(*pointers) == 0
    return arrays[-1]
