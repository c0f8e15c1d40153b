"""Differential fuzzing: random NumPy programs, run in every way there is. See docs/testing.md."""
