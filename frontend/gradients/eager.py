"""Recording outside a trace: a list of steps, which a gradient walks backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphkiln.frontend.function import eager
from graphkiln.frontend.gradients.recorder import Recorder
from graphkiln.frontend.state.variable import Variable, readers
from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.recording import Recorded, Step
from graphkiln.frontend.tensor.tensor import Tensor, TensorLike


class EagerRecorder(Recorder):
    def __init__(self, *, watches_accessed: bool) -> None:
        super().__init__(watches_accessed=watches_accessed)
        self._steps: list[Step] = []
        self._followed: dict[int, Recorded] = {}
        # Each read of a variable is an array of its own, whatever was assigned in between.
        self._reads: dict[int, list[Recorded]] = {}

    def follows(self, array: object) -> bool:
        return id(array) in self._followed

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self._followed.update((id(x), x) for x in step.outputs if x is not None)

    def _watch_tensor(self, tensor: Tensor) -> None:
        if type(tensor._follower) is not Recorded:
            tensor._follower = Recorded(tensor._value, has_tensor=True)
        self._followed[id(tensor._follower)] = tensor._follower

    def _on_read(self, variable: Variable, array: Any) -> Any:
        if self not in recording.eager_tapes() or not self.notices(variable):
            return array
        return self._note_read(variable, array if type(array) is Recorded else Recorded(array))

    def _note_read(self, variable: Variable, read: Recorded) -> Recorded:
        self._reads.setdefault(id(variable), []).append(read)
        self._followed[id(read)] = read
        return read

    def start(self) -> None:
        recording.thread.tapes += (self,)
        readers.hooks.append(self._on_read)
        eager.count_watchers(1)

    def stop(self) -> None:
        recording.thread.tapes = tuple(x for x in recording.thread.tapes if x is not self)
        readers.hooks.remove(self._on_read)
        eager.count_watchers(-1)

    def _arrays_of(self, source: TensorLike) -> list[Any]:
        if isinstance(source, Tensor):
            return [source._follower] if self.follows(source._follower) else []
        return self._reads.get(id(source), [])

    def gradients(
        self, seeds: Sequence[tuple[TensorLike, Any]], sources: Sequence[TensorLike]
    ) -> list[Any]:
        grads: dict[int, Any] = {}

        def add(array: Any, grad: Any) -> None:
            grads[id(array)] = grads[id(array)] + grad if id(array) in grads else grad

        for target, seed in seeds:
            if isinstance(target, Variable) and id(target) in self.variables:
                self._note_read(target, Recorded(target.numpy()))
            for array in self._arrays_of(target)[-1:]:
                add(array, seed)
        asked = [list(self._arrays_of(source)) for source in sources]
        kept = {id(x) for arrays in asked for x in arrays}
        active, steps = set(kept), []
        for step in self._steps:
            if not active.isdisjoint(map(id, step.inputs)):
                steps.append(step)
                active.update(id(x) for x in step.outputs if x is not None)
        for pullback, inputs, outputs in reversed(steps):
            given = [grads.get(id(x)) if id(x) in kept else grads.pop(id(x), None) for x in outputs]
            if any(grad is not None for grad in given):
                wanted = [id(x) in active for x in inputs]
                for array, grad in zip(inputs, pullback(inputs, wanted, given), strict=True):
                    if grad is not None:
                        add(array, grad)
        parts = ([grads[id(x)] for x in arrays if id(x) in grads] for arrays in asked)
        return [reduce(np.add, each) if each else None for each in parts]

    def stacked(
        self, count: Any, rows: Callable[[Any], list[Any]], sources: Sequence[TensorLike]
    ) -> list[Any]:
        if not count:
            return [np.zeros((0, *x.shape), x.dtype) for x in sources]
        columns = zip(*map(rows, range(count)), strict=True)
        return [None if column[0] is None else np.stack(column) for column in columns]
