"""How each peer is given a program. A peer is imported only in the process that times it.

Each function here returns a call without arguments, which has not been compiled yet.
"""

import os
import sys
from functools import partial
from importlib import import_module
from types import FunctionType

import numpy as np
import programs


def with_numpy(program, arguments):
    return partial(program, *arguments)


def with_graphkiln(program, arguments):
    os.environ["GRAPHKILN_CACHE"] = "0"
    import graphkiln as gk

    return partial(gk.function(program), *arguments)


def with_jax(program, arguments):
    import jax
    import jax_programs

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    sys.modules[program.__module__].np = jax.numpy
    compiled = jax.jit(getattr(jax_programs, program.__name__, program))
    on_device = jax.block_until_ready(jax.device_put(arguments))
    return lambda: compiled(*on_device).block_until_ready()


def with_numba(program, arguments):
    import numba

    # Numba can only call helpers that are decorated too.
    for name, value in vars(programs).copy().items():
        if isinstance(value, FunctionType):
            setattr(programs, name, numba.njit(value))
    return partial(numba.njit(getattr(program, "py_func", program)), *arguments)


def with_numba_loops(program, arguments):
    return with_numba(getattr(programs, f"{program.__name__}_by_elements", program), arguments)


PEERS = {
    "graphkiln": with_graphkiln,
    "numpy": with_numpy,
    "jax": with_jax,
    "numba": with_numba,
    "numba, rewritten as loops": with_numba_loops,
}


def _trainer(module, **options):
    """What is checked of a step is how it changes each of the weights."""

    def wrap(task, arguments):
        # TensorFlow's notices, and the helper processes of torch.compile, would spoil the report.
        os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TORCHINDUCTOR_COMPILE_THREADS="1")
        first = arguments[-1]
        step = import_module(module).prepare(task, *arguments, **options)
        call = partial(step.run)
        call.outcome = lambda: [
            np.asarray(x) - y for x, y in zip(step.weights(), first, strict=True)
        ]
        return call

    return wrap


TRAINERS = {
    "graphkiln": _trainer("graphkiln_steps"),
    "numpy": _trainer("steps"),
    "jax": _trainer("jax_steps"),
    "tf.function": _trainer("tensorflow_steps"),
    "tf.function with XLA": _trainer("tensorflow_steps", xla=True),
    "torch": _trainer("torch_steps"),
    "torch.compile": _trainer("torch_steps", compiled=True),
}


def model_in_graphkiln(path, inputs):
    """Both peers are told the inputs' sizes."""
    import graphkiln as gk

    model = gk.onnx.load(path).get_concrete_function(**inputs)
    return lambda: next(iter(model(**inputs).values()))


def model_in_onnxruntime(path, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0
    for declared in onnxruntime.InferenceSession(path).get_inputs():
        for name, size in zip(declared.shape, inputs[declared.name].shape, strict=True):
            if isinstance(name, str):
                options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]


MODEL_RUNNERS = {"graphkiln": model_in_graphkiln, "onnxruntime": model_in_onnxruntime}
