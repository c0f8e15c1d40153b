"""Roots of unity, correct to rounding, and exact where they are 1, i, -1 or -i."""

from __future__ import annotations

import math

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term
from graphkiln.ir.graph import elementwise
from graphkiln.ir.sizes import Size
from graphkiln.ir.types import FLOAT64, INT64, DType

# A larger table takes longer to compile as data than to compute in each call.
_LARGEST_CONSTANT = 16384


def roots_of_unity(steps: Term, period: Size, sign: int, dtype: DType) -> tuple[Term, Term]:
    """The cosine and the sine of `sign * steps / period` turns."""
    # Whole quarter turns are taken off exactly, which leaves at most an eighth.
    quarters, whole = steps.cast(FLOAT64) * (4 * sign), Term.of_size(period).cast(FLOAT64)
    nearest = (quarters / whole).apply(elementwise.rint)
    angle = (quarters - nearest * whole) / whole * (math.pi / 2)
    cosine, sine = angle.apply(elementwise.cos), angle.apply(elementwise.sin)
    quadrant = nearest.cast(INT64)
    is_odd, is_opposite = (quadrant & 1).differs(0), (quadrant & 2).differs(0)
    cosine, sine = is_odd.where(-sine, cosine), is_odd.where(cosine, sine)
    return is_opposite.where(-cosine, cosine).cast(dtype), is_opposite.where(-sine, sine).cast(
        dtype
    )


def tabulated(table: Term) -> Term:
    """`table`, as a constant if it is one and is small."""
    trace, count = active_trace(), table.value.type.size
    known = (
        trace.known(table.value) if isinstance(count, int) and count <= _LARGEST_CONSTANT else None
    )
    return table if known is None else Term(trace.constant(known))
