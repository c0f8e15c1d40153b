"""Creates variables ahead of a call, where the call itself cannot.

Normally the trace that creates variables is run once, like any other, and then dropped. But
`get_concrete_function` runs nothing, and a compiled loop cannot create something in only its first
pass. There the new variables get their values and their places at once, and tracing starts again.
That is kept only if the new trace gets to the same point, having made the same updates.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.active import untraced
from graphkiln.frontend.capture.callbacks import graph_argument
from graphkiln.frontend.capture.containers import Collection, refill
from graphkiln.frontend.capture.context import Capture
from graphkiln.frontend.capture.inputs import Entry
from graphkiln.frontend.capture.tables import MISSING, Store
from graphkiln.frontend.capture.variables import Creation, CreationError
from graphkiln.frontend.errors import Restart, TraceError
from graphkiln.frontend.function.results import Results
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.deferred import Waiting
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.trace import Region
from graphkiln.ir.core import RETURN, Array, Block, Func, Module, Op, Value, free_values
from graphkiln.ir.graph import control
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.symbols import mentioned_symbols

ON_EVERY_CALL = "would be created on every call, and may be created on the first trace only"
AFTER_FIRST_TRACE = "is created on a later trace, and may be created on the first one only"

_END_OF_FUNCTION = "the end of the function"
_MOST_LIFTS = 32
_OF_ALL_KEYS = (guards.KEYS, guards.LENGTH, guards.THAT)


class _Lift(NamedTuple):
    """What a trace had done by some point. The initial values were drawn from `consumed`."""

    first: Creation
    updated: list[int]
    consumed: set[int]


class Lifts:
    """Follows the attempts at one trace."""

    def __init__(self, ban: str | None) -> None:
        self._ban = ban
        self._lifts: dict[Hashable, _Lift] = {}
        self._unconfirmed: set[Hashable] = set()
        self._undo: list[Callable[[], object]] = []
        # Once this is False, a loop that creates variables is unrolled or refused.
        self._in_regions = True

    def watch(self, capture: Capture) -> None:
        self._unconfirmed = set(self._lifts)
        capture.variables.creation_ban = self._ban
        capture.variables.on_region_end = functools.partial(self._region_end, capture)

    def _region_end(self, capture: Capture, point: Hashable) -> None:
        region = capture.trace.region
        made = [x for x in capture.variables.created if x.region.block is region.block]
        if made and not self._in_regions:
            raise CreationError(
                f"the variable {made[0].variable._name!r} is created in a branch or loop on traced "
                "values, by a pass that differs from the others or from values that only it has",
                "Create it before the branch or loop.",
                made[0].location,
            )
        if made:
            if point in self._lifts or not self._lift(capture, point):
                self._give_up()
            raise Restart
        if point in self._lifts and not self._confirm(capture, point):
            self._give_up()
            raise Restart

    def function_end(self, capture: Capture) -> None:
        created, lift = capture.variables.created, self._lifts.get(_END_OF_FUNCTION)
        self.failure()
        if created and _would_repeat(capture):
            self._give_up()
            raise _on_every_call(created[0])
        if lift is None and (capture.settings.will_run or not created):
            return
        if lift is None and self._lift(capture, _END_OF_FUNCTION):
            raise Restart
        if created or not self._confirm(capture, _END_OF_FUNCTION):
            self._give_up()
            first = created[0] if created else lift.first  # type: ignore[union-attr]
            if created and lift:
                raise _on_every_call(first)
            raise CreationError(
                f"the variable {first.variable._name!r} is set up by the first call, which does "
                "more than give it a fixed value",
                "Call the function once before asking for its graph.",
                first.location,
            )

    def failure(self) -> None:
        """Start again if the attempt has ended short of a point, perhaps because of a lift."""
        if self._unconfirmed - {_END_OF_FUNCTION}:
            self._give_up()
            raise Restart

    def _confirm(self, capture: Capture, point: Hashable) -> bool:
        self._unconfirmed.discard(point)
        consumed = {key for lift in self._lifts.values() for key in lift.consumed}
        then, now = self._lifts[point].updated, capture.variables.updated
        return [x for x in then if x not in consumed] == [x for x in now if x not in consumed]

    def _give_up(self) -> None:
        with untraced():
            while self._undo:
                self._undo.pop()()
        self._lifts, self._unconfirmed, self._in_regions = {}, set(), False

    def _lift(self, capture: Capture, point: Hashable) -> bool:
        """Initialise the new variables and store them where the function did, if possible."""
        variables = capture.variables
        created = [x for x in variables.created if x.region.open] or variables.created
        try:
            contents, consumed = _initial_contents(capture, created)
            actions = [*_setting_up(capture)]
        except _NotAheadError:
            return False
        for array, new in contents:
            self._undo.append(functools.partial(np.copyto, array, array.copy()))
            np.copyto(array, new)
        for action, undo in actions:
            self._undo.append(undo)
            with untraced():
                action()
        self._lifts[point] = _Lift(created[0], variables.updated[:], consumed)
        return len(self._lifts) <= _MOST_LIFTS


def _on_every_call(creation: Creation) -> CreationError:
    name = creation.variable._name
    return CreationError(f"the variable {name!r} {ON_EVERY_CALL}", "", creation.location)


class _NotAheadError(Exception):
    """A value cannot be had without running the call."""


def _initial_contents(
    capture: Capture, created: Sequence[Creation]
) -> tuple[list[tuple[Array, Array]], set[int]]:
    """Arrays with their new contents, and the ids of the variables that those are drawn from.

    The state of a random generator has to move on as well.
    """
    pending = {x.initial: x for x in created if x.initial is not None and x.region.open}
    if not pending:
        return [], set()
    pairs = [(x.variable._contents, x.initial) for x in created if x.initial in pending]
    state, used = [*pending.values()][-1].state, _needed(capture, [*pending])[1]
    moved = [x for x in used if x.storage and state.get(x.storage, x.argument) is not x.argument]
    pairs += [(x.real, state[x.storage]) for x in moved if x.storage]
    arrays = _computed(capture, [value for _, value in pairs if value])
    held = (x for x, _, _ in capture.origins.values() if type(x) is Variable)
    consumed = {id(x) for x in held if any(x._contents is entry.real for entry in moved)}
    return [(array, new) for (array, _), new in zip(pairs, arrays, strict=True)], consumed


def _needed(capture: Capture, values: Sequence[Value]) -> tuple[list[Op], list[Entry]]:
    """The ops and the inputs that `values` are computed from."""
    region: Region | None = capture.trace.region
    wanted, ops = set(values), []
    symbols: set[str] = set()
    while region is not None:
        for op in reversed(region.block.ops):
            binds = op.kind is control.bind and op.attrs["symbol"] in symbols
            if binds or not wanted.isdisjoint(op.results):
                ops.append(op)
                wanted = wanted.difference(op.results).union(free_values(op))
                symbols.update(name for inner in op.walk() for name in mentioned_symbols(inner))
        region = region.parent
    entries = [entry for entry in capture.inputs.entries if entry.argument in wanted]
    if len(entries) < len(wanted) or any(isinstance(x.real, TensorSpec) for x in entries):
        raise _NotAheadError
    return ops[::-1], entries


def _computed(capture: Capture, values: Sequence[Value]) -> list[Array]:
    body = Block()
    ops, entries = _needed(capture, values)
    body.arguments, body.ops = [x.argument for x in entries], [*ops, Op(RETURN, values)]
    module = Module("graph", [Func("initial_values", body)])
    capture.callbacks.enter()
    try:
        with untraced():
            arguments = list(map(graph_argument, entries))
            return list(map(np.array, interpret(module, arguments, capture.callbacks.functions)))
    except (KeyError, IndexError):
        # It needs a size, a check or a callback that only the whole call has.
        raise _NotAheadError from None
    finally:
        capture.callbacks.state.leave()


def _changes(capture: Capture) -> Iterator[tuple[Store, bool, Callable[[], object]]]:
    """Each store so far, whether it fills a place that was vacant, and what undoes it."""
    for table in [*capture.tables.values()]:
        for key, new in table.changed().items():
            old = table.original(key)
            old = capture.origins.get(id(old), (old, old))[1]
            put_back, target, values = table.store(key, old)
            undo = functools.partial(put_back, target.fetch(capture.parameters), *values)
            is_vacant = any(old is x for x in (MISSING, None, False)) or type(old) is Waiting
            yield table.store(key, new), is_vacant, undo
    for collection in capture.collections[:]:
        for store in collection.stores():
            yield store, False, _restorer(collection)


def undoer(capture: Capture) -> Callable[[], None]:
    """What puts back the objects and arrays that the call being traced is about to change."""
    steps = [undo for _, _, undo in _changes(capture)]
    written = (x.real for x in capture.inputs.entries if x.written and type(x.real) is np.ndarray)
    steps += [functools.partial(np.copyto, array, array.copy()) for array in written]

    def undo() -> None:
        while steps:
            steps.pop()()

    return undo


def _restorer(collection: Collection) -> Callable[[], None]:
    base, real = collection.base, collection.real
    return functools.partial(refill, base, real, list(base.__iter__(real)))


def _setting_up(capture: Capture) -> Iterator[tuple[Callable[[], None], Callable[[], object]]]:
    """The stores that hold variables or fill vacant places, each with what undoes it."""
    for store, is_vacant, undo in _changes(capture):
        results = Results(capture)
        try:
            source = results.store(store)
            results.finish()
        except TraceError:
            continue
        outer = {x: x.fetch(capture.parameters) for x in results.needed}
        values = [value for value, _, _ in results.outputs]
        is_constant = all(capture.trace.known(value) is not None for value in values)
        if Variable in map(type, outer.values()) or (is_vacant and is_constant):
            arrays = _computed(capture, values)
            yield functools.partial(results.recipe([source]).follow, outer, arrays), undo


def _would_repeat(capture: Capture) -> bool:
    """Whether the next call is sure to go the same way, since no store changes what was read."""
    tables, collections = capture.tables.values(), capture.collections
    surveyed = {x.sources[0] for x in capture.guards if x.check in _OF_ALL_KEYS}
    return not (
        any(key in x.found or x.source in surveyed for x in tables for key in x.changed())
        or any(x.is_changed or (x.appended and x.has_read) for x in collections)
    )
