"""`np.fft`."""

from graphkiln.frontend.numpy_ops.routines.fft import functions  # noqa: F401
