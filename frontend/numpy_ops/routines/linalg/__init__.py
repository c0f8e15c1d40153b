"""`np.linalg`."""

from graphkiln.frontend.numpy_ops.routines.linalg import functions, norms  # noqa: F401
