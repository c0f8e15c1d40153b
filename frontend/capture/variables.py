"""The variables that one trace reaches or creates.

Traced code holds the real Variable, which asks here for its memory. That is a captured array
like any other, so writes to it pass through branches and loops and are made in place.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.guards import Guard
from graphkiln.frontend.capture.sources import Source, fixed
from graphkiln.frontend.capture.stand_ins import subject_of
from graphkiln.frontend.capture.tables import SlotTable, Table
from graphkiln.frontend.errors import ConcreteValueError, TraceError, user_location
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state import access, deferred
from graphkiln.frontend.state.variable import CONTENTS, Variable
from graphkiln.frontend.tensor.backend import without_gradient
from graphkiln.frontend.trace import Region
from graphkiln.frontend.values import Storage, Traced, TracedArray
from graphkiln.ir.core import Array, Location, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import marks

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

T = TypeVar("T")

# Each callback gets a copy of the updated variables that are no larger.
_MOST_ELEMENTS_PASSED = 16


class CreationError(TraceError, ValueError):
    """A function creates a variable where it may not."""

    def __init__(self, cause: str, way_out: str = "", location: Location | None = None) -> None:
        way_out = way_out or (
            "Create it outside the function, or only if it does not exist yet:\n"
            "    if self.v is None:\n"
            "        self.v = gk.Variable(...)\n"
            "Build layers and optimizers beforehand with layer.build(input_shape) and "
            "optimizer.build(variables)."
        )
        super().__init__(cause, way_out, location)

    def __reduce__(self) -> tuple[Any, ...]:
        return CreationError, (self.cause, self.way_out, self.location)


class Creation(NamedTuple):
    """`initial` is None if the variable holds its initial value already.

    `state` has the contents of the other variables at that moment.
    """

    variable: Variable
    initial: Value | None
    state: dict[Storage, Value]
    region: Region
    location: Location | None


class _Callback(NamedTuple):
    """`updated` has the ids of what may be updated before it: also later in its `outermost` loop.

    `changed` has their positions.
    """

    outermost: Region
    updated: set[int]
    changed: set[int]


class Variables:
    """`creation_ban` says why no variable may be created, unless it is None."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._memory: dict[int, TracedArray] = {}
        self._arguments: dict[int, Value] = {}
        self._are_told_apart = False
        self._ends: Counter[Location | None] = Counter()
        self._callbacks: list[_Callback] = []
        # Where the variables are among the objects that callbacks get.
        self._positions: dict[int, int] = {}
        self._used: set[int] = set()
        # The ids of the new variables that have not been used yet.
        self._untouched: set[int] = set()
        self.creation_ban: str | None = None
        self.created: list[Creation] = []
        # The ids of the variables that have been updated, once for each update.
        self.updated: list[int] = []
        # Is told of the end of each arm and loop body, by a key that is the same in other traces.
        self.on_region_end: Callable[[Hashable], None] = lambda _: None

    def source(self, variable: Variable, name: str | None = None) -> Source:
        """A variable that library code holds, or that the trace made, is at a fixed address."""
        if id(variable) not in self._capture.origins:
            self._capture.value(variable, fixed(variable, name or variable._name))
        return self._capture.origins[id(variable)][2]

    def memory(self, variable: Variable, *, writing: bool = False) -> TracedArray:
        if writing:
            self._restore_if_new(variable)
        if id(variable) not in self._memory:
            source, real = self.source(variable), variable._contents
            self._memory[id(variable)] = self._capture.inputs.array(
                real, source.attribute(CONTENTS, source.name), TensorSpec.from_tensor(real)
            )
            self._arguments[id(variable)] = self._memory[id(variable)].storage.value
        if writing:
            self.updated.append(id(variable))
            for callback in self._callbacks:
                if callback.outermost.depth and callback.outermost.open:
                    callback.updated.add(id(variable))
        return self._memory[id(variable)]

    def _restore_if_new(self, variable: Variable) -> None:
        """By its first use it has its place, which no assignment tells of if that is in a list."""
        if id(variable) in self._untouched:
            self._untouched.remove(id(variable))
            reached = self._capture.origins.values() if access.expectant else ()
            for owner in [x for x, real, _ in reached if id(real) in access.expectant]:
                deferred.deliver(owner)

    def at_entry(self, variable: Variable) -> Value:
        """The argument of the graph that holds the variable's contents when a call starts."""
        self.memory(variable)
        return self._arguments[id(variable)]

    def read(self, variable: Variable) -> Value:
        """An assignment has no gradient, so that of each read belongs to the variable itself."""
        self._restore_if_new(variable)
        value, first = self.memory(variable).read(), self.at_entry(variable)
        if value is first or kind_of(value.dtype) not in "fc":
            return value
        return self._capture.trace.emit(marks.redirect_gradient, value, first)

    def fields(self, variable: Variable) -> Table:
        return self._capture.table(SlotTable, variable, self.source(variable))

    def pin(self, variable: Variable) -> None:
        self._capture.guard(guards.IS, self.source(variable), variable)

    def tell_apart(self) -> None:
        """The trace is right only for calls in which different variables are still different."""
        self._are_told_apart = True

    def protected(
        self,
        callback: Callable[[Sequence[Array]], T],
        operands: list[Traced],
        callee: str,
        way_out: str,
    ) -> Callable[[Sequence[Array]], T]:
        """`callback`, which may not update what the call uses. Of what the call has updated it may
        read the small variables, whose values are added to the `operands`.
        """
        region, state = self._capture.trace.region, self._capture.callbacks.state
        while region.depth > 1 and region.parent is not None:
            region = region.parent
        updated, first = dict.fromkeys(self.updated), len(operands)
        small = [key for key in updated if self._memory[key].size <= _MOST_ELEMENTS_PASSED]
        operands += (without_gradient(self._memory[key]) for key in small)
        passed, used, changed = [*map(self._position, small)], self._used, set[int]()
        self._callbacks.append(record := _Callback(region, set(updated), changed))
        self._note_positions([record])

        def call(arrays: Sequence[Array]) -> T:
            outer, values = access.waiting.holds, dict(zip(passed, arrays[first:], strict=True))
            hold = access.Hold(state.outer, used, changed, values, callee, way_out)
            access.waiting.holds = (*outer, hold) if used else outer
            try:
                return callback(arrays)
            finally:
                access.waiting.holds = outer

        return call

    def _position(self, key: int) -> int:
        if key not in self._positions:
            self._positions[key] = self._capture.callbacks.position(self._capture.origins[key][2])
        return self._positions[key]

    def _note_positions(self, callbacks: Sequence[_Callback]) -> None:
        for callback in callbacks:
            self._used.update(map(self._position, self._memory))
            callback.changed.update(map(self._position, callback.updated))

    def reached(self) -> dict[Source, bool]:
        """The variables whose memory the call uses, and whether it writes to each."""
        updated, origins = set(self.updated), self._capture.origins
        return {origins[key][2]: key in updated for key in self._memory}

    def finish(self) -> None:
        self._note_positions(self._callbacks)
        if self._are_told_apart:
            self._guard_distinct()

    def _guard_distinct(self) -> None:
        """A call finds by itself that a written variable has become one with another input."""
        written = {id(entry.real) for entry in self._capture.inputs.entries if entry.written}
        reached = (x for x in self._capture.origins.values() if type(x[0]) is Variable)
        sources = tuple(source for x, _, source in reached if id(x._contents) not in written)
        if len(sources) > 1 and not all(source.is_fixed for source in sources):
            self._capture.guards.append(Guard(guards.THAT, sources, guards.all_distinct))

    def attributes_with_state(
        self, owner: Any, holds_state: Callable[[Any], bool]
    ) -> dict[str, Any]:
        """Of the other attributes, the trace learns only that they hold no variables."""
        capture = self._capture
        table = capture.attributes.instance_table(subject_of(owner))
        capture.guard(guards.KEYS, table.source, tuple(table.real), always=True)
        for name, real in table.real.items():
            if name in table.found or name in table.values:
                continue
            if holds_state(real):
                table.get(name)
            elif isinstance(real, (list, tuple, dict)):
                stateless = functools.partial(_lacks, holds_state)
                capture.guard(guards.THAT, table.source.item(name, table.name(name)), stateless)
            else:
                capture.guard(guards.TYPE, table.source.item(name, table.name(name)), type(real))
        return {x: table.values[x] for x in (*table.real, *table.values) if x in table.values}

    def create(self, variable: Variable, value: Any) -> None:
        """Give a new variable its memory. A traced `value` is written to it by the call."""
        if self.creation_ban is not None:
            raise CreationError(f"the variable {variable._name!r} {self.creation_ban}")
        initial = None
        if isinstance(value, Traced):
            initial = value.read()
            if not all(isinstance(size, int) for size in initial.shape):
                raise ConcreteValueError(
                    f"the shape of the variable {variable._name!r} is not known until run time",
                    "Give its initial value sizes that are the same in every call.",
                )
            if (value := value.known()) is not None:
                initial = None
        shape: Any = initial and initial.shape
        contents = np.array(value, order="C") if initial is None else np.zeros(shape, initial.dtype)
        variable._contents = contents
        self._untouched.add(id(variable))
        state = {x.storage: x.storage.value for x in self._memory.values()}
        region = self._capture.trace.region
        self.created.append(Creation(variable, initial, state, region, user_location()))
        if initial is not None:
            self.memory(variable).write(initial)

    def reinitialise(self, variable: Variable, contents: Array) -> bool:
        """Replace the initial value, if the variable is new and still has it."""
        for position, creation in enumerate(self.created):
            if creation.variable is variable and id(variable) not in self.updated:
                self._untouched.discard(id(variable))
                variable._contents[...] = contents
                if creation.initial is not None:
                    self.memory(variable).write(initial := self._capture.trace.constant(contents))
                    self.created[position] = creation._replace(initial=initial)
                return True
        return False

    def end_region(self) -> None:
        location = user_location()
        self._ends[location] += 1
        self.on_region_end((location, self._ends[location]))


def _lacks(holds_state: Callable[[Any], bool], container: Any) -> bool:
    return not holds_state(container)
