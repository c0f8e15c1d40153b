"""`Tensor` and TensorFlow's spellings of the ops, as a thin layer over NumPy calls."""
