"""NumPy's larger routines, written over the basic operations and over loops of the graph."""

# Importing a module enters its functions in the registry.
from graphkiln.frontend.numpy_ops.routines import (  # noqa: F401
    calculus,
    covariance,
    editing,
    fft,
    histograms,
    index_tricks,
    linalg,
    mapping,
    polynomials,
    quantiles,
    searching,
    sets,
    signal,
    sorting,
)
