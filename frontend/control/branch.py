"""The one mechanism behind every branch on a traced condition."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from graphkiln.frontend.capture import state
from graphkiln.frontend.control import selects
from graphkiln.frontend.control.context import DEAD, current_context
from graphkiln.frontend.control.crossing import RESULT, Crossing
from graphkiln.frontend.control.failures import raise_at_run_time
from graphkiln.frontend.control.forms import copying_option
from graphkiln.frontend.control.paths import Path
from graphkiln.frontend.control.snapshot import Snapshot
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term
from graphkiln.ir.core import Array, Block, Value
from graphkiln.ir.graph import control
from graphkiln.ir.types import TensorType

_DEEPEST = 120


class TooDeepError(TraceError):
    """Branches nest without end, which no other way of tracing the code around them would cure."""

    def __init__(self) -> None:
        super().__init__(
            "the depth of a recursion depends on traced values",
            "Write it as a loop, or let it end on shapes or Python values.",
        )


def branch(
    condition: bool | Value,
    on_true: Callable[[], Any],
    on_false: Callable[[], Any],
    roots: Iterable[Any] = (),
    dead: Callable[[int], Collection[str]] = lambda arm: (),
    given: Mapping[Value, Array] | None = None,
    *,
    is_written: bool = False,
) -> Any:
    """What `on_true()` or `on_false()` gives, with the changes that it makes.

    The arms may change only the Python state that `roots` lead to. `dead(k)` names the
    variables of those functions that nothing reads after arm `k`. `given` has
    scalars that are known to be constant where the condition is true. A branch that the user has
    written stays one in the graph, and others may become selects.
    """
    if not isinstance(condition, Value):
        return on_true() if condition else on_false()
    trace, snapshot = active_trace(), Snapshot(roots)
    if trace.region.depth > _DEEPEST:
        raise TooDeepError

    def arm(outcome: bool) -> Any:
        trace.assume_condition(condition, outcome)
        return on_true() if outcome else on_false()

    def in_region(outcome: bool) -> Any:
        result = arm(outcome)
        state.end_region()
        return result

    try:
        first = Path(snapshot, partial(in_region, True))
        second = None if first.error else Path(snapshot, partial(in_region, False))
    except RecursionError:
        raise TooDeepError from None
    if second is None:
        _raise_if(condition, first, snapshot)
        return arm(False)
    if second.error:
        has_written = _raise_if((~Term(condition)).value, second, snapshot)
        return arm(True) if has_written else first.keep()
    return _join(condition, (first, second), snapshot, dead, None if is_written else given or {})


def _raise_if(condition: Value, path: Path, snapshot: Snapshot) -> bool:
    """A path that raises needs no join: what follows the branch follows the other arm alone.

    Only its stores and its writes to the caller's arrays outlast it. Tells whether it has written.
    """
    assert path.error is not None
    context = current_context()
    with path.resumed():
        lagging = (storage for storage, behind in context.behind.items() if behind)
        seen = [x for x in dict.fromkeys([*path.written, *lagging]) if x.external]
        written = [storage.read() for storage in seen]
        for place, value in path.changes.items():
            place.set(value)
        try:
            raise_at_run_time(path.error)
        finally:
            snapshot.restore()
    yielded = written, [storage.value for storage in seen]
    arms, types = (path.region.block, Block()), [storage.value.type for storage in seen]
    results = _emit(condition, arms, yielded, types, None if seen else {})
    for storage, value in zip(seen, results, strict=True):
        context.replace(storage, value, context.state(storage)[1], written=True)
    active_trace().review_checks()
    return bool(seen)


def _emit(
    condition: Value,
    arms: Sequence[Block],
    yielded: Sequence[Sequence[Value]],
    types: Sequence[TensorType],
    given: Mapping[Value, Array] | None,
) -> Sequence[Value]:
    trace = active_trace()
    if given is not None and selects.are_cheap(arms, yielded[0]):
        return selects.flatten(condition, arms, yielded, given)
    for arm, values in zip(arms, yielded, strict=True):
        with trace.builder.inside(arm):
            trace.add(control.yield_, values)
    return trace.add(control.if_, [condition], types, arms).results


def _join(
    condition: Value,
    paths: Sequence[Path],
    snapshot: Snapshot,
    dead: Callable[[int], Collection[str]],
    given: Mapping[Value, Array] | None,
) -> Any:
    crossing = Crossing(snapshot)
    changed = {place: snapshot.initial[place] for path in paths for place in path.changes}
    ends: list[dict[Any, Any]] = []
    for arm, path in enumerate(paths):
        unread = (snapshot.variables.get(name) for name in dead(arm))
        buried = {place: DEAD for place in unread if place in changed}
        ends.append({RESULT: path.result, **changed, **path.changes, **buried})
        crossing.widen(ends[-1], path.region)
    detached = list(map(crossing.detach_changed, ends, paths))
    packed, yielded = [], []
    for path, end, originals in zip(paths, ends, detached, strict=True):
        with path.resumed():
            packed.append(crossing.pack(end, path))
        for key, original in originals:
            if form := copying_option(crossing.forms[key], end[key]):
                packed[-1].packer.originals.append((form, original))
    for path, own in zip(paths, packed, strict=True):
        with path.resumed():
            yielded.append(crossing.graph_values(own))
    arms = [path.region.block for path in paths]
    results = _emit(condition, arms, yielded, crossing.new_types(), given)
    agreed = packed[0].packer.sizes.items() & packed[1].packer.sizes.items()
    result, unpacker = crossing.unpack(results, packed, dict(agreed))
    crossing.record_copies(packed, unpacker)
    return result
