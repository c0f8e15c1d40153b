"""Roughly how long the ops of an entry function take, in nanoseconds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Func, Op
from graphkiln.ir.graph import control, elementwise, sources
from graphkiln.ir.loops import ops
from graphkiln.ir.sizes import Size, evaluate, substitute, symbols_of
from graphkiln.ir.target import Target
from graphkiln.lowering.loops.schedule import native_lanes
from graphkiln.lowering.work import work_in

_SCALAR_INSTRUCTION, _VECTOR_INSTRUCTION = 0.3, 0.2
# To hand tasks over, and their results back.
HANDOVER = 1000.0
# Beyond this, a kernel's own tasks keep the threads busier than any neighbour could.
_LONGEST_SMALL_KERNEL = 25_000
# What an open size is taken to be, for a kernel that splits itself by it. See `Durations.limits`.
_SMALL_SIZE = 32
_TASK = 2500


class Duration(NamedTuple):
    """On one thread, and if kernels may use them all. What is not `known` counts as nothing."""

    alone: float = 0
    shared: float = 0
    known: bool = True
    # Whether it holds a kernel that should have all the threads.
    wide: bool = False


def in_sequence(parts: Iterable[Duration]) -> Duration:
    alone, shared, known, wide = Duration()
    for part in parts:
        alone, shared = alone + part.alone, shared + part.shared
        known, wide = known and part.known, wide or part.wide
    return Duration(alone, shared, known, wide)


class Durations:
    """`kernels` has each as a `kernel` and a `loops` function. `sizes` are those of the entry."""

    def __init__(
        self, kernels: Mapping[str, tuple[Func, Func]], sizes: Iterable[str], target: Target
    ) -> None:
        self._guesses = dict.fromkeys(sizes, _SMALL_SIZE)
        self._limits: dict[Op, tuple[Size, int]] = {}
        self._kernels, self._target = kernels, target
        self._profiles: dict[str, tuple[Size, float, int | None]] = {}
        self._found: dict[Op, Duration] = {}

    def __call__(self, op: Op) -> Duration:
        if op not in self._found:
            self._found[op] = self._of(op)
        return self._found[op]

    def limits(self, outer: Op) -> list[tuple[Size, int]]:
        """The work of each kernel in `outer` that was guessed to be small, and the most that is."""
        return [self._limits[op] for op in outer.walk() if op in self._limits]

    def _of(self, op: Op) -> Duration:
        if op.kind is kernel.launch:
            return self._of_launch(op)
        if op.kind not in (control.if_, control.while_):
            work = work_in([op])
            time = work * _SCALAR_INSTRUCTION if isinstance(work, int) else 0
            return Duration(time, time)
        parts = [in_sequence(map(self, region.ops)) for region in op.regions]
        both = in_sequence(parts)
        if op.kind is control.if_:
            if not any(x.kind in (kernel.launch, control.while_) for x in op.walk()):
                return min(parts)
        elif (passes := _passes(op)) is not None:
            return both._replace(alone=both.alone * passes, shared=both.shared * passes)
        return Duration(known=False, wide=both.wide or both.shared < both.alone)

    def _of_launch(self, launch: Op) -> Duration:
        source, lowered = self._kernels[name := launch.attrs["callee"].name]
        if name not in self._profiles:
            self._profiles[name] = work_in(source.body.ops), *self._pace_and_tasks(source, lowered)
        work, pace, tasks = self._profiles[name]
        work = substitute(
            work, dict(zip(source.attrs["sizes"], launch.attrs["sizes"], strict=True))
        )
        if tasks is None and not isinstance(work, int) and symbols_of([work]) <= set(self._guesses):
            self._limits[launch] = work, int(_LONGEST_SMALL_KERNEL / pace)
            work = evaluate(work, self._guesses)
            tasks = max(int(min(work, 1 << 62) * pace / _TASK), 1)
        if not isinstance(work, int) or tasks is None:
            return Duration(known=False, wide=tasks != 1)
        alone = min(work, 1 << 62) * pace
        if tasks == 1:
            return Duration(alone, alone)
        shared = alone / min(tasks, self._target.threads) + HANDOVER
        return Duration(alone, shared, wide=alone > _LONGEST_SMALL_KERNEL)

    def _pace_and_tasks(self, source: Func, lowered: Func) -> tuple[float, int | None]:
        """The time of a unit of work, and the most tasks at once if that is known."""
        has_vectors, counts = source.body.ops[0].kind in kernel.SCHEDULED, []
        for op in lowered.body.walk():
            has_vectors = has_vectors or op.kind in (ops.vector_load, ops.vector_store)
            if op.kind is ops.parallel:
                counts.append(op.operands[1].producer)
        known = [x.attrs["value"].bits for x in counts if x and x.kind is ops.constant]
        tasks = max([1, *known]) if len(known) == len(counts) else None
        if not has_vectors:
            return _SCALAR_INSTRUCTION, tasks
        return _VECTOR_INSTRUCTION / native_lanes(source.body.ops, self._target), tasks


def _passes(loop: Op) -> int | None:
    """A counted loop's counter starts at zero, and is compared with the count."""
    test = loop.regions[0].yielded[0].producer
    if (
        loop.attrs.get("counted")
        and test
        and test.kind in (elementwise.less, elementwise.less_equal)
    ):
        count = test.operands[1].producer
        if count and count.kind is sources.constant and count.result.dtype.kind in "iu":
            return max(int(count.attrs["value"]), 0)
    return None
