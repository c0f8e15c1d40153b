"""Recording in a trace. The graph has every op, so a tape only notes which ones do not count."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.guards import Guard
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.gradients.builder import GradientBuilder
from graphkiln.frontend.gradients.recorder import Recorder
from graphkiln.frontend.state.variable import Variable, readers, traced_variables
from graphkiln.frontend.tensor.backend import read_only, xp
from graphkiln.frontend.tensor.tensor import Tensor, TensorLike, unwrap
from graphkiln.frontend.trace import Region, Trace, active_trace, current_trace
from graphkiln.frontend.values import Traced, TracedArray, View, as_array
from graphkiln.ir.autodiff.flow import Flow, forward_ops, is_differentiable
from graphkiln.ir.core import Op, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import marks, sources


class _Watched(NamedTuple):
    """What a Tensor stands for from a `watch` on, for as long as that is in scope."""

    array: TracedArray
    earlier: Any

    def instead_of(self, array: Any) -> Any:
        if self.array.region.open and self.array.region.trace is current_trace():
            return self.array
        return array if self.earlier is None else self.earlier.instead_of(array)


class Tapes:
    """What the tapes of one trace share."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.recording: list[TraceRecorder] = []
        # The ops that only give a watched value its name, which every tape sees through.
        self.names: set[Op] = set()
        self._anchors: dict[int, Value] = {}
        self._of_tensors: set[Value] = set()

    @staticmethod
    def of(trace: Trace) -> Tapes:
        trace.tapes = tapes = trace.tapes or Tapes(trace)
        return tapes

    def named(self, value: Value) -> Value:
        result = self.trace.emit(marks.identity, value)
        self.names.add(self.trace.builder.block.ops[-1])
        return result

    def anchor(self, variable: Variable) -> Value:
        """The value whose gradient is the sum over the recorded reads of `variable`."""
        if id(variable) not in self._anchors:
            variables = traced_variables()
            assert variables is not None
            with self.trace.builder.inside(self.trace.root.block):
                self._anchors[id(variable)] = self.named(variables.at_entry(variable))
        return self._anchors[id(variable)]

    def on_read(self, variable: Variable, array: Any) -> Any:
        if current_trace() is not self.trace:
            return array
        noticed = [recorder.notices(variable) for recorder in self.recording]
        if not any(noticed):
            return array
        value = self.trace.emit(marks.redirect_gradient, array.read(), self.anchor(variable))
        for recorder, has_noticed in zip(self.recording, noticed, strict=True):
            if not has_noticed:
                recorder.ignored.add(self.trace.builder.block.ops[-1])
        return read_only(TracedArray.of(value))

    def for_new_tensor(self, array: Traced) -> Traced:
        """Each Tensor has its own gradient, so it needs a value of its own, made when it is."""
        if array.region is not self.trace.region or kind_of(array.type.dtype) not in "fc":
            return array
        value, ops = array.read(), self.trace.builder.block.ops
        if value.producer is None or value.producer.kind is not sources.constant:
            if value in self._of_tensors or not ops or value.producer is not ops[-1]:
                value = self.trace.emit(marks.identity, value)
            self._of_tensors.add(value)
        return TracedArray.of(value) if isinstance(array, TracedArray) else as_array(array)


def _twins(watched: Sequence[object]) -> dict[int, list[Value]]:
    """By the id of each Tensor, the other inputs that are the same Tensor for the caller."""
    capture = current_capture()
    origins = capture.origins if capture else {}
    outer = [x for x in watched if type(x) is Tensor and id(x) in origins]
    kinds = {(x.dtype, x.ndim) for x in outer}
    alike = [
        x for x in origins.values() if type(x[0]) is Tensor and (x[0].dtype, x[0].ndim) in kinds
    ]
    if capture is None or len(alike) < 2:
        return {}
    held, reals, sources = zip(*alike, strict=True)
    if not any(guard.sources == sources and guard.check is guards.THAT for guard in capture.guards):
        capture.guards.append(Guard(guards.THAT, sources, partial(_repeat_as, _repeats(reals))))
    return {
        id(x): [
            as_array(other._value).read()
            for other, real in zip(held, reals, strict=True)
            if real is origins[id(x)][1] and other is not x
        ]
        for x in outer
    }


def _repeats(objects: Sequence[object]) -> list[int]:
    numbers: dict[int, int] = {}
    return [numbers.setdefault(id(x), len(numbers)) for x in objects]


def _repeat_as(pattern: list[int], *objects: object) -> bool:
    return _repeats(objects) == pattern


def _open_regions(trace: Trace) -> list[Region]:
    regions = [trace.region]
    while (parent := regions[-1].parent) is not None:
        regions.append(parent)
    return regions[::-1]


class TraceRecorder(Recorder):
    """Unless it `follows_arrays`, a gradient ends where a Tensor becomes a plain array."""

    def __init__(self, *, watches_accessed: bool, follows_arrays: bool = False) -> None:
        super().__init__(watches_accessed=watches_accessed)
        self.tapes = Tapes.of(active_trace())
        self.ignored: set[Op] = set()
        self._follows_arrays = follows_arrays
        self._regions = [active_trace().region]
        self._watched: dict[int, tuple[object, Value]] = {}
        # The ops that there were when recording last stopped. None while it goes on.
        self._before_pause: set[Op] | None = set()

    def _ops(self) -> Iterator[Op]:
        return forward_ops(op for x in _open_regions(self.tapes.trace) for op in x.block.ops)

    def _ignore_the_pause(self) -> None:
        if self._before_pause is not None:
            self.ignored.update(op for op in self._ops() if op not in self._before_pause)

    def _forget_views(self) -> None:
        """A view that was read on one side of a pause has to be read again on the other."""
        self.tapes.trace.forget(lambda key: type(key) is tuple and type(key[-1]) is View)

    def start(self) -> None:
        self._ignore_the_pause()
        self._before_pause = None
        self._forget_views()
        self._regions.append(self.tapes.trace.region)
        if not self.tapes.recording:
            readers.hooks.append(self.tapes.on_read)
        self.tapes.recording.append(self)

    def stop(self) -> None:
        self._before_pause = set(self._ops())
        self._forget_views()
        self.tapes.recording.remove(self)
        if not self.tapes.recording:
            readers.hooks.remove(self.tapes.on_read)

    def name(self, watched: object, value: Value) -> Value:
        """A new value to use for `watched` from here on, whose gradient can be asked for."""
        self._watched[id(watched)] = watched, self.tapes.named(value)
        self._regions.append(self.tapes.trace.region)
        return self._watched[id(watched)][1]

    def _watch_tensor(self, tensor: Tensor) -> None:
        if id(tensor) not in self._watched:
            value = self.name(tensor, as_array(unwrap(tensor)).read())
            tensor._follower = _Watched(read_only(TracedArray.of(value)), tensor._follower)

    def _value(self, x: object, *, is_source: bool) -> Value:
        if isinstance(x, Variable):
            return self.tapes.anchor(x)
        if is_source and id(x) in self._watched:
            return self._watched[id(x)][1]
        # A source that is not watched is what it was before any other tape watched it.
        return as_array(x._value if is_source and isinstance(x, Tensor) else x).read()

    def gradients(self, seeds: Sequence[tuple[Any, Any]], sources: Sequence[Any]) -> list[Any]:
        trace, tapes = self.tapes.trace, self.tapes
        pairs = [(self._value(x, is_source=False), as_array(seed).read()) for x, seed in seeds]
        values = [self._value(source, is_source=True) for source in sources]
        watched = [value for _, value in self._watched.values()]
        watched += (tapes.anchor(x) for x in self.variables.values() if kind_of(x.dtype) in "fc")
        twins = _twins([x for x, _ in self._watched.values()])
        watched += (twin for each in twins.values() for twin in each)
        self._ignore_the_pause()
        if not self._follows_arrays:
            self.ignored.update(op for op in self._ops() if op.kind is marks.detach)
        regions = _open_regions(trace)
        blocks = [region.block for region in regions]
        flow = Flow((op for block in blocks for op in block.ops), self.ignored - tapes.names)
        self._check_scope(regions, flow.upstream(target for target, _ in pairs))
        followed = flow.downstream(watched)
        groups = [
            [value, *twins.get(id(source), ())] if value in followed else []
            for source, value in zip(sources, values, strict=True)
        ]
        asked = [value for group in groups for value in group]
        unique = set().union(*(recorder.ignored for recorder in tapes.recording))
        builder = GradientBuilder(trace.region.block, trace.fresh_symbol)
        grads = dict(zip(asked, builder.gradients(blocks, flow, pairs, asked, unique), strict=True))
        parts = ([*map(TracedArray.of, filter(None, map(grads.get, group)))] for group in groups)
        return [reduce(operator.add, each) if each else None for each in parts]

    def _check_scope(self, regions: Sequence[Region], reached: set[Value]) -> None:
        """The graph has to hold all that was recorded, which it does not of an earlier pass."""
        inner = regions[self._regions[0].depth + 1 :]
        carried = (x for region in inner for x in region.block.arguments if is_differentiable(x))
        if not all(region.open for region in self._regions) or not reached.isdisjoint(carried):
            raise TraceError(
                "this gradient depends on what its tape recorded in another branch, or in an "
                "earlier pass of a loop",
                "Open the tape, watch, and ask for the gradient in one block: all around the "
                "branch or loop, or all inside it.",
            )

    def stacked(
        self, count: Any, rows: Callable[[Any], list[Any]], sources: Sequence[TensorLike]
    ) -> list[Any]:
        from graphkiln.frontend.numpy_ops.routines.loops import each

        stacks = [xp.zeros((count, *x.shape), x.dtype) for x in sources]
        unconnected = set()

        def write(number: Any) -> None:
            for position, row in enumerate(rows(number)):
                if row is None:
                    unconnected.add(position)
                else:
                    stacks[position][number] = row

        each(count, write, *stacks)
        return [None if k in unconnected else stack for k, stack in enumerate(stacks)]
