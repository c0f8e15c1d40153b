"""String tensors, and `gk.print`."""
