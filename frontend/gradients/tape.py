"""`GradientTape`, with TensorFlow's interface."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import StrEnum
from typing import Any, Self

from graphkiln.frontend import structure
from graphkiln.frontend.capture.stand_ins import is_stand_in
from graphkiln.frontend.control.undecided import Choice
from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.gradients.eager import EagerRecorder
from graphkiln.frontend.gradients.operands import cotangent_for, decided, paths, require_floats
from graphkiln.frontend.gradients.recorder import Recorder
from graphkiln.frontend.gradients.traced import TraceRecorder
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.tensor.tensor import Tensor, TensorLike, wrap
from graphkiln.frontend.trace import Region, current_trace


class UnconnectedGradients(StrEnum):
    """What a source gets that the target does not depend on."""

    NONE = "none"
    ZERO = "zero"


class GradientTape:
    """Records the ops on watched tensors and variables inside a `with`, to take their gradients.

    Trainable variables are watched unless `watch_accessed_variables` is false. A tape that is not
    `persistent` gives one gradient, and then lets go of what it has recorded.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = bool(persistent)
        self._watches_accessed = bool(watch_accessed_variables)
        self._recorder: Recorder | None = None
        self._is_recording = False
        self._variables: tuple[Variable, ...] = ()
        # Where a tape that is not persistent was used. The other arm of a branch may still use it.
        self._used_in: Region | None = None

    def __enter__(self) -> Self:
        self._check_context()
        if self._is_recording:
            raise ValueError("this tape is recording already, and cannot be entered again")
        if self._recorder is None or self._used_in is not None:
            kind = EagerRecorder if current_trace() is None else TraceRecorder
            self._recorder, self._used_in = kind(watches_accessed=self._watches_accessed), None
        self._recorder.start()
        self._is_recording = True
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_recording and self._recorder is not None:
            self._recorder.stop()
        self._is_recording = False

    def _check_context(self) -> None:
        if is_stand_in(self) or (self._recorder and self._recorder.trace is not current_trace()):
            raise TraceError(
                "a GradientTape cannot cross the edge of a decorated function",
                "Make it and use it inside the function, or put it around the call.",
            )

    def _recording(self, method: str) -> Recorder:
        self._check_context()
        if not self._is_recording or self._recorder is None:
            raise ValueError(f"{method} needs a tape that is recording: call it inside the `with`")
        return self._recorder

    def watch(self, tensor: Any) -> None:
        """Record the ops on a tensor or a variable, or on each in a structure, from now on."""
        self._check_context()
        watched = _tensors(tensor, "the watched value", ValueError)[0]
        with self._entered():
            for each in watched:
                self._recording("watch").watch(each)

    def _entered(self) -> AbstractContextManager[object]:
        return nullcontext() if self._is_recording else self

    def _decided(self, target: Any) -> Any:
        """Giving a target one type on all paths takes ops, which the gradient passes through."""
        self._check_usable()
        leaves, nesting = structure.flatten(target)
        if not any(type(leaf) is Choice for leaf in leaves):
            return target
        with self._entered():
            return nesting.rebuild(map(decided, leaves))

    def watched_variables(self) -> tuple[Variable, ...]:
        return tuple(self._recorder.variables.values()) if self._recorder else self._variables

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        self._recording("stop_recording")
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def reset(self) -> None:
        """Forget all that has been recorded and watched, and go on recording."""
        self._recording("reset")
        self.__exit__()
        self._recorder = None
        self.__enter__()

    def _check_usable(self) -> Recorder:
        self._check_context()
        recorder = self._recorder
        if recorder is None or (self._used_in is not None and self._used_in.open):
            raise mirrored(
                RuntimeError,
                "a tape that is not persistent gives one gradient or Jacobian, after it has "
                "recorded, and this one has nothing left",
                "Make it with gk.GradientTape(persistent=True).",
            )
        return recorder

    @contextmanager
    def _using(self) -> Iterator[Recorder]:
        recorder, trace = self._check_usable(), current_trace()
        if not self._persistent:
            self.__exit__()
        yield recorder
        if not self._persistent and trace is not None:
            self._used_in = trace.region
        elif not self._persistent:
            self._variables, self._recorder = self.watched_variables(), None

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of all of `target`, nested as `sources` are.

        `output_gradients` are nested as `target` is, and weight its elements.
        """
        fills = _fills_with_zeros(unconnected_gradients)
        target = self._decided(target)
        targets = _floats(target, "target", "of")[0]
        asked, nesting = _floats(sources, "sources", "with respect to")
        weights = _weights(output_gradients, target, len(targets))
        seeds = [
            (x, cotangent_for(x, 1 if weight is None else weight, "output_gradients"))
            for x, weight in zip(targets, weights, strict=True)
        ]
        with self._using() as recorder:
            for x in targets:
                # One that is its own target has not been read.
                if isinstance(x, Variable):
                    recorder.notices(x)
            grads = recorder.gradients(seeds, asked)
        pairs = zip(grads, asked, strict=True)
        return nesting.rebuild(_result(x, source.shape, source, fills) for x, source in pairs)

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The gradient of each element of `target`, with the axes of the target first."""
        fills = _fills_with_zeros(unconnected_gradients)
        target = _one(self._decided(target), "target")
        asked, nesting = _floats(sources, "sources", "with respect to")
        pairs = zip(self._rows(target, asked, 0), asked, strict=True)
        return nesting.rebuild(
            _result(rows, (*target.shape, *source.shape), source, fills) for rows, source in pairs
        )

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Tensor | None:
        """The Jacobian of `target[k]` by `source[k]` for each k, if no other row depends on it."""
        fills = _fills_with_zeros(unconnected_gradients)
        target = _one(self._decided(target), "target")
        source = _one(source, "source", "with respect to")
        problem = "the target and the source need one size along their first axes"
        require(target.ndim > 0 and source.ndim > 0, problem)
        require(target.shape[0] == source.shape[0], problem)
        (rows,) = self._rows(target, [source], 1)
        by_example = None if rows is None else xp.swapaxes(rows, 0, 1)
        return _result(by_example, (*target.shape, *source.shape[1:]), source, fills)

    def _rows(self, target: TensorLike, sources: Sequence[TensorLike], batch: int) -> list[Any]:
        """The gradients for each position along the target's axes after the first `batch`."""
        shape = target.shape[batch:]
        count = math.prod(shape)

        def row(number: Any) -> list[Any]:
            seed = xp.reshape(xp.arange(count) == number, shape).astype(target.dtype)
            return recorder.gradients([(target, xp.broadcast_to(seed, target.shape))], sources)

        with self._using() as recorder:
            return recorder.stacked(count, row, sources)


def _tensors(
    nested: Any, root: str, error: type[Exception]
) -> tuple[list[TensorLike], structure.Structure]:
    leaves, nesting = structure.flatten(nested)
    for leaf, path in zip(leaves, paths(root, nesting), strict=True):
        if not isinstance(leaf, TensorLike):
            raise mirrored(
                error,
                f"{path} is of type {leaf.__class__.__name__}, and a tape follows only Tensors "
                "and Variables",
                "Convert it with gk.constant and watch that, or use gk.grad for plain NumPy.",
            )
    return leaves, nesting


def _floats(nested: Any, root: str, role: str) -> tuple[list[TensorLike], structure.Structure]:
    leaves, nesting = _tensors(nested, root, TypeError)
    for leaf, path in zip(leaves, paths(root, nesting), strict=True):
        require_floats(leaf, path, role)
    return leaves, nesting


def _one(value: Any, name: str, role: str = "of") -> TensorLike:
    leaves, nesting = _floats(value, name, role)
    if nesting.cls is not None:
        raise mirrored(TypeError, f"the {name} of a Jacobian is one Tensor")
    return leaves[0]


def _weights(output_gradients: Any, target: Any, count: int) -> list[Any]:
    if output_gradients is None:
        return [None] * count
    weights = structure.flatten(output_gradients)[0]
    if structure.children(target) is None and len(weights) != 1:
        # A list of numbers is the one gradient of the one target.
        weights = [output_gradients]
    elif type(target) is dict and type(output_gradients) is dict:
        weights = structure.flatten([output_gradients.get(key) for key in target])[0]
    if len(weights) != count:
        raise mirrored(ValueError, f"{len(weights)} output_gradients are given for {count} targets")
    return weights


def _fills_with_zeros(unconnected_gradients: str) -> bool:
    if unconnected_gradients not in ("none", "zero"):
        problem = f'unconnected_gradients is "none" or "zero", not {unconnected_gradients!r}'
        raise mirrored(ValueError, problem)
    return unconnected_gradients == "zero"


def _result(grad: Any, shape: Sequence[Any], source: TensorLike, fills: bool) -> Tensor | None:
    if grad is None:
        return wrap(xp.zeros(tuple(shape), source.dtype)) if fills else None
    return wrap(grad if grad.ndim == len(shape) == source.ndim else xp.reshape(grad, tuple(shape)))
