"""Comprehensions, and the builtins that go through many items, as loops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from graphkiln.frontend.autograph.control_flow.exits import Exit, if_stmt, returning
from graphkiln.frontend.autograph.control_flow.loops import for_stmt
from graphkiln.frontend.autograph.control_flow.operators import compared, not_
from graphkiln.frontend.autograph.control_flow.sequences import TracedRange, Walk, items_of
from graphkiln.frontend.autograph.control_flow.streams import is_stream
from graphkiln.frontend.control import growing
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.dispatch import as_bool, call, intercept, split, truth
from graphkiln.frontend.control.nesting import HOLDERS
from graphkiln.frontend.control.places import Tracked
from graphkiln.frontend.control.undecided import Choice, Run, is_growing
from graphkiln.frontend.errors import ConcreteValueError
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import Traced, TracedArray, contains_traced
from graphkiln.frontend.values.base import ops
from graphkiln.ir.sizes import Symbolic

Producer = Callable[[Any], Exit | None]


class _Sink(Tracked):
    """Takes the items one by one. It stops the loops around it by giving a `return`."""

    def __call__(self, item: Any) -> Exit | None:
        raise NotImplementedError

    def result(self) -> Any:
        raise NotImplementedError


class _List(_Sink):
    def __init__(self) -> None:
        self.items: list[Any] = []

    def __call__(self, item: Any) -> None:
        self.items.append(item)

    def result(self) -> list[Any]:
        return self.items


class _Sum(_Sink):
    def __init__(self, start: Any = 0) -> None:
        self.total = start

    def __call__(self, item: Any) -> None:
        self.total = self.total + item

    def result(self) -> Any:
        return self.total


class _Search(_Sink):
    """`any` looks for an item that is true, and `all` for one that is false."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted
        self.answer = not wanted

    def __call__(self, item: Any) -> Exit | None:
        return if_stmt(item if self.wanted else not_(item), self._found)

    def _found(self) -> Exit:
        self.answer = self.wanted
        return returning(None)

    def result(self) -> Any:
        return self.answer


class _Extreme(_Sink):
    def __init__(self, real: Callable[..., Any], key: Any = None, **default: Any) -> None:
        self.real, self.key, self.default = real, key, default
        # The best item and its score, once there is one.
        self.best: Any = None

    def __call__(self, item: Any) -> None:
        entry = (item, item if self.key is None else call(self.key, item))
        better = partial(self._better, entry)
        self.best = (
            split(self.best, better, entry) if type(self.best) is Choice else better(self.best)
        )

    def _better(self, entry: tuple[Any, Any], best: Any) -> Any:
        if best is None:
            return entry
        beats = compared(">" if self.real is max else "<", entry[1], best[1])
        return branch(truth(beats), lambda: entry, lambda: best, [entry, best])

    def result(self) -> Any:
        def item_of(best: Any) -> Any:
            return self.real((), **self.default) if best is None else best[0]

        return split(self.best, item_of) if type(self.best) is Choice else item_of(self.best)


class _First(_Sink):
    def __init__(self, *default: Any) -> None:
        self.default = default
        # The item, once there is one.
        self.found: Any = ()

    def __call__(self, item: Any) -> Exit:
        self.found = (item,)
        return returning(None)

    def result(self) -> Any:
        return intercept(lambda found: next(iter(found), *self.default), self.found)


_SINKS: dict[Any, Callable[..., _Sink]] = {
    list: _List,
    sum: _Sum,
    any: partial(_Search, True),
    all: partial(_Search, False),
    min: partial(_Extreme, min),
    max: partial(_Extreme, max),
}


def emit(sink: Callable[[Any], Exit | None], item: Any) -> Exit | None:
    return sink(item)


def unpacking(function: Callable[..., Exit | None]) -> Callable[[Any], Exit | None]:
    """`function` as one that takes its arguments from an iterable, as an assignment would."""
    return partial(_unpack, function)


def _unpack(function: Any, item: Any) -> Any:
    wanted, values = function.__code__.co_argcount, [*growing.spelled_out(item)]
    if len(values) > wanted:
        raise ValueError(f"too many values to unpack (expected {wanted})")
    if len(values) < wanted:
        raise ValueError(f"not enough values to unpack (expected {wanted}, got {len(values)})")
    return function(*values)


def _drained(producer: Producer, sink: _Sink) -> Any:
    producer(sink)
    return sink.result()


def list_comprehension(producer: Producer) -> Any:
    return _drained(producer, _List())


def consume(function: Any, producer: Producer, /, *args: Any, **kwargs: Any) -> Any:
    """`function(generator, ...)`, for a generator expression that has become `producer`."""
    sinks = (*_SINKS.items(), (next, _First))
    make = next((make for real, make in sinks if real is function), None)
    if make is not None:
        return _drained(producer, make(*args, **kwargs))
    items = growing.spelled_out(list_comprehension(producer))
    return call(function, (item for item in items), *args, **kwargs)


def _all_of(iterable: Any) -> Producer:
    return lambda sink: for_stmt(iterable, partial(emit, sink))


def _needs_loop(real: Any, iterable: Any) -> bool:
    """Whether neither Python nor the op set can go through `iterable` for `real`."""
    if type(iterable) in (TracedRange, Walk) or (real is list and type(iterable) is TracedArray):
        items = items_of(iterable)
        return items is not None and isinstance(items.length, Symbolic)
    if real in (any, all) and type(iterable) in HOLDERS and any(map(is_growing, iterable)):
        return True
    mixed = real is not list and _has_mixed_types(iterable)
    return mixed or type(iterable) is Choice or is_growing(iterable) or is_stream(iterable)


def _has_mixed_types(items: Any) -> bool:
    """Which item is chosen then decides the type of the result. Tuples count as mixed."""
    if type(items) not in (list, tuple):
        return False
    classes = {item.__class__ for item in items}
    return Choice in classes or ((len(classes) > 1 or tuple in classes) and contains_traced(items))


def _is_long_vector(x: Any) -> bool:
    return type(x) is TracedArray and x.ndim == 1 and growing.is_long(x) and x.known() is None


def _folding(real: Callable[..., Any]) -> Callable[..., Any]:
    def override(*args: Any, **kwargs: Any) -> Any:
        if current_trace() is None or not args:
            return real(*args, **kwargs)
        is_extreme = real is min or real is max
        iterable, rest = (args, ()) if is_extreme and len(args) > 1 else (args[0], args[1:])
        if real is list and is_growing(iterable):
            return list(iterable)
        if real is list and _is_long_vector(args[0]):
            return growing.listed(args[0], weak=False)
        if _needs_loop(real, iterable) or (is_extreme and "key" in kwargs):
            return _drained(_all_of(iterable), _SINKS[real](*rest, **kwargs))
        if real in (any, all) and hasattr(type(iterable), "__next__"):
            args = ((as_bool(x) if is_growing(x) else x for x in iterable), *rest)
        return intercept(ops().implementation(real) or real, *args, **kwargs)

    return override


def _is_unknown(key: Any) -> bool:
    return type(key) in (Choice, Run) or (isinstance(key, Traced) and key.known() is None)


def _keys(items: list[Any], key: Any) -> Any:
    if not is_growing(items):
        return [call(key, item) for item in items]
    return list_comprehension(lambda sink: for_stmt(items, partial(_emit_key, sink, key)))


def _emit_key(sink: _Sink, key: Any, item: Any) -> Exit | None:
    return sink(call(key, item))


def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = _folding(list)(iterable)
    keys = items if key is None else _keys(items, key)
    if not any(map(_is_unknown, keys)):
        try:
            order = sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)
            return [items[position] for position in order]
        except ConcreteValueError:
            # Tuples may hold unknown values that no comparison gets as far as.
            if not all(isinstance(each, tuple) for each in keys):
                raise
    return growing.in_order(items, keys, reverse)


OVERRIDES = {sorted: _sorted, **{real: _folding(real) for real in _SINKS}}
