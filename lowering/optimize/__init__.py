"""Passes from the `graph` dialect to itself. None changes a result by as much as a bit."""
