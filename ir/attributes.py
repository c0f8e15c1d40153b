"""Attribute values that Python has no type for.

The others are bools, ints, strings, sizes, dtypes, tensor types, arrays and tuples of all these.
"""

from dataclasses import dataclass
from typing import NamedTuple

from graphkiln.ir.types import RegisterType


class Number(NamedTuple):
    """A constant of a register type, the same in every lane. Floats are held as their bits."""

    bits: int
    type: RegisterType


@dataclass(frozen=True, slots=True)
class Reference:
    """The name of a function or of read-only data."""

    name: str


@dataclass(frozen=True, slots=True)
class Verbatim:
    """An upstream attribute that is only ever compared, such as `#vector.kind<add>`."""

    text: str


@dataclass(frozen=True, slots=True)
class IntArray:
    """MLIR's `array<i32: ...>` and `array<i64: ...>`."""

    element: str
    values: tuple[int, ...]
