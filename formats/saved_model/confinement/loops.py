"""The ranges of a loop's counters, by induction over its passes."""

from __future__ import annotations

from collections.abc import Iterator

from graphkiln.formats.saved_model.confinement.knowledge import Knowledge, Range
from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import control
from graphkiln.ir.sizes import Size, symbol, symbols_of


def counters(
    loop: Op, entered: Knowledge, scope: set[str], checked: set[str]
) -> Iterator[tuple[Value, Range]]:
    """The arguments that never fall, in each pass. `entered` holds once the first has begun.

    A pass that has bound its counter to one of the `checked` symbols has shown it to be in range.
    """
    (body,), at_the_end = loop.regions, Knowledge(entered)
    for op in body.ops:
        is_checked = op.kind is control.bind and op.attrs["symbol"] in checked
        if is_checked and op.operands[0] in body.arguments:
            at_the_end.bind(symbol(op.attrs["symbol"]), op.operands[0])

    def is_fixed(size: Size) -> bool:
        return scope >= symbols_of([size])

    again, *following = body.yielded
    rising: list[tuple[Value, Size, Size]] = []
    # By the step, how far a counter can get from its start. Those with one step keep pace.
    reaches: dict[Size, list[Size]] = {}
    for argument, *ends in zip(body.arguments, loop.operands[1:], following, strict=True):
        counter, first, next_ = map(at_the_end.size_of, (argument, *ends))
        if counter is None or first is None or next_ is None:
            continue
        if is_fixed(step := next_ - counter) and entered.proves(step):
            rising.append((argument, first, step))
            found = (slack + next_ - first for slack in at_the_end.slacks(again))
            reaches.setdefault(step, []).extend(
                x for x in found if is_fixed(x) and entered.proves(x)
            )
    for argument, first, step in rising:
        yield argument, Range((first,), tuple(first + reach for reach in reaches[step]))
