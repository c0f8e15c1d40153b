"""The steps that string ops are made of. Each takes codes, real or traced."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.tensor.backend import is_traced, xp
from graphkiln.frontend.tensor.padding import largest, padded
from graphkiln.frontend.tensor.recording import plain
from graphkiln.frontend.tensor.string_arrays import as_strings
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import TracedArray, as_array, as_size, from_size
from graphkiln.frontend.values.strings import TracedStrings, mark_string_op
from graphkiln.ir.graph.host import HostOp
from graphkiln.ir.strings import CODE, decode, encode
from graphkiln.ir.types import DType, TensorType


def to_codes(value: Any) -> Any:
    """The codes of a string tensor, or of anything that one can be made from."""
    strings = as_strings(value)
    return strings.codes if is_traced(strings) else encode(strings)


def from_codes(codes: Any) -> Any:
    """What a string tensor holds."""
    return TracedStrings(codes.read()) if is_traced(codes) else decode(codes)


def operands_of(name: str, *values: Any) -> list[Any]:
    """The codes that the op `name` works on."""
    if current_trace() is not None:
        mark_string_op(name)
    return list(map(to_codes, values))


def code_of(character: str) -> int:
    return ord(character) + 1


def count(flags: Any) -> Any:
    return xp.sum(flags, axis=-1)


def common_shape(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(xp.broadcast_arrays(*(xp.empty(shape, np.bool_) for shape in shapes))[0].shape)


def spread_to(codes: Any, shape: Sequence[Any]) -> Any:
    """The strings, broadcast to `shape`."""
    return xp.broadcast_to(codes, (*shape, codes.shape[-1]))


def equally_wide(parts: Sequence[Any]) -> list[Any]:
    width = largest(*(part.shape[-1] for part in parts))
    return [padded(part, (*part.shape[:-1], width)) for part in parts]


def as_rows(codes: Any) -> Any:
    return xp.reshape(codes, (math.prod(codes.shape[:-1]), codes.shape[-1]))


def compacted(codes: Any, keep: Any = True) -> Any:
    """The bytes that `keep` marks, moved up past the others and past any zeros among them.

    The result is as wide as its longest string, so a width does not grow with a loop's passes.
    """
    rows, kept = as_rows(codes), as_rows((codes != 0) & keep)
    width = xp.max(count(kept), initial=0)
    # What is not kept lands in a first column, which is then cut off.
    moved = xp.zeros((rows.shape[0], _size(width) + 1), CODE)
    moved[xp.arange(rows.shape[0])[:, None], xp.cumsum(kept, axis=1) * kept] = rows
    return xp.reshape(moved[:, 1:], (*codes.shape[:-1], moved.shape[1] - 1))


def trimmed(codes: Any) -> Any:
    """`codes` without the columns that no string reaches."""
    return codes[..., : _size(xp.max(count(codes != 0), initial=0))]


def _size(number: Any) -> Any:
    return from_size(as_size(number)) if is_traced(number) else int(number)


def joined(parts: Sequence[Any]) -> Any:
    shape = common_shape(*(part.shape[:-1] for part in parts))
    return compacted(xp.concatenate([spread_to(part, shape) for part in parts], axis=-1))


def are_equal(left: Any, right: Any) -> Any:
    left, right = equally_wide([left, right])
    return xp.all(left == right, axis=-1)


def on_host(
    kind: HostOp, operands: Sequence[Any], types: Sequence[tuple[Any, DType]], **attrs: Any
) -> list[Any]:
    """The results of a host op, each with room for the shape and dtype in `types`."""
    if current_trace() is None:
        with np.errstate(over="ignore"):
            return list(kind.eager(*(np.asarray(plain(x)) for x in operands), **attrs))
    values = [as_array(operand).read() for operand in operands]
    results = [TensorType(tuple(map(as_size, shape)), dtype) for shape, dtype in types]
    return list(map(TracedArray.of, active_trace().add(kind, values, results, **attrs).results))
