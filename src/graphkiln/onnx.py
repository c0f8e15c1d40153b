"""`gk.onnx`: ONNX models as functions."""

from graphkiln.formats.onnx import *
