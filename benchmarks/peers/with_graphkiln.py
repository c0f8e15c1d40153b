"""graphkiln compiles the NumPy programs as they are. Only convolutions need its own functions."""

from functools import cache, partial

import numpy as np
from programs import models, networks

import graphkiln as gk


def convolve(images, layer, stride):
    margin = (len(layer["filters"]) // 2,) * 2
    return gk.nn.conv2d(images, layer["filters"], stride, (margin, margin)) + layer["bias"]


def convolution(images, layer):
    return gk.nn.relu(convolve(images, layer, 1))


def strided_convolution(images, layer):
    return gk.nn.relu(convolve(images, layer, 2))


def depthwise_convolution(images, layer):
    return gk.nn.relu(gk.nn.conv2d(images, layer["filters"], 1, "SAME") + layer["bias"])


def _gpt2(name):
    import gpt2

    if name == "gpt2_prompt":
        return gpt2.gpt2
    return lambda ids, weights: gpt2.generate(ids, weights, np.int64(networks.NEW_TOKENS))


def _imported(file, inputs, unknown_sizes):
    import onnx

    model = gk.onnx.load(onnx.load_from_string(file))
    traced = cache(lambda: model if unknown_sizes else model.get_concrete_function(*inputs))
    return lambda: next(iter(traced()(*inputs).values()))


def _signature(argument, names=None):
    if isinstance(argument, dict):
        return {key: _signature(x) for key, x in argument.items()}
    if isinstance(argument, list):
        return [*map(_signature, argument)]
    return gk.TensorSpec(names or argument.shape, argument.dtype)


def prepare(workload, arguments, unknown_sizes=False):
    name = workload.program.__name__
    if name in models.FILES:
        return [_imported(models.FILES[name](), arguments[:-1], unknown_sizes)]
    program = _gpt2(name) if name.startswith("gpt2") else globals().get(name, workload.program)
    signature = [*map(_signature, arguments, workload.shapes)] if unknown_sizes else None
    return [partial(gk.function(program, signature), *arguments)]
