"""Runs the independent passes of a program's own loops at once: in vector lanes, and on threads."""
