"""`np.linalg`."""

from graphkiln.frontend.numpy_ops.routines.linalg import functions, householder, norms, spectra  # noqa: F401
