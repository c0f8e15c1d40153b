"""ONNX models as functions.

`reader` checks a model and turns it into the plain records of `graph`. When the function is traced,
`interpreter` walks them and runs each node as NumPy code from `ops`.
"""

from graphkiln.formats.errors import FormatError
from graphkiln.formats.onnx.backend import Backend
from graphkiln.formats.onnx.model import load
from graphkiln.formats.onnx.reader import UnsupportedModelError

__all__ = ["Backend", "FormatError", "UnsupportedModelError", "load"]
