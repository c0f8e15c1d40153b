"""The many shapes in which sample inputs come, as lists of arrays that fit a graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.formats.stubs import identifiers
from graphkiln.frontend import structure
from graphkiln.frontend.values.base import shape_text
from graphkiln.ir.core import Array, Func
from graphkiln.ir.types import TensorType

# Every layer's result is kept for a batch, so a larger one is taken in parts.
_LARGEST_BATCH = 512


def batches_of(samples: Any, function: Func) -> list[list[Array]]:
    names, types = function.attrs["inputs"], [x.type for x in function.body.arguments]
    samples = samples() if callable(samples) else samples
    if not isinstance(samples, Iterable) or isinstance(samples, str | bytes):
        raise TypeError(f"samples must be arrays, or give them in turn, not {samples!r:.80}")
    is_arguments = isinstance(samples, list | tuple) and 1 < len(types) == len(samples)
    if (
        _is_array(samples)
        or isinstance(samples, Mapping)
        or (is_arguments and all(_is_array(x) or np.isscalar(x) for x in samples))
    ):
        samples = [samples]
    batches = [
        x for sample in samples for x in _fitted(_arrays(sample, names, types), names, types)
    ]
    if not batches:
        raise ValueError("quantize needs at least one sample")
    return batches


def _is_array(x: object) -> bool:
    return hasattr(x, "__array__")


def _arrays(sample: Any, names: Sequence[str], types: Sequence[TensorType]) -> list[Array]:
    parts = structure.flatten(sample)[0]
    if isinstance(sample, Mapping):
        spelled = identifiers(map(str, sample), "input")
        by_name = {spelled[str(key)]: x for key, x in sample.items()}
        if by_name.keys() == set(names):
            parts = [by_name[name] for name in names]
        elif len(names) > 1 and all(name.isidentifier() for name in names):
            raise ValueError(f"a sample has the inputs {list(sample)}, and not {list(names)}")
    elif len(types) == 1 and not any(map(_is_array, parts)):
        parts = [sample]
    if len(parts) != len(types):
        raise ValueError(f"a sample has {len(parts)} arrays, for the inputs {list(names)}")
    arrays = list(map(np.asarray, parts))
    for name, array, type_ in zip(names, arrays, types, strict=True):
        if not np.can_cast(array.dtype, type_.dtype, "same_kind"):
            raise TypeError(f"a sample of {name} is {array.dtype}, and not {type_.dtype}")
    return [np.array(x, type_.dtype, order="C") for x, type_ in zip(arrays, types, strict=True)]


def _fitted(
    arrays: list[Array], names: Sequence[str], types: Sequence[TensorType]
) -> Iterator[list[Array]]:
    """A sample may be a stack of calls, a batch of any size, or one example without that axis."""
    pairs = list(zip(arrays, types, strict=True))
    if all(x.ndim == type_.rank + 1 for x, type_ in pairs) and len(set(map(len, arrays))) == 1:
        for call in zip(*arrays, strict=True):
            yield from _fitted(list(map(np.asarray, call)), names, types)
        return
    arrays = [x[None] if x.ndim == type_.rank - 1 else x for x, type_ in pairs]
    for name, (given, type_), x in zip(names, pairs, arrays, strict=True):
        sizes = zip(x.shape[1:], type_.shape[1:], strict=False)
        if x.ndim != type_.rank or any(type(n) is int and n != m for m, n in sizes):
            shapes = f"{given.shape}, which does not fit {shape_text(type_.shape)}"
            raise ValueError(f"a sample of {name} has the shape {shapes}")
    leading = {(len(x), type_.shape[0]) for x, type_ in zip(arrays, types, strict=True) if x.ndim}
    if len(leading) != 1:
        yield arrays
        return
    ((count, declared),) = leading
    step = max(declared, 1) if isinstance(declared, int) else _LARGEST_BATCH
    for first in range(0, count, step):
        # A last batch of a fixed size is filled up from the start.
        rows = np.arange(first, first + step if type(declared) is int else min(first + step, count))
        yield [x[rows % count] if x.ndim else x for x in arrays]
