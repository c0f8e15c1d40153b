"""The IR as MLIR text."""
