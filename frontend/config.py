"""`gk.config`: settings for the whole process."""

from graphkiln.frontend.function.eager import functions_run_eagerly, run_functions_eagerly

__all__ = ["functions_run_eagerly", "run_functions_eagerly"]
