"""Drawings of the IR stages."""
