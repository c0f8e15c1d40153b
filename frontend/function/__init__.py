"""`gk.function`: traces a Python function once for each signature, and calls the compiled code."""
