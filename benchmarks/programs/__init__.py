"""The programs that are timed, each stated once in NumPy."""
