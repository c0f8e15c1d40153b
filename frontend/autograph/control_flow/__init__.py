"""Turns Python's control flow into calls that choose between Python and graph when they run."""

from graphkiln.frontend.autograph.control_flow.statements import convert_control_flow

__all__ = ["convert_control_flow"]
