"""What lets one piece of code compute on arrays and on traced values alike."""

from typing import Any

import numpy as np

xp: Any = np


def is_traced(value: object) -> bool:
    return False


def is_array(value: object) -> bool:
    """Whether `value` is an ndarray or a NumPy scalar, traced or not."""
    return isinstance(value, np.ndarray | np.generic)


def python_type(value: object) -> type | None:
    """The type of a Python number, traced or not. None for anything else."""
    return type(value) if type(value) in (bool, int, float, complex) else None
