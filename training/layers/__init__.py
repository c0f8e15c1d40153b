"""Layers with Keras's names, arguments and layouts of weights."""
