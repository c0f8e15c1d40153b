"""Reverse-mode differentiation of the `graph` dialect.

The backward ops are appended to a graph under construction. Its branches and loops are not run
again: they get more results, in which they keep what the backward ops need.
"""
