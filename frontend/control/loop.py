"""The one mechanism behind every compiled loop.

The body is traced until what it carries has settled. Only the last attempt is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

from graphkiln.frontend.capture import state
from graphkiln.frontend.control import aliases
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.context import DEAD, StorageState, current_context
from graphkiln.frontend.control.crossing import RESULT, Crossing, Packed
from graphkiln.frontend.control.leaves import Form, Packer
from graphkiln.frontend.control.paths import Path
from graphkiln.frontend.control.places import Variable
from graphkiln.frontend.control.snapshot import Copies, Snapshot
from graphkiln.frontend.control.undecided import Choice
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import Region, active_trace
from graphkiln.frontend.values import Storage, Term, Traced, TracedArray
from graphkiln.ir.core import Block, Value
from graphkiln.ir.graph import control
from graphkiln.ir.sizes import Size, Symbolic, is_nonnegative, symbols_of
from graphkiln.ir.types import INT64, TensorType, scalar_type

# Takes the number of the pass, if the loop is counted, and the carried result. Gives whether to go
# on, and the next result.
Step: TypeAlias = Callable[[Any, Any], "tuple[bool | Value, Any]"]

_MOST_ATTEMPTS = 24
_MOST_SHORT_PASSES = 1 << 24


class _Pass(NamedTuple):
    again: bool | Value
    carried: Any
    index: Any
    # The carried sizes and storages as they are at its start.
    sizes: dict[int, Size]
    stored: dict[Storage, StorageState]
    # The carried containers as they are at its start, by the ids of their forms.
    containers: dict[int, Copies]
    # Those from before the loop whose copies it has changed.
    superseded: list[Any]


class _Settled(NamedTuple):
    """The forms of a loop's result and variables, and the storages it wrote or their positions."""

    forms: list[Form | None]
    storages: list[Storage | int]


def loop(
    first: bool | Value,
    step: Step,
    initial: Any,
    roots: Sequence[Any],
    *,
    count: Size | None = None,
    dead: Collection[str] = (),
) -> Any:
    """Run `step` if `first`, and again while it says so, at most `count` times.

    A counted loop is entered unless `count` is 0, and so takes True for `first`. The step
    may change only the Python state that `roots` lead to, and carries that, except for the
    variables named in `dead`. Gives the last result.
    """
    context = current_context()
    if count is not None:
        first = active_trace().at_most(1, count)
    if first is False:
        return initial
    context.loop_depth += 1
    try:
        return _Loop(first, step, initial, roots, count, dead).settle()
    finally:
        context.loop_depth -= 1
        if not context.loop_depth:
            context.settled.clear()


def both(*conditions: bool | Value) -> bool | Value:
    """Whether all of them hold."""
    traced = [Term(condition) for condition in conditions if isinstance(condition, Value)]
    return all(conditions) and (not traced or reduce(Term.__and__, traced).value)


class _Loop:
    def __init__(
        self,
        first: bool | Value,
        step: Step,
        initial: Any,
        roots: Sequence[Any],
        count: Size | None,
        dead: Collection[str],
    ) -> None:
        self.first, self.step, self.roots, self.count = first, step, roots, count
        self.snapshot = Snapshot([*roots, initial])
        self.crossing = Crossing(self.snapshot)
        self.initial: dict[Any, Any] = {RESULT: initial}
        variables = self.snapshot.variables
        self.dead = {variables[name] for name in dead if name in variables}

    def settle(self) -> Any:
        for storage in self.snapshot.storages:
            if storage.region.open:
                aliases.catch_up(storage)
        crossing, key = self.crossing, self._key()
        crossing.widen(self.initial, None)
        if key in crossing.context.settled:
            self._recall(crossing.context.settled[key])
        entry = crossing.pack(self.initial)
        copies = list(crossing.context.copies)
        for _ in range(_MOST_ATTEMPTS):
            # Those that an earlier attempt made have gone with it.
            crossing.context.copies = list(copies)
            block, extent = Block(self._new_types()), crossing.extent
            body = Path(self.snapshot, partial(self._pass, block, entry), block)
            if body.error:
                return self._first_pass_raises()
            end = self._end_of(body)
            if end is None:
                entry = crossing.pack(self.initial)
                continue
            with body.resumed():
                last = crossing.pack(end, body)
            if crossing.extent == extent:
                crossing.context.settled[key] = self._summary()
                return self._emit(body, entry, last)
        raise TraceError(
            "the types of the values that this loop carries change with every pass",
            "Give them their final types and shapes before the loop.",
        )

    def _new_types(self) -> list[TensorType]:
        counter = [] if self.count is None else [scalar_type(INT64)]
        return counter + self.crossing.new_types()

    def _emit(self, body: Path, entry: Packed, last: Packed) -> Any:
        trace, crossing = active_trace(), self.crossing
        again, counter = body.result.again, []
        with body.resumed():
            if self.count is not None:
                again = both(again, trace.at_most(body.result.index + 2, self.count))
                counter = [trace.size_value(body.result.index + 1)]
            trace.add(control.yield_, [_as_value(again), *counter, *crossing.graph_values(last)])
        counter = [trace.size_value(0) for _ in counter]
        operands = [_as_value(self.first), *counter, *crossing.graph_values(entry)]
        attrs = {} if self.count is None else {"counted": True, "short": _is_short(self.count)}
        op = trace.add(control.while_, operands, self._new_types(), [body.region.block], **attrs)

        origins = [last] if self.first is True else [entry, last]
        # A recalled storage may turn out not to change, and an argument must then not be written.
        idle = {x: x.value for x, start in body.result.stored.items() if body.storages[x] == start}
        sizes = self._final_sizes(body, entry, last)
        result, unpacker = crossing.unpack(op.results[len(counter) :], origins, sizes)
        for position, size in last.packer.sizes.items():
            # A list that only grows is then known not to be empty, if it did not start so.
            start = entry.packer.sizes.get(position)
            if start is not None and is_nonnegative(size - body.result.sizes[position]):
                trace.facts.assume(unpacker.sizes[position] - start)
        for storage, value in idle.items():
            storage.value = value
        if self.first is True:
            origins.append(self._passed_through(body, entry, last))
        self._verify_next_pass(body, last)
        crossing.record_copies(origins, unpacker)
        gone = {id(original): Copies.of(original) for original in body.result.superseded}
        crossing.context.superseded += gone.values()
        # Only the groups that have just been made for them, since an older one is another name.
        fresh = {(id(x), id(unpacker.copies.get(id(form)))) for form, x in entry.packer.originals}
        crossing.context.copies = [
            x for x in crossing.context.copies if x.ids[0] not in gone or x.ids not in fresh
        ]
        for variable in self.dead:
            variable.set(DEAD)
        return result

    def _verify_next_pass(self, body: Path, last: Packed) -> None:
        """It must not change a container that it gets as a copy of one with another name."""
        for form, original in last.packer.originals:
            start = body.result.containers.get(id(form))
            if start is None or start.are_unchanged():
                continue
            others = {id(x) for other, x in last.packer.originals if other is not form}
            kin = _kin(original, self.crossing.context.copies)
            if kin is None or any(self.snapshot.predates(x) or id(x) in others for x in kin):
                raise start.refusal

    def _passed_through(self, body: Path, entry: Packed, last: Packed) -> Packed:
        """`entry`, with only those of its containers that a pass may hand on."""
        copied = (member for group in self.crossing.context.copies for member in group.ids)
        handed_on = {*copied, *(id(x) for _, x in last.packer.originals)}
        starts, packer = body.result.containers, Packer()
        packer.originals = [
            (form, original)
            for form, original in entry.packer.originals
            if id(form) in starts and starts[id(form)].ids[0] in handed_on
        ]
        return entry._replace(packer=packer)

    def _pass(self, block: Block, entry: Packed) -> _Pass:
        trace, arguments, index = active_trace(), block.arguments, None
        if self.count is not None:
            index, arguments = trace.bind(arguments[0], "i"), arguments[1:]
            trace.facts.assume(self.count - 1 - index)
        carried, unpacker = self.crossing.unpack(arguments, (), {})
        stored = {x: self.crossing.context.state(x) for x in self.crossing.storages}
        copies = list(self.crossing.copies([entry], unpacker))
        containers = {key: Copies.of(each) for key, each in unpacker.copies.items()}
        again, result = self.step(index, carried)
        state.end_region()
        superseded = [x.contents[0][0] for x in copies if not self._are_alike(x)]
        return _Pass(again, result, index, unpacker.sizes, stored, containers, superseded)

    def _are_alike(self, copies: Copies) -> bool:
        """A pass may change its copy of a container that it reaches by one variable alone."""
        if copies.are_unchanged():
            return True
        trace, (original, _), *others = active_trace(), *copies.contents
        is_named = any(original is self.snapshot.initial[x] for x in self._variables())
        is_alone = is_named and id(original) not in self.snapshot.met_again
        if not (is_alone and others and trace.may_split_containers):
            raise copies.refusal
        trace.has_split_containers = True
        return False

    def _end_of(self, body: Path) -> dict[Any, Any] | None:
        """The carried values at the end of `body`, or None if they have needed wider forms."""
        changed = (place for place in body.changes if place not in self.dead)
        added = {x: self.snapshot.initial[x] for x in changed if x not in self.initial}
        self.initial.update(added)
        self.crossing.widen(added, None)
        end = {key: body.changes.get(key, value) for key, value in self.initial.items()}
        end[RESULT] = body.result.carried
        if self.crossing.widen(end, body.region) or added:
            # This saves an attempt. But a buffer that is swapped is written through its copy from
            # now on, and carrying the original too would bring that up to date in every pass.
            carried = {x.storage for x in self.initial.values() if type(x) is TracedArray}
            self.crossing.storages.update({x: None for x in body.written if x not in carried})
            return None
        return end

    def _final_sizes(self, body: Path, entry: Packed, last: Packed) -> dict[int, Size]:
        """The carried sizes whose values after the loop are known before it."""
        sizes, inner = {}, body.region.symbols
        for position, size in last.packer.sizes.items():
            start, growth = entry.packer.sizes.get(position), size - body.result.sizes[position]
            if self.first is True and inner.isdisjoint(symbols_of([size])):
                sizes[position] = size
            elif start is not None and inner.isdisjoint(symbols_of([growth])):
                if growth == 0:
                    sizes[position] = start
                elif body.result.again is True and self.count is not None:
                    sizes[position] = start + growth * self.count
        return sizes

    def _first_pass_raises(self) -> Any:
        """A body that raises whatever it carries does so in its first pass."""

        def first_pass() -> None:
            self.step(None if self.count is None else 0, self.initial[RESULT])
            raise TraceError(
                "the body of this loop raises an exception when its variables are traced values",
                "Call the code that needs Python values outside the loop.",
            )

        return branch(self.first, first_pass, lambda: self.initial[RESULT], self.roots)

    def _variables(self) -> list[Any]:
        return [place for place in self.snapshot.initial if type(place) is Variable]

    def _key(self) -> Hashable:
        """Equal for the same loop in another attempt at a loop around it, if the types are."""
        values = (self.snapshot.initial[variable] for variable in self._variables())
        return *map(id, self.snapshot.codes), len(self.snapshot.storages), *map(_outline, values)

    def _summary(self) -> _Settled:
        keys, storages = [RESULT, *self._variables()], list(self.snapshot.storages)
        return _Settled(
            [self.crossing.forms.get(key) for key in keys],
            [storages.index(x) if x in storages else x for x in self.crossing.storages],
        )

    def _recall(self, settled: _Settled) -> None:
        """Start from what this loop needed in the last attempt at a loop around it."""
        symbols, storages = _symbols_in_scope(), list(self.snapshot.storages)
        keys: list[Any] = [RESULT, *self._variables()]
        for key, form in zip(keys, settled.forms, strict=True):
            if form is not None and form.is_portable(symbols):
                self.initial.setdefault(key, self.snapshot.initial.get(key))
                self.crossing.widen({key: self.initial[key]}, None)
                self.crossing.cover(key, form)
        for each in settled.storages:
            storage = storages[each] if isinstance(each, int) else each
            if storage.region.open:
                self.crossing.storages[storage] = None


def _kin(container: Any, groups: Sequence[Copies]) -> list[Any] | None:
    """All that may be one object with `container`, or None if they are not all known."""
    found = [container]
    for member in found:
        for group in (x for x in groups if id(member) in x.ids):
            if len(group.contents) == 1:
                return None
            found += [x for x, _ in group.contents if not any(x is y for y in found)]
    return found


def _symbols_in_scope() -> set[str]:
    trace = active_trace()
    symbols = set(symbols_of(size for x in trace.root.block.arguments for size in x.shape))
    region: Region | None = trace.region
    while region is not None:
        symbols |= region.symbols
        region = region.parent
    return symbols


def _is_short(count: Size) -> bool:
    """Whether `count` is at most a few million more than some size of an input."""
    trace = active_trace()
    sizes = {n for x in trace.root.block.arguments for n in x.shape}
    return any(trace.facts.proves(size + _MOST_SHORT_PASSES - count) for size in {0, *sizes})


def _outline(value: Any) -> object:
    """The type of `value`, without the symbols and objects that differ between attempts."""
    if type(value) is Choice:
        return tuple(map(_outline, value.options))
    if isinstance(value, Traced):
        shape, dtype = value.type
        return value.__class__, dtype.str, *(None if isinstance(n, Symbolic) else n for n in shape)
    return type(value)


def _as_value(condition: bool | Value) -> Value:
    return condition if isinstance(condition, Value) else active_trace().constant(condition)
