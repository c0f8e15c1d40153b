"""Traced values: the stand-ins for arrays, NumPy scalars and Python numbers.

`isinstance` takes each for what it stands for, so code here tests for `Traced` first.
"""

from graphkiln.frontend.complex_parts import DTYPES
from graphkiln.frontend.values.array import NumPyValue, TracedArray, TracedScalar
from graphkiln.frontend.values.base import Traced, Undecided
from graphkiln.frontend.values.convert import (
    as_array,
    as_index,
    as_size,
    as_traced,
    constant_array,
    contains_traced,
    truth,
)
from graphkiln.frontend.values.number import TracedNumber, from_size
from graphkiln.frontend.values.storage import Storage
from graphkiln.frontend.values.terms import Term, cast
from graphkiln.frontend.values.text import PLACEHOLDER
from graphkiln.frontend.values.view import View

__all__ = [
    "DTYPES",
    "PLACEHOLDER",
    "NumPyValue",
    "Storage",
    "Term",
    "Traced",
    "TracedArray",
    "TracedNumber",
    "TracedScalar",
    "Undecided",
    "View",
    "as_array",
    "as_index",
    "as_size",
    "as_traced",
    "cast",
    "constant_array",
    "contains_traced",
    "from_size",
    "truth",
]
