"""Composite ops in a trace, and the lowerings that users write for them."""
