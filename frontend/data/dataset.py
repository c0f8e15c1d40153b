"""`gk.data.Dataset`, with TensorFlow's names and arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend import structure
from graphkiln.frontend.autograph.control_flow.loops import for_stmt
from graphkiln.frontend.autograph.control_flow.streams import Cursor, one_by_one
from graphkiln.frontend.capture.sources import Source
from graphkiln.frontend.control.dispatch import call, intercept
from graphkiln.frontend.data import mapping, regrouping, sources, stages
from graphkiln.frontend.data.blocks import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Stage
from graphkiln.frontend.data.cursors import NAME, cursor_over
from graphkiln.frontend.data.iterator import Iterator
from graphkiln.frontend.data.layout import Layout, leaves_by, taken_apart
from graphkiln.frontend.data.prefetch import Prefetch
from graphkiln.frontend.data.remote import Remote, invoke
from graphkiln.frontend.data.shuffle import Shuffle
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.op_errors import InvalidArgumentError
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.state.random import new_seed
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.tensor.tensor import Tensor, convert_to_tensor
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import TracedNumber, as_index
from graphkiln.ir.strings import STRING
from graphkiln.ir.types import INT64, scalar_type

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "Iterator"]

AUTOTUNE = -1
_AUTOMATIC_DEPTH = 2
_ENDLESS = 2**63 - 1


def _made(kind: Callable[..., Stage], *args: Any) -> Dataset:
    """In a trace, each call builds the stage, from the values that the arguments then have."""
    stage = kind(*args)
    if current_trace() is None:
        return Dataset(stage)
    return Dataset(Remote.made(NAME, stage.layout, kind, *args))


class Dataset:
    """A sequence of elements that is computed as it is read, and can be read again and again.

    An element is a tensor, or tuples and dicts of them. In a decorated function, a `for` statement
    over a dataset is one compiled loop.
    """

    __slots__ = ("__weakref__", "_stage")

    def __init__(self, stage: Any) -> None:
        if not isinstance(stage, Stage | Remote):
            raise TypeError("make a Dataset with from_tensor_slices, from_generator or range")
        self._stage: Any = stage

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The slices along the first axis of a copy of `tensors`."""
        nesting, arrays = taken_apart(tensors)
        if not arrays or not all(array.ndim for array in arrays):
            raise ValueError("from_tensor_slices needs tensors of rank 1 or more")
        for first, other in ((arrays[0].shape[0], x.shape[0]) for x in arrays[1:]):
            sizes = f": {first} and {other}" if type(first) is type(other) is int else ""
            require(first == other, f"the tensors to slice differ in their first sizes{sizes}")
        return _made(sources.Slices, nesting, arrays)

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """One element."""
        nesting, arrays = taken_apart(tensors)
        return _made(sources.Slices, nesting, tuple([array[None] for array in arrays]))

    @staticmethod
    def from_generator(
        generator: Callable[..., Any],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields. Each pass calls it again, and it runs as plain Python."""
        if not callable(generator):
            raise TypeError("generator must be a function that returns an iterable")
        specs, nesting = _declared(output_signature, output_types, output_shapes)
        if current_trace() is not None and any(spec.shape is UNKNOWN_RANK for spec in specs):
            raise TraceError(
                "the rank of what this generator yields is not known", "Give its output_signature."
            )
        arguments = tuple([convert_to_tensor(x).numpy() for x in args or ()])
        return _made(sources.Generated, generator, arguments, nesting, tuple(specs))

    @staticmethod
    def range(*args: Any, output_type: DTypeLike = np.int64, name: str | None = None) -> Dataset:
        """The numbers of Python's `range(*args)`."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"range takes from 1 to 3 numbers, not {len(args)}")
        start, stop, step = map(as_index, (0, *args, 1) if len(args) == 1 else (*args, 1)[:3])
        require(step != 0, "the step of a range cannot be 0", InvalidArgumentError)
        return _made(sources.Range, start, stop, step, np.dtype(output_type))

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """An element of each dataset at a time, nested as the datasets are, until one ends."""
        nested = datasets if not args else args[0] if len(args) == 1 else args
        leaves, nesting = structure.flatten(tuple(nested) if type(nested) is list else nested)
        if not leaves or not all(type(leaf) is Dataset for leaf in leaves):
            raise TypeError("zip takes datasets, or tuples and dicts of them")
        return _made(stages.Zip, nesting, tuple([leaf._stage for leaf in leaves]))

    @property
    def element_spec(self) -> Any:
        return self._stage.layout.spec

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Compile `map_func`, and apply it to each element in turn. A tuple's items are spread."""
        results = mapping.result_layout(map_func, self._stage.layout)
        return _made(mapping.Map, self._stage, map_func, results)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements for which the compiled `predicate` is true."""
        mapping.check_predicate(predicate, self._stage.layout)
        return _made(mapping.Filter, self._stage, predicate, False)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements before the first for which the compiled `predicate` is false."""
        mapping.check_predicate(predicate, self._stage.layout)
        return _made(mapping.Filter, self._stage, predicate, True)

    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements of the datasets that `map_func` makes, one dataset after the other."""
        return self.interleave(map_func, 1)

    def interleave(
        self,
        map_func: Callable[..., Any],
        cycle_length: Any,
        block_length: Any = 1,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Like `flat_map`, but takes `block_length` elements in turn from several datasets."""
        cycle, run = as_index(cycle_length), as_index(block_length)
        problem = "cycle_length and block_length must be greater than 0"
        require((cycle > 0) & (run > 0), problem, InvalidArgumentError)
        results = mapping.result_layout(map_func, self._stage.layout, of_datasets=True)
        return _made(regrouping.Interleave, self._stage, map_func, results, cycle, run)

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Draw at random from a buffer. One as large as the data makes all orders as likely."""
        size = as_index(buffer_size)
        require(size > 0, "buffer_size must be greater than 0", InvalidArgumentError)
        seed = as_index(new_seed() // 2 if seed is None else seed)
        return _made(Shuffle, self._stage, size, seed, reshuffle_each_iteration is not False)

    def batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stack consecutive elements. The last batch may be short, unless it is dropped."""
        size = as_index(batch_size)
        require(size > 0, "batch_size must be greater than 0", InvalidArgumentError)
        return _made(stages.Batch, self._stage, size, bool(drop_remainder))

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Like `batch`, but pads each size to that in `padded_shapes`, or else to the longest."""
        size, layout = as_index(batch_size), self._stage.layout
        require(size > 0, "batch_size must be greater than 0", InvalidArgumentError)
        padding = _padded_shapes(layout, padded_shapes), _fills(layout, padding_values)
        kind = regrouping.PaddedBatch
        return _checked(_made(kind, self._stage, size, bool(drop_remainder), *padding))

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> Dataset:
        """Every `num_shards`th element, starting at `index`."""
        count, first = as_index(num_shards), as_index(index)
        problem = "the index of a shard must be from 0 to num_shards - 1"
        require((first >= 0) & (first < count), problem, InvalidArgumentError)
        return _made(regrouping.Shard, self._stage, count, first)

    def unbatch(self, name: str | None = None) -> Dataset:
        return _checked(_made(stages.Unbatch, self._stage))

    def repeat(self, count: Any = None, name: str | None = None) -> Dataset:
        """`count` passes, or for None or -1 passes without end."""
        return _made(stages.Repeat, self._stage, -1 if count is None else as_index(count))

    def take(self, count: Any, name: str | None = None) -> Dataset:
        """The first `count` elements, or for -1 all."""
        return _made(stages.Take, self._stage, as_index(count))

    def skip(self, count: Any, name: str | None = None) -> Dataset:
        """All but the first `count` elements, or for -1 none."""
        return _made(stages.Skip, self._stage, as_index(count))

    def enumerate(self, start: Any = 0, name: str | None = None) -> Dataset:
        """Pairs of an int64 that counts from `start`, and an element."""
        return Dataset.zip(Dataset.range(start, _ENDLESS), self)

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        if type(dataset) is not Dataset:
            raise TypeError(f"concatenate takes a Dataset, not a {dataset.__class__.__name__}")
        return _checked(_made(stages.Concatenate, self._stage, dataset._stage))

    def cache(self, filename: str = "", name: str | None = None) -> Dataset:
        """Keep the elements in memory, from the first pass that reaches the end."""
        if filename:
            raise ValueError("a dataset is cached in memory only: leave out the file name")
        return _made(stages.Cache, self._stage)

    def prefetch(self, buffer_size: Any, name: str | None = None) -> Dataset:
        """Prepare the next `buffer_size` elements on a thread, while this one is being used."""
        size = as_index(buffer_size)
        require(
            size >= AUTOTUNE, "buffer_size must be 0 or more, or AUTOTUNE", InvalidArgumentError
        )
        return _made(_prefetching, self._stage, size)

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Any:
        return call(transformation_func, self)

    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Any:
        """The last state, after `state = reduce_func(state, element)` for each element."""
        state = [_tensors(initial_state)]
        for_stmt(self, partial(_fold, reduce_func, state))
        return state[0]

    def cardinality(self) -> Tensor:
        """The number of elements, or INFINITE_CARDINALITY, or UNKNOWN_CARDINALITY."""
        return Tensor(self._asked(_cardinality), np.int64)

    def __len__(self) -> int:
        return int(self._asked(_length))

    def _asked(self, question: Callable[[Stage], int]) -> Any:
        if current_trace() is None:
            return question(self._stage)
        answer = lambda stage: [question(stage)]  # noqa: E731
        return TracedNumber(*invoke(NAME, answer, (self._stage,), [scalar_type(INT64)]))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator:
        if current_trace() is not None:
            raise one_by_one()
        return Iterator.over(self._stage)

    def as_numpy_iterator(self) -> Iterator:
        """An iterator that gives new arrays, NumPy scalars and bytes in the place of tensors."""
        return Iterator.over(self._stage, as_numpy=True)

    def __repr__(self) -> str:
        return f"<gk.data.Dataset element_spec={self.element_spec}>"

    def __graphkiln_captured__(self, capture: Capture, source: Source) -> Dataset:
        stage = source.attribute("_stage", source.name)
        return Dataset(Remote.outer(capture, stage, self._stage.layout))

    def __graphkiln_cursor__(self) -> Cursor:
        return cursor_over(self._stage)

    def __graphkiln_iter__(self) -> Iterator:
        return Iterator.over(self._stage)

    def __graphkiln_len__(self) -> Any:
        return self._asked(_length)


def _checked(dataset: Dataset) -> Dataset:
    """A stage refuses elements that it cannot take when it is asked what it makes of them."""
    _ = dataset.element_spec
    return dataset


def _declared(signature: Any, types: Any, shapes: Any) -> tuple[list[Any], structure.Structure]:
    if (signature is None) == (types is None) or (types is None and shapes is not None):
        raise TypeError("give either output_signature, or output_types with optional output_shapes")
    leaves, nesting = structure.flatten(signature if types is None else types)
    if types is not None:
        sizes = [None] * len(leaves) if shapes is None else leaves_by(nesting, shapes)
        leaves = list(map(TensorSpec, sizes, leaves))
    if not all(isinstance(leaf, TensorSpec) for leaf in leaves):
        raise TypeError(f"output_signature must hold TensorSpecs, and is {signature!r}")
    return leaves, nesting


def _padded_shapes(layout: Layout, given: Any) -> tuple[Any, ...]:
    if given is None:
        return tuple([(None,) * len(field.dims) for field in layout.fields])
    shapes = ([x] if isinstance(x, int) else x for x in leaves_by(layout.nesting, given))
    return tuple([tuple([None if n is None or n < 0 else int(n) for n in x]) for x in shapes])


def _fills(layout: Layout, given: Any) -> tuple[Any, ...]:
    is_one = structure.children(given) is None
    values = [given] * len(layout.fields) if is_one else leaves_by(layout.nesting, given)
    return tuple(
        (b"" if dtype == STRING else 0) if x is None else convert_to_tensor(x, dtype).numpy()
        for x, (_, dtype) in zip(values, layout.fields, strict=True)
    )


def _prefetching(source: Stage, depth: int) -> Stage:
    if type(depth) is int and depth == 0:
        return source
    is_automatic = type(depth) is int and depth == AUTOTUNE
    return Prefetch(source, _AUTOMATIC_DEPTH if is_automatic else depth)


def _tensors(state: Any) -> Any:
    leaves, nesting = structure.flatten(state, lambda node: type(node) is list)
    return nesting.rebuild(intercept(convert_to_tensor, leaf) for leaf in leaves)


def _fold(function: Callable[[Any, Any], Any], state: list[Any], element: Any) -> None:
    state[0] = intercept(_tensors, call(function, state[0], element))


def _cardinality(stage: Stage) -> int:
    return stage.cardinality()


def _length(stage: Stage) -> int:
    if (count := stage.cardinality()) < 0:
        state = "infinite" if count == INFINITE_CARDINALITY else "not known until it is read"
        raise TypeError(f"the length of the dataset is {state}")
    return count
