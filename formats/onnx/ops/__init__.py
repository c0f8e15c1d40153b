"""Each ONNX op as NumPy code on traced values."""

# Importing a module enters its functions in the registry.
from graphkiln.formats.onnx.ops import (  # noqa: F401
    activations,
    attention,
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
    signals,
)
from graphkiln.formats.onnx.ops.registry import find, has_any

__all__ = ["find", "has_any"]
