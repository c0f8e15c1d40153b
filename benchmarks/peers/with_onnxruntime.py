"""ONNX Runtime with all its optimisations, and told every size that does not change."""

import os
import sys

import numpy as np
import onnx
import onnxruntime
from programs import models, networks


def _session(file, inputs=()):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0
    for declared, array in zip(onnx.load_from_string(file).graph.input, inputs, strict=False):
        for dimension, size in zip(declared.type.tensor_type.shape.dim, array.shape, strict=True):
            if dimension.dim_param:
                options.add_free_dimension_override_by_name(dimension.dim_param, size)
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    names = [declared.name for declared in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _gpt2_inputs(ids, earlier=0):
    positions = np.arange(earlier, earlier + len(ids))
    is_seen = np.arange(earlier + len(ids)) <= positions[:, None]
    return ids, positions, np.where(is_seen, np.float32(0), -np.inf)


def _decoder(prompt, weights):
    run = _session(models.gpt2_file(weights, is_decoding=True))
    empty = np.zeros((networks.HEADS, 0, weights["wte"].shape[1] // networks.HEADS), np.float32)

    def decode():
        parts, caches = [prompt], [empty] * 2 * len(weights["blocks"])
        for _ in range(networks.NEW_TOKENS):
            logits, *caches = run(*_gpt2_inputs(parts[-1], caches[0].shape[1]), *caches)
            parts.append(logits.argmax(axis=1))
        return np.concatenate(parts)

    return decode


def prepare(workload, arguments):
    *inputs, weights = arguments
    if workload.program is networks.gpt2_decoding:
        return [_decoder(*arguments)]
    if workload.program is networks.gpt2_prompt:
        file, inputs = models.gpt2_file(weights, is_decoding=False), _gpt2_inputs(*inputs)
    else:
        file = models.FILES[workload.program.__name__]()
    run = _session(file, inputs)
    return [lambda: run(*inputs)[0]]
