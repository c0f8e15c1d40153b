"""TensorFlow Lite models, and int8 quantisation."""

from graphkiln.formats.lite.loading import load as load
from graphkiln.formats.lite.quantization.quantize import quantize as quantize
