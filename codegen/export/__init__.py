"""Object files and shared libraries with C headers, which need neither Python nor this package."""
