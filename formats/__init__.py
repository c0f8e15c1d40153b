"""Files that hold models: saved models, checkpoints, ONNX and TFLite."""
