"""A stable merge sort in which no branch depends on the keys.

At each level a row of length n falls into runs of n / 2**depth elements, with the boundaries
rounded down. Two runs that meet then differ in length by at most one, so half of their elements can
be taken from the front and half from the back with no test for the end of a run. The two ends are
independent, which hides the latency of each.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.frontend.numpy_ops.routines.loops import bit_length
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, View, access
from graphkiln.frontend.values.loops import fold
from graphkiln.frontend.values.terms import reshaped
from graphkiln.frontend.values.view import Cut
from graphkiln.ir.graph import sources
from graphkiln.ir.sizes import Shape, product
from graphkiln.ir.types import INT64


def _item(shape: Shape, index: Term) -> View:
    return View.whole(shape).cut({0: Cut(active_trace().bind(index.value, "i"))})


def _load(array: Term, index: Term) -> Term:
    return Term(access.read(array.value, _item(array.value.shape, index)))


def _store(array: Term, index: Term, item: Term) -> Term:
    place = _item(array.value.shape, index)
    return Term(access.write(array.value, place, item.value, in_place=True))


def merge_sort(keys: Term, *others: Term) -> list[Term]:
    """Integer `keys` in order along their last axis, and arrays of their shape moved with them."""
    shape = keys.value.shape
    if 0 in shape or shape[-1] == 1:
        return [keys, *others]
    length, rows, count = shape[-1], Term.of_size(product(shape[:-1])), product(shape)
    levels = bit_length(length - 1)

    def doubled(array: Term) -> Term:
        """Each level merges from one half of a buffer into the other."""
        room = Term(active_trace().emit(sources.empty, shape=(2, *shape), dtype=array.dtype))
        return Term(reshaped(_store(room, levels & 1, array).value, (2 * count,)))

    def level(number: Term, *buffers: Term) -> Sequence[Term]:
        depth = levels - number
        source = (depth & 1) * count
        distance, fraction_mask = source * -2 + count, (depth.like(1) << depth) - 1

        def past_run(start: Term, fraction: Term) -> tuple[Term, Term]:
            fraction += length
            return start + (fraction >> depth), fraction & fraction_mask

        def pair(_: Term, start: Term, fraction: Term, *buffers: Term) -> Sequence[Term]:
            middle, fraction = past_run(start, fraction)
            stop, fraction = past_run(middle, fraction)
            return stop, fraction, *_merge(buffers, start, middle, stop, distance)

        return fold(rows << (depth - 1), pair, source, source.like(0), *buffers)[2:]

    first_half = View.whole((2, *shape)).cut({0: Cut(0)})
    return [
        Term(access.read(reshaped(buffer.value, (2, *shape)), first_half))
        for buffer in fold(levels, level, *map(doubled, (keys, *others)))
    ]


def _merge(
    buffers: Sequence[Term], start: Term, middle: Term, stop: Term, distance: Term
) -> list[Term]:
    """Merge the runs on either side of `middle`, into the elements that lie `distance` away."""
    steps, front, back = (stop - start) >> 1, start + distance, stop + distance - 1

    def step(
        number: Term, left: Term, right: Term, left_end: Term, right_end: Term, *buffers: Term
    ) -> Sequence[Term]:
        keys, *others = buffers
        x, y, x_end, y_end = (_load(keys, at) for at in (left, right, left_end, right_end))
        right_is_first, left_is_last = y < x, y_end < x_end
        first, last = right_is_first.where(right, left), left_is_last.where(left_end, right_end)
        taken = [(x.min(y), x_end.max(y_end))]
        taken += [(_load(other, first), _load(other, last)) for other in others]
        forward, backward = right_is_first.cast(INT64), left_is_last.cast(INT64)
        return (
            *(left + 1 - forward, right + forward, left_end - backward, right_end - 1 + backward),
            *(
                _store(_store(buffer, front + number, low), back - number, high)
                for buffer, (low, high) in zip(buffers, taken, strict=True)
            ),
        )

    left, right, left_end, right_end, *merged = fold(
        steps, step, start, middle, middle - 1, stop - 1, *buffers
    )
    # At most one element is left. If none is, the one at the centre is copied onto itself.
    centre = front + steps
    rest = (left <= left_end).where(left, (right <= right_end).where(right, centre))
    return [_store(buffer, centre, _load(buffer, rest)) for buffer in merged]
