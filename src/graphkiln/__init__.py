"""A compiler for array code in Python."""
