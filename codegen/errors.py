"""The error of code generation."""


class CodegenError(Exception):
    """A valid module that cannot become machine code for the chosen target and mode."""
