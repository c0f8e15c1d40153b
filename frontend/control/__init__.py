"""Branches and loops on traced values, and the Python state that passes through them."""
