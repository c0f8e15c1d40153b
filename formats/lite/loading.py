"""`gk.lite.load`."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from graphkiln.formats.imported import ImportedFunction, ImportedModel
from graphkiln.formats.lite.interpreter import run_model
from graphkiln.formats.lite.reader import read_model
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import TracedArray
from graphkiln.ir.types import TensorType


def load(path: str | os.PathLike[str]) -> Function:
    """The model in a `.tflite` file, as a function from its inputs to a dict of its outputs.

    The inputs have the file's sizes, for which `get_concrete_function` can be given others.
    """
    model = read_model(Path(path).read_bytes(), os.fspath(path))
    main = model.graphs[model.main]
    types = {
        name: (main.tensors[number].shape, dtype)
        for name, number in zip(model.inputs, main.inputs, strict=True)
        if (dtype := main.tensors[number].dtype) is not None
    }
    # Whatever is wrong with the file is found now, and not at the first call.
    with Trace() as trace:
        values = {name: trace.argument(TensorType(*x)) for name, x in types.items()}
        run_model(model, {name: TracedArray.of(value) for name, value in values.items()})
    specs = {name: TensorSpec(*x, name) for name, x in types.items()}
    run = partial(run_model, model)
    return ImportedFunction(ImportedModel(Path(path).stem, specs, run, resizable=True))
