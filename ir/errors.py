"""The error of malformed IR."""


class IRError(Exception):
    """IR that is ill-typed, ill-formed or cannot be parsed."""
