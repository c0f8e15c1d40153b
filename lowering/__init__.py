"""Passes that take a graph down to loops."""
