"""Refuses the assignments in which NumPy reads elements that it has already overwritten.

It first copies a source that overlaps its target, unless both are vectors that run the same way.
Those it walks through forwards or backwards, which is enough only if their strides are equal.
"""

from __future__ import annotations

from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import NumPyValue, Term, TracedArray, access
from graphkiln.frontend.values.terms import positions
from graphkiln.frontend.values.view import Cut
from graphkiln.ir.sizes import Size

_WAY_OUT = "Call .copy() on the right side."
_PROBLEM = (
    "the two sides of this assignment overlap with different strides, and NumPy would read "
    "elements that it has already overwritten"
)


def check_assignment(target: TracedArray, source: NumPyValue) -> None:
    if not isinstance(source, TracedArray) or source.storage is not target.storage:
        return
    if target.ndim != 1 or not source.ndim or target.index_map.part != source.index_map.part:
        return
    if isinstance(target.dims[0], int) and target.dims[0] < 2:
        return
    (to, step), (start, stride) = _line(target), _line(source)
    if stride in (0, step, -step) or source.dims[-1] == 1:
        return
    layout.depend_on_layout()
    length = source.dims[-1]
    read = positions((length,), 0)
    distance, apart = read * stride + (start - to), Term.of_size(step)
    written = distance // apart
    collides = (distance % apart).equals(0) & (written >= 0) & (written < target.dims[0])
    if target.storage.layout_known and not target.storage.strides:
        # Both are turned so that the target runs upwards in memory, before the way is chosen.
        falls = apart < 0
        first = falls.where(Term.of_size(to + (length - 1) * step), to)
        low = falls.where(Term.of_size(start + (length - 1) * stride), start)
        rise = falls.where(Term.of_size(-stride), stride)
        backwards = (low < first) & (low + rise * length > first)
        too_late = (backwards ^ falls).where(written > read, written < read) & (rise > 0)
    else:
        too_late = written.differs(read)
    is_safe = ~(collides & too_late).reduce("bitwise_or") | (Term.of_size(length) < 2)
    known = active_trace().known(is_safe.value)
    if known is not None and not known:
        raise TraceError(_PROBLEM, _WAY_OUT)
    if known is None:
        is_safe.require(TraceError, f"{_PROBLEM}. {_WAY_OUT}")


def _line(x: TracedArray) -> tuple[Size, Size]:
    """Where it starts in its storage, and how far apart its last axis has its elements."""
    first, second = (access.first_offset(x.index_map.cut({x.ndim - 1: Cut(k)})) for k in (0, 1))
    return first, second - first
