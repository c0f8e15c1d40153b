"""Composite ops: their fused lowerings, and finding the standard ones in a graph."""
