"""TensorFlow Lite models, and int8 quantisation by the same arithmetic."""
