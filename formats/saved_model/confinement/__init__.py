"""Keeps a graph from a file within its buffers, whatever has been done to the file."""
