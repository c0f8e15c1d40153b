"""Random numbers. Each call draws them from the real generator, through a callback."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.capture.callbacks import RunTimeObject, Unpack
from graphkiln.frontend.capture.inputs import fits_a_register, native
from graphkiln.frontend.capture.stand_ins import opened_deeply, real_of
from graphkiln.frontend.complex_parts import DTYPES
from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.frontend.values import Traced, TracedArray, TracedNumber, TracedScalar, as_size
from graphkiln.ir.core import Array, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.sizes import Size, evaluate, symbols_of
from graphkiln.ir.types import TensorType


def is_generator(value: object) -> bool:
    """Neither module is imported here, since a generator shows that it has been."""
    numpy_random, random = sys.modules.get("numpy.random"), sys.modules.get("random")
    kinds: tuple[type, ...] = (random.Random,) if random else ()
    if numpy_random:
        names = ("Generator", "RandomState", "BitGenerator", "SeedSequence")
        kinds += tuple(getattr(numpy_random, name) for name in names)
    return issubclass(type(value), kinds)


class _Generator(RunTimeObject):
    """A generator that the traced function makes."""

    def __getattr__(self, name: str) -> Any:
        if not callable(getattr(self.example, name)):
            raise TraceError(
                f"the {name} of a generator is not known until run time",
                "Make the generator outside the decorated function.",
            )
        return functools.partial(draw, self, name)


class _Probe(NamedTuple):
    """Made-up contents for the operands, and the number that each of their sizes became."""

    arrays: list[Array]
    sizes: list[tuple[Traced | Size, int]]


def _probe(operands: Sequence[Traced], numbers: range) -> _Probe:
    unused = iter(numbers)
    shapes = (size for operand in operands for size in operand.type.shape)
    symbols = {name: next(unused) for name in sorted(symbols_of(shapes))}
    probe = _Probe([], [])
    for position, operand in enumerate(operands):
        shape, dtype = operand.type
        actual = [evaluate(size, symbols) for size in shape]
        probe.sizes.extend(zip(shape, actual, strict=True))
        if (contents := operand.known()) is None:
            if kind_of(dtype) == "f":
                # Valid as probabilities, and as bounds in rising order.
                contents = 1 / max(actual[-1], 1) if shape else 1 - 1 / (position + 2)
            else:
                contents = next(unused)
                probe.sizes.extend([] if shape else [(operand, contents)])
        probe.arrays.append(np.full(actual, contents, dtype))
    return probe


def _trial(example: Any, name: str, arguments: Unpack, probe: _Probe) -> Any:
    """The result of the call on a copy of the generator. The real streams stay where they are."""
    args, kwargs = arguments(probe.arrays)
    if is_generator(example):
        stateless = type(example).__name__ == "SystemRandom"
        return getattr(example if stateless else copy.deepcopy(example), name)(*args, **kwargs)
    state = np.random.get_state()
    try:
        return example(*args, **kwargs)
    finally:
        np.random.set_state(state)


def _trials(
    example: Any, name: str, arguments: Unpack, operands: Sequence[Traced]
) -> list[tuple[_Probe, Any]]:
    """Two calls with different made-up numbers, which show the result's type and sizes."""
    rising, falling = (range(3, 127, 2), range(6, 127, 4)), (range(41, 0, -2), range(62, 0, -4))
    for attempt in (rising, falling):
        probes = [_probe(operands, numbers) for numbers in attempt]
        try:
            with untraced():
                return [(probe, _trial(example, name, arguments, probe)) for probe in probes]
        except (ValueError, TypeError, IndexError) as error:
            failure = error
    if all(operand.known() is not None for operand in operands):
        raise mirrored(type(failure), str(failure))
    raise _unknown_result(name, f"fails on made-up arguments ({failure})")


def _unknown_result(name: str, problem: str) -> TraceError:
    return TraceError(
        f"the random draw {name} {problem}",
        "Draw outside the decorated function and pass the result in, or use gk.numpy_function.",
    )


def _result_type(name: str, probes: Sequence[_Probe], first: Any, second: Any) -> TensorType:
    is_array = isinstance(first, (np.ndarray, np.generic)) and native(first.dtype) in DTYPES
    if not (is_array or fits_a_register(first)) or type(first) is not type(second):
        raise _unknown_result(name, f"gives a {type(first).__name__} that cannot be compiled")
    origins = {
        (one, other): origin
        for (origin, one), (_, other) in zip(probes[0].sizes, probes[1].sizes, strict=True)
    }
    shape: list[Size] = []
    for sizes in zip(np.shape(first), np.shape(second), strict=True):
        origin = sizes[0] if sizes[0] == sizes[1] else origins.get(sizes)
        if origin is None:
            raise _unknown_result(name, "has a size that cannot be told from its arguments")
        shape.append(as_size(origin) if isinstance(origin, Traced) else origin)
    return TensorType(tuple(shape), native(np.asarray(first).dtype))


def _traced_like(example: Any, value: Value) -> Traced:
    if isinstance(example, np.ndarray):
        return TracedArray.of(value)
    return TracedScalar(value) if isinstance(example, np.generic) else TracedNumber(value)


def draw(receiver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call the method `name` of a generator, or of a function in `np.random`, on each call."""
    capture = current_capture()
    assert capture is not None
    callbacks, operands = capture.callbacks, []  # type: ignore[var-annotated]
    args, kwargs = structure.map_leaves(unwrap, opened_deeply((args, kwargs)))
    example = receiver.example if isinstance(receiver, RunTimeObject) else real_of(receiver)
    label = example.__name__ if name == "__call__" else name
    changed = args[0] if name == "shuffle" and args else kwargs.get("out")
    if changed is not None and type(changed) is not TracedArray:
        raise _unknown_result(label, f"changes a {changed.__class__.__name__} in place")
    generator, arguments = (
        callbacks.pack(receiver, operands),
        callbacks.pack((args, kwargs), operands),
    )
    callbacks.enter()
    state = callbacks.state
    for leaf in structure.flatten((args, kwargs))[0]:
        if isinstance(leaf, RunTimeObject):
            state.made[leaf.key] = leaf.example
    (probe, first), (other_probe, second) = _trials(example, name, arguments, operands)
    call: Callable[[Sequence[Array]], Any] = functools.partial(_call, generator, name, arguments)

    if is_generator(first):
        made = _Generator(first)
        key = made.key

        create = callbacks.once_per_call(lambda *arrays: call(arrays))

        def make(*arrays: Array) -> Sequence[Any]:
            state.made[key] = create(*arrays)
            return ()

        callbacks.add_draw(label, make, operands, ())
        return made

    if changed is not None:
        position = next(k for k, operand in enumerate(operands) if operand is changed)
        changed.check_writeable()

        def change(*arrays: Array) -> Sequence[Any]:
            call(arrays)
            return [arrays[position]]

        (new,) = callbacks.add_draw(
            label, callbacks.once_per_call(change), operands, [changed.type]
        )
        changed.write(new)
        return None if first is None else changed

    examples, nesting = structure.flatten(() if first is None else first)
    others, other_nesting = structure.flatten(() if second is None else second)
    if nesting != other_nesting:
        raise _unknown_result(label, "gives a list whose length is not known until run time")
    pairs = zip(examples, others, strict=True)
    types = [_result_type(label, (probe, other_probe), *pair) for pair in pairs]
    kinds = list(map(type, examples))

    def sample(*arrays: Array) -> Sequence[Any]:
        result = call(arrays)
        leaves = structure.flatten(() if result is None else result)[0]
        if list(map(type, leaves)) != kinds:
            raise _unknown_result(label, "does not always give the same type")
        return leaves

    results = callbacks.add_draw(label, callbacks.once_per_call(sample), operands, types)
    return None if first is None else nesting.rebuild(map(_traced_like, examples, results))


def _call(generator: Unpack, name: str, arguments: Unpack, arrays: Sequence[Array]) -> Any:
    args, kwargs = arguments(arrays)
    function = generator(arrays)
    return (function if name == "__call__" else getattr(function, name))(*args, **kwargs)
