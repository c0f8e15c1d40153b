"""What a compiled loop can run over: anything whose items can be had by a traced position."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.autograph.control_flow.streams import (
    Cursor,
    PositionCursor,
    Zipped,
    is_stream,
)
from graphkiln.frontend.control import growing
from graphkiln.frontend.control.dispatch import intercept, narrowed, truth
from graphkiln.frontend.control.undecided import Choice, is_growing, length_of
from graphkiln.frontend.errors import ConcreteValueError, TraceError
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import (
    Term,
    Traced,
    TracedArray,
    TracedNumber,
    as_index,
    as_traced,
    contains_traced,
    from_size,
)
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.sizes import SYMBOL_LIMIT, Size, Symbolic, ceildiv, product

# A shorter list is unrolled, which keeps its items Python values.
_SHORTEST_TABLE = 33


class Items:
    """`at(k)` is item `k`. Unless it is `compilable`, `k` has to be known. None is endless."""

    def __init__(
        self, length: Size | None, at: Callable[[Size], Any], compilable: bool = True
    ) -> None:
        self.length = length
        self.at = at
        self.compilable = compilable
        # Whether `length` stands for any greater one too, which no loop would get through.
        self.is_capped = False

    @property
    def finite_length(self) -> Size:
        if self.length is None:
            raise TypeError("the iterator has no end")
        if self.is_capped:
            problem = f"a range of {SYMBOL_LIMIT - 1} or more items can only be looped over"
            active_trace().check_order(self.length, SYMBOL_LIMIT - 2, OverflowError, problem)
        return self.length

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.length, Symbolic):
            raise ConcreteValueError(
                "Python needs these items one by one, but their number is not known until run time",
                "Go through them with a `for` statement or a list comprehension.",
            )
        return map(self.at, itertools.count() if self.length is None else range(self.length))


def items_of(iterable: Any) -> Items | None:
    """None for an iterable that has to be asked for one item after another."""
    cls, held = type(iterable), unwrapped(iterable)
    if cls is range:
        start, step = iterable.start, iterable.step
        if max(map(abs, (start, iterable.stop, step))) >= SYMBOL_LIMIT:
            count = max(0, -((start - iterable.stop) // step))
            items = Items(min(count, SYMBOL_LIMIT - 1), lambda k: start + step * from_size(k))
            items.is_capped = True
            return items
        return Items(len(iterable), lambda k: from_size(start + step * k))
    if cls is TracedRange:
        return iterable.items  # type: ignore[no-any-return]
    if cls is Walk:
        return iterable.remaining()  # type: ignore[no-any-return]
    if type(held) in (TracedArray, np.ndarray) and held.ndim:
        length = held.dims[0] if type(held) is TracedArray else len(held)
        return Items(length, lambda k: iterable[from_size(k)])
    if type(held) is TracedStrings and held.ndim:
        return Items(held.dims[0], lambda k: iterable[from_size(k)])
    if is_growing(iterable) or (cls in (list, tuple) and _is_table(iterable)):
        return _list_items(iterable)
    return None


def _is_table(items: Any) -> bool:
    return len(items) >= _SHORTEST_TABLE and {*map(type, items)} in ({int}, {float})


def _list_items(items: Any) -> Items:
    length = length_of(items)

    def at(position: Size) -> Any:
        if length_of(items) != length:
            raise changed_while_iterated()
        return growing.get_item(items, from_size(position))

    return Items(length, at)


def changed_while_iterated() -> TraceError:
    return TraceError(
        "a list changes its length, depending on traced values, while a loop runs over it",
        "Use `while position < len(items)`.",
    )


@Sequence.register  # `match` goes by this.
class TracedRange:
    """A `range` with a bound that is not known until run time."""

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step
        trace = active_trace()
        trace.check(truth(step != 0), ValueError, "range() arg 3 must not be zero")
        first, last = _size_of(start), _size_of(stop)
        if type(step) is int and first is not None and last is not None:
            steps = ceildiv(last - first if step > 0 else first - last, abs(step))
            self.items = Items(
                trace.facts.at_least_zero(steps), lambda k: from_size(first + step * k)
            )
            return
        begin, end, stride = (Term(as_traced(x).read()) for x in (start, stop, step))
        if type(step) is int:
            low, high = (begin, end) if step > 0 else (end, begin)
        else:
            low, high = (stride > 0).where(begin, end), (stride > 0).where(end, begin)
        # Without a sign, the distance cannot overflow.
        gap = (high.max(low) - low).bitcast("u")
        if type(step) is not int or abs(step) > 1:
            gap = gap.equals(0).where(gap, (gap - 1) // abs(stride).bitcast("u") + 1)
        count = trace.bind(gap.min(SYMBOL_LIMIT - 1).bitcast("i").value, "count")

        def at(position: Size) -> Any:
            if first is not None and type(step) is int:
                return from_size(first + step * position)
            return TracedNumber((begin + stride * Term.of_size(position)).value)

        self.items = Items(count, at)
        self.items.is_capped = True

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return range

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __repr__(self) -> str:
        is_unit = type(self.step) is int and self.step == 1
        return f"range({self.start}, {self.stop}{'' if is_unit else f', {self.step}'})"

    def __getattr__(self, name: str) -> Any:
        return self._needs_bounds() if hasattr(range, name) else object.__getattribute__(self, name)

    def _needs_bounds(self, *_: Any, **__: Any) -> Any:
        raise ConcreteValueError(
            "a range with traced bounds can only be looped over", "Use np.arange instead."
        )

    __getitem__ = __contains__ = __eq__ = __hash__ = __len__ = __reversed__ = __array__ = (
        _needs_bounds
    )


def _size_of(number: Any) -> Size | None:
    if isinstance(number, TracedNumber):
        return number.symbolic
    return number if abs(number) < SYMBOL_LIMIT else None


def _as_bound(number: Any) -> Any:
    if type(number) is Choice:
        return intercept(as_index, number if number.common is None else number.common)
    return as_index(number)


def range_(*args: Any) -> Any:
    if not 1 <= len(args) <= 3 or not (contains_traced(args) or Choice in map(type, args)):
        return range(*args)
    bounds = [_as_bound(bound) for bound in args]
    if not contains_traced(bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return TracedRange(start, stop, step)


class Walk:
    """An iterator such as `zip`, whose items a compiled loop can also get by position."""

    def __init__(
        self, items: Items, start: Callable[[], Iterator[Any]], sources: Sequence[Walk] = ()
    ) -> None:
        self._sources = sources
        self._items = items
        self._start = start
        self._iterator: Iterator[Any] | None = None
        self._taken = False
        # What it takes its items from, at any depth.
        self.iterables: list[Any] = []

    def remaining(self) -> Items | None:
        """All its items, if none has been taken yet."""
        untouched = self._iterator is None and not self._taken
        return self._items if untouched and all(x.remaining() for x in self._sources) else None

    def hand_over(self) -> None:
        """Where a compiled loop stops is not known, so no item can follow."""
        self._taken = True
        for source in self._sources:
            source.hand_over()

    def __iter__(self) -> Walk:
        return self

    def __next__(self) -> Any:
        if self._taken:
            raise TraceError(
                "an iterator is used again after a compiled loop has run over it",
                "Make a new iterator, or keep an index.",
            )
        if self._iterator is None:
            self._iterator = self._start()
        return next(self._iterator)

    def __reduce__(self) -> tuple[Any, ...]:
        return Walk, (self._iterator, self._taken)


def _sized_items(iterable: Any) -> Items | None:
    """Also for a Python container, whose items can be had only by a known position."""
    iterable = narrowed(iterable)
    items = items_of(iterable)
    if (
        items is None
        and type(iterable) is not Choice
        and isinstance(iterable, Collection)
        and not isinstance(iterable, Traced)
    ):
        return Items(len(iterable), lambda k: list(iterable)[operator.index(from_size(k))], False)
    return items


def _of_one_length(iterable: Any) -> Any:
    """A choice among sequences of one length, as a sequence of choices."""
    options = iterable.possible().values() if type(iterable) is Choice else ()
    if all(type(x) in (list, tuple) and not is_growing(x) for x in options):
        return tuple(iterable) if len({*map(len, options)}) == 1 else iterable
    return iterable


def _walking(real: Callable[..., Any], combine: Callable[..., Items], operands: int | None) -> Any:
    """The override of `real`, whose first `operands` arguments are iterables."""

    def decided(*args: Any, **options: Any) -> Any:
        if current_trace() is None:
            return real(*args, **options)
        iterables = tuple(map(_of_one_length, args[:operands]))
        args = (*iterables, *args[len(iterables) :])
        if real in (zip, enumerate) and any(map(is_stream, iterables)):
            counter = (
                [_count(as_index(*args[1:] or options.values() or [0]))]
                if real is enumerate
                else []
            )
            return _zip_streams([*counter, *iterables], **(options if real is zip else {}))
        parts = [_sized_items(each) for each in iterables]

        def start() -> Any:
            return real(*map(growing.spelled_out, args), **options)

        walks = [each for each in iterables if type(each) is Walk]
        if not parts or None in parts or len(set(walks)) < len(walks):
            return start()
        items = combine(parts, *args[len(iterables) :], **options)
        items.compilable = all(part and part.compilable for part in parts)
        walk = Walk(items, start, walks)
        walk.iterables = [*iterables, *(x for each in walks for x in each.iterables)]
        return walk

    return decided


def _zip_streams(iterables: list[Any], strict: bool = False) -> Zipped:
    def beginning(iterable: Any) -> Callable[[], Cursor]:
        if is_stream(iterable):
            return iterable.__graphkiln_cursor__  # type: ignore[no-any-return]
        items = items_of(iterable)
        if items is None or strict or not items.compilable:
            raise TraceError(
                "a dataset can be zipped only with datasets, ranges and arrays, and not strictly",
                "Make a dataset of each, and use gk.data.Dataset.zip.",
            )
        if type(iterable) is Walk:
            iterable.hand_over()
        return lambda: PositionCursor(items.length, items.at)

    return Zipped(list(map(beginning, iterables)))


def _enumerated(parts: list[Items], start: Any = 0) -> Items:
    (part,), first = parts, as_index(start)
    return Items(part.length, lambda k: (first + from_size(k), part.at(k)))


def _zipped(parts: list[Items], strict: bool = False) -> Items:
    trace, length = active_trace(), None
    for number, part in enumerate(parts, 1):
        if part.length is None or length is None:
            length = length if part.length is None else part.length
            continue
        if strict:
            problem = f"zip() argument {number} is not as long as argument 1"
            trace.check(trace.equal(length, part.length), ValueError, problem)
        length = trace.facts.minimum(length, part.length)
    return Items(length, lambda k: tuple([part.at(k) for part in parts]))


def _reversed(parts: list[Items]) -> Items:
    length, at = parts[0].finite_length, parts[0].at
    return Items(length, lambda k: at(length - 1 - k))


def _product(parts: list[Items], repeat: int = 1) -> Items:
    parts = parts * repeat
    lengths = [part.finite_length for part in parts]

    def at(position: Size) -> tuple[Any, ...]:
        found, facts = [], active_trace().facts
        for part, length in zip(reversed(parts), reversed(lengths), strict=True):
            position, own = position // length, position % length
            facts.assume(own)
            facts.assume(length - 1 - own)
            found.append(part.at(own))
        return tuple(reversed(found))

    return Items(product(lengths), at)


def _ndindex(*shape: Any) -> Walk:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    items = _product([items_of(range_(size)) for size in sizes])  # type: ignore[misc]
    return Walk(items, lambda: np.ndindex(*shape))


def _count(start: Any = 0, step: Any = 1) -> Any:
    if start.__class__ is not int or step.__class__ is not int:
        return itertools.count(start, step)
    items = Items(None, lambda k: start + step * from_size(k))
    return Walk(items, lambda: itertools.count(start, step))


OVERRIDES: dict[Any, Callable[..., Any]] = {
    range: range_,
    enumerate: _walking(enumerate, _enumerated, 1),
    zip: _walking(zip, _zipped, None),
    reversed: _walking(reversed, _reversed, 1),
    itertools.product: _walking(itertools.product, _product, None),
    itertools.count: _count,
    np.ndindex: _ndindex,
}
