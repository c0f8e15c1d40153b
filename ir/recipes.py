"""How the arrays that passes make from a graph's constants can be made again, without the passes.

The disk cache keeps these recipes in the place of folded and packed weights. An array that no
recipe explains is never guessed at: a small one is kept as it is, and a large one has no recipe.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from graphkiln.ir.core import Array, Op
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.types import DType

F = TypeVar("F", bound=Callable[..., Array])

# Up to this many bytes, an array is shorter than the way to make it.
TINY_BYTES = 256
# The most bytes that the recipes of one program may hold as they are.
_LITERAL_BYTES = 128 * 1024
_CACHE_LINE = 64


class Part(NamedTuple):
    """A view of the memory with the number `source`. The constants come first, then the steps."""

    source: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType


class Step(NamedTuple):
    """A call of a repeatable function, and the shape and strides of what it gave."""

    module: str
    name: str
    arguments: tuple[Any, ...]
    layout: tuple[tuple[int, ...], tuple[int, ...]]


class Recipes(NamedTuple):
    """Each step has its number, and is a call or the bytes themselves."""

    steps: tuple[tuple[int, Step | bytes], ...]
    results: tuple[Part, ...]


_FUNCTIONS: dict[tuple[str, str], Callable[..., Array]] = {}
_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def repeatable(function: F) -> F:
    """Mark a function whose result follows from its positional arguments: arrays and attributes."""
    name = function.__module__, function.__qualname__
    _FUNCTIONS[name] = function

    @functools.wraps(function)
    def recorded(*arguments: Any) -> Array:
        result = function(*arguments)
        if all(result is not argument for argument in arguments):
            # The recipe would know nothing of a later change.
            result.flags.writeable = False
            if (recorder := _recorder.get()) is not None:
                recorder.note(name, arguments, result)
        return result

    return cast(F, recorded)


def evaluated(op: Op, arrays: Sequence[Array]) -> Array:
    """What the primitive `op` gives for these operands."""
    if op.kind is sources.constant:
        return cast(Array, op.attrs["value"])
    return _applied(op.kind, tuple(op.attrs.items()), *arrays)  # type: ignore[arg-type]


@repeatable
def _applied(primitive: Primitive, attrs: tuple[tuple[str, Any], ...], *arrays: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(primitive.eager(*arrays, **dict(attrs)))


@repeatable
def contiguous(array: Array) -> Array:
    return np.asarray(array, order="C")


@repeatable
def converted(array: Array, dtype: DType) -> Array:
    """A contiguous copy."""
    return array.astype(dtype, order="C")


def aligned_zeros(size: int) -> Array:
    """Bytes that start a cache line."""
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size]


def _memory_of(array: Array) -> Array | None:
    """The bytes of `array` as they lie, if they have no gaps and no repeats."""
    turned = array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return turned.reshape(-1).view(np.uint8) if turned.flags.c_contiguous else None


def _owner(array: Array) -> Array:
    owner, link = array, array.base
    while link is not None:
        # `as_strided` puts an object of its own into the chain.
        owner, link = link if isinstance(link, np.ndarray) else owner, getattr(link, "base", None)
    return owner


class Recorder:
    """Knows each array by the memory that it lies in, so views need no recipe. It holds none."""

    def __init__(self, constants: Sequence[Array]) -> None:
        self._first_step = len(constants)
        self._steps: list[Step | bytes] = []
        # By the id of the owner: the owner, and the bounds and number of each source in it.
        self._owners: dict[int, tuple[weakref.ref[Array], list[tuple[int, int, int]]]] = {}
        for number, constant in enumerate(constants):
            if constant.flags.c_contiguous:
                self._sources_in(constant).append((*byte_bounds(constant), number))

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _recorder.set(self)
        try:
            yield
        finally:
            _recorder.reset(token)

    def note(self, name: tuple[str, str], arguments: tuple[Any, ...], result: Array) -> None:
        if result.nbytes <= TINY_BYTES or self._find(result) or _memory_of(result) is None:
            return
        parts = [self._part(x) if isinstance(x, np.ndarray) else x for x in arguments]
        if all(part is not None or x is None for part, x in zip(parts, arguments, strict=True)):
            number = self._add(Step(*name, tuple(parts), (result.shape, result.strides)))
            self._sources_in(result).append((*byte_bounds(result), number))

    def recipes_for(self, arrays: Sequence[Array]) -> Recipes | None:
        """None if they would hold copies of weights."""
        results = tuple([part for array in arrays if (part := self._part(array)) is not None])
        needed, steps = {part.source for part in results}, []
        for number, step in reversed(list(enumerate(self._steps, self._first_step))):
            if number in needed:
                steps.append((number, step))
                needed.update(_inputs(step))
        held = sum(len(step) for _, step in steps if isinstance(step, bytes))
        is_whole = len(results) == len(arrays) and held <= _LITERAL_BYTES
        return Recipes(tuple(reversed(steps)), results) if is_whole else None

    def _sources_in(self, array: Array) -> list[tuple[int, int, int]]:
        owner = _owner(array)
        if (entry := self._owners.get(id(owner))) is None or entry[0]() is not owner:
            entry = self._owners[id(owner)] = weakref.ref(owner), []
        return entry[1]

    def _add(self, step: Step | bytes) -> int:
        self._steps.append(step)
        return self._first_step + len(self._steps) - 1

    def _find(self, array: Array) -> Part | None:
        low, high = byte_bounds(array)
        for start, end, number in self._sources_in(array):
            if start <= low and high <= end:
                return _view(array, number, start)
        return None

    def _part(self, array: Array) -> Part | None:
        if not array.size:
            return _view(array, self._add(b""), array.ctypes.data)
        if part := self._find(array):
            return part
        low, high = byte_bounds(array)
        if high - low > _LITERAL_BYTES:
            return None
        return _view(array, self._add(ctypes.string_at(low, high - low)), low)


def _view(array: Array, source: int, start: int) -> Part:
    return Part(source, array.ctypes.data - start, array.shape, array.strides, array.dtype)


def _inputs(step: Step | bytes) -> list[int]:
    arguments = step.arguments if isinstance(step, Step) else ()
    return [x.source for x in arguments if isinstance(x, Part)]


def follow(recipes: Recipes, constants: Sequence[Array]) -> list[Array]:
    """The arrays, made from constants that equal those which the recorder had."""
    memories: dict[int, Array | None] = dict(enumerate(constants))
    last_uses = {source: number for number, step in recipes.steps for source in _inputs(step)}
    for part in recipes.results:
        last_uses.pop(part.source, None)

    def view(part: Part) -> Array:
        return np.ndarray(part.shape, part.dtype, memories[part.source], part.offset, part.strides)

    for number, step in recipes.steps:
        if isinstance(step, bytes):
            memories[number] = memory = aligned_zeros(len(step))
            memory[:] = np.frombuffer(step, np.uint8)
            continue
        import_module(step.module)
        function = _FUNCTIONS[step.module, step.name]
        result = function(*(view(x) if isinstance(x, Part) else x for x in step.arguments))
        if (result.shape, result.strides) != step.layout:
            raise IRError(f"{step.name} has laid out its result in another way")
        memories[number] = _memory_of(result)
        for source in _inputs(step):
            if last_uses.get(source) == number:
                memories[source] = None
    return [view(part) for part in recipes.results]
