"""Roots of unity, correct to rounding, and exact where they are 1, i, -1 or -i."""

from __future__ import annotations

import math

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term
from graphkiln.frontend.values.terms import positions, spread
from graphkiln.ir.graph import elementwise
from graphkiln.ir.sizes import Size
from graphkiln.ir.types import FLOAT64, DType

# A larger table takes longer to compile as data than to compute in each call.
_LARGEST_CONSTANT = 32768


def index_grid(*shape: Size) -> list[Term]:
    """Each element's index along each axis, as floats, whose products vectorise well."""
    return [
        Term(spread(positions((size,), 0).cast(FLOAT64).value, shape, (axis,)))
        for axis, size in enumerate(shape)
    ]


def root_parts(steps: Term, period: Size, quarters: Term, dtype: DType) -> Term:
    """The real part of `exp(-2j * pi * steps / period) * (-1j) ** quarters`, for whole numbers.

    So `quarters` is 0 for the real part of a root, and 1 for its imaginary part.
    """
    whole = Term.of_size(period).cast(FLOAT64)
    # Taking whole half turns off the angle is exact, and leaves the sine well conditioned.
    halves = (1 - quarters) * whole * 0.5 - steps * 2
    nearest = (halves / whole).apply(elementwise.rint)
    sine = ((halves - nearest * whole) / whole * math.pi).apply(elementwise.sin)
    is_even = (nearest * 0.5).apply(elementwise.floor).equals(nearest * 0.5)
    return _tabulated(is_even.where(sine, -sine).cast(dtype))


def _tabulated(table: Term) -> Term:
    trace = active_trace()
    known = trace.known(table.value, most=_LARGEST_CONSTANT)
    return table if known is None else Term(trace.constant(known))
