"""What a tape needs from the way in which ops are recorded, which differs in a trace."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.tensor import Tensor, TensorLike
from graphkiln.frontend.trace import Trace, current_trace
from graphkiln.ir.floats import kind_of


class Recorder(ABC):
    """With `watches_accessed`, it watches each trainable variable that is read."""

    def __init__(self, *, watches_accessed: bool) -> None:
        self.trace: Trace | None = current_trace()
        self.variables: dict[int, Variable] = {}
        self._watches_accessed = watches_accessed

    def watch(self, watched: TensorLike) -> None:
        if isinstance(watched, Variable):
            self.variables[id(watched)] = watched
        elif isinstance(watched, Tensor) and kind_of(watched.dtype) in "fc":
            self._watch_tensor(watched)

    def notices(self, variable: Variable) -> bool:
        """Whether a read of `variable` is recorded."""
        if self._watches_accessed and id(variable) not in self.variables and variable.trainable:
            self.watch(variable)
        return id(variable) in self.variables and kind_of(variable.dtype) in "fc"

    @abstractmethod
    def _watch_tensor(self, tensor: Tensor) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def gradients(
        self, seeds: Sequence[tuple[TensorLike, Any]], sources: Sequence[TensorLike]
    ) -> list[Any]:
        """An array or None for each source, given an array for each target as its cotangent."""

    @abstractmethod
    def stacked(
        self, count: Any, rows: Callable[[Any], list[Any]], sources: Sequence[TensorLike]
    ) -> list[Any]:
        """For each source, the stack of the gradients that `rows(k)` gives, or None."""
