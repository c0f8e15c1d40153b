"""`gk.strings`, with TensorFlow's names and arguments."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from graphkiln.frontend.op_errors import InvalidArgumentError
from graphkiln.frontend.strings import codes
from graphkiln.frontend.strings.codes import code_of, count, operands_of
from graphkiln.frontend.strings.templates import Template
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.tensor.operands import as_array, integers
from graphkiln.frontend.tensor.string_arrays import holds_strings
from graphkiln.frontend.tensor.tensor import Tensor, convert_to_tensor, wrap
from graphkiln.ir.floats import float_limits, kind_of
from graphkiln.ir.graph import host
from graphkiln.ir.strings import CODE
from graphkiln.ir.types import BOOL

__all__ = [
    "as_string",
    "format",
    "join",
    "length",
    "lower",
    "reduce_join",
    "strip",
    "substr",
    "to_number",
    "upper",
]


def _tensor(result: Any) -> Tensor:
    return wrap(codes.from_codes(result))


def apply_operator(ufunc: np.ufunc, *operands: Any) -> Any:
    """`+`, `==` or `!=` on strings. It gives what a tensor holds."""
    if ufunc is np.add:
        return codes.from_codes(codes.joined(operands_of("add", *operands)))
    if ufunc not in (np.equal, np.not_equal):
        raise TypeError(f"{ufunc.__name__} is not defined for strings")
    equal = codes.are_equal(*operands_of(ufunc.__name__, *operands))
    return equal if ufunc is np.equal else ~equal


def join(inputs: Any, separator: Any = "", name: str | None = None) -> Tensor:
    """Join several string tensors element by element. Their shapes are broadcast."""
    if not isinstance(inputs, list | tuple):
        return reduce_join(inputs, 0, separator=separator)
    between, *parts = operands_of("join", separator, *(inputs or [""]))
    return _tensor(codes.joined([x for part in parts for x in (between, part)][1:]))


def reduce_join(
    inputs: Any,
    axis: Any = None,
    keepdims: bool = False,
    separator: Any = "",
    name: str | None = None,
) -> Tensor:
    """Join the strings along each axis in turn, by default along all from the last to the first."""
    strings, between = operands_of("reduce_join", inputs, separator)
    *shape, width = strings.shape
    every = range(len(shape))
    axes = tuple(every) if axis is None else normalize_axis_tuple(integers(axis), len(shape))[::-1]
    kept = [k for k in every if k not in axes]
    outer, items = [shape[k] for k in kept], math.prod(shape[k] for k in axes)
    rows = xp.reshape(xp.transpose(strings, (*kept, *axes, len(shape))), (*outer, items, width))
    before = codes.spread_to(between * (xp.arange(items) > 0)[:, None], (*outer, items))
    pieces = xp.concatenate([before, rows], axis=-1)
    result = [1 if k in axes else shape[k] for k in every] if keepdims else outer
    return _tensor(codes.compacted(xp.reshape(pieces, (*result, items * pieces.shape[-1]))))


def _unit_starts(strings: Any, unit: str) -> Any:
    """Which codes begin a unit."""
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise InvalidArgumentError(f'unit must be "BYTE" or "UTF8_CHAR", not {unit!r}')
    used = strings != 0
    return used if unit == "BYTE" else used & ((strings - 1) & 0xC0 != 0x80)


def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Tensor:
    """The length of each string as an int32, in bytes or, for "UTF8_CHAR", in code points."""
    (strings,) = operands_of("length", input)
    return wrap(count(_unit_starts(strings, unit)).astype(np.int32))


def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Tensor:
    """At most `len` units from `pos` on, or all that remain if `len` is negative.

    A negative `pos` counts from the end. The three operands are broadcast.
    """
    (strings,), first, most = operands_of("substr", input), as_array(pos), as_array(len)
    if first.dtype.kind not in "iu" or most.dtype.kind not in "iu":
        raise TypeError(f"pos and len must be integers, not {first.dtype} and {most.dtype}")
    strings = codes.spread_to(
        strings, codes.common_shape(strings.shape[:-1], first.shape, most.shape)
    )
    starts = _unit_starts(strings, unit)
    first, most, units = first[..., None], most[..., None], count(starts)[..., None]
    first = xp.where(first < 0, first + units, first)
    inside = xp.all((first >= 0) & (first <= units))
    require(inside, "the pos of substr is out of range for a string", InvalidArgumentError)
    offset = xp.cumsum(starts, axis=-1) - 1 - first
    return _tensor(codes.compacted(strings, (offset >= 0) & ((offset < most) | (most < 0))))


def strip(input: Any, name: str | None = None) -> Tensor:
    """Remove ASCII white space from both ends."""
    (strings,) = operands_of("strip", input)
    is_control = (strings >= code_of("\t")) & (strings <= code_of("\r"))
    solid = (strings != 0) & (strings != code_of(" ")) & ~is_control
    so_far = xp.cumsum(solid, axis=-1)
    within = (so_far > 0) & (solid | (so_far < count(solid)[..., None]))
    return _tensor(codes.compacted(strings, within))


def lower(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    """Lower the case of ASCII letters or, with the encoding "utf-8", of all."""
    return _in_case("lower", "A", input, encoding)


def upper(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    """Raise the case of ASCII letters or, with the encoding "utf-8", of all."""
    return _in_case("upper", "a", input, encoding)


def _in_case(case: str, first_letter: str, input: Any, encoding: str) -> Tensor:
    (strings,) = operands_of(case, input)
    if encoding == "utf-8":
        room = (*strings.shape[:-1], 3 * strings.shape[-1])
        (changed,) = codes.on_host(host.change_case, [strings], [(room, CODE)], to=case)
        return _tensor(codes.trimmed(changed))
    if encoding:
        raise InvalidArgumentError(f'the encoding must be "" or "utf-8", not {encoding!r}')
    changes = (strings >= code_of(first_letter)) & (strings < code_of(first_letter) + 26)
    return _tensor(xp.where(changes, ((strings - 1) ^ 32) + 1, strings))


def to_number(input: Any, out_type: DTypeLike = np.float32, name: str | None = None) -> Tensor:
    """Parse each string. White space around a number is ignored."""
    (strings,), dtype = operands_of("to_number", input), np.dtype(out_type)
    if kind_of(dtype) not in "iuf":
        raise TypeError(f"to_number gives integers or floats, not {dtype}")
    types = [(strings.shape[:-1], each) for each in (dtype, BOOL)]
    numbers, valid = codes.on_host(host.to_number, [strings], types, dtype=dtype)
    require(xp.all(valid), f"to_number cannot read a string as {dtype}", InvalidArgumentError)
    return wrap(numbers)


def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    """Each number as C's printf gives it: with %d, or for a float %f, %e or, if `shortest`, %g.

    `fill` is a flag of printf, such as "0". Bools give "true" and "false".
    """
    array, width, precision = as_array(input), operator.index(width), operator.index(precision)
    kind = kind_of(array.dtype)
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidArgumentError(f'fill must be "", " ", "+", "-", "0" or "#", not {fill!r}')
    if scientific and shortest:
        raise InvalidArgumentError("as_string cannot be both scientific and shortest")
    if kind not in "fc" and (precision >= 0 or scientific or shortest):
        raise InvalidArgumentError("precision, scientific and shortest are for floats only")
    if kind == "c":
        parts = (array.real, array.imag)
        real, imag = (as_string(x, precision, scientific, shortest, width, fill) for x in parts)
        return join(["(", real, ",", imag, ")"])
    if kind == "b":
        return _tensor(xp.where(array[..., None], *_true_and_false()))
    if holds_strings(array):
        (strings,) = operands_of("as_string", array)
        is_short = xp.arange(max(width, 0)) < width - count(strings != 0)[..., None]
        return _tensor(codes.joined([(is_short * code_of(" ")).astype(CODE), strings]))
    letter = "d" if kind != "f" else "e" if scientific else "g" if shortest else "f"
    conversion = f"%{fill}{width if width > 0 else ''}{f'.{precision}' * (precision >= 0)}{letter}"
    digits = math.ceil(math.log10(float_limits(array.dtype).max)) if letter == "f" else 20
    room = (*array.shape, max(width, digits + max(precision, 6) + 2))
    operands_of("as_string")
    (result,) = codes.on_host(host.as_string, [array], [(room, CODE)], conversion=conversion)
    return _tensor(codes.trimmed(result))


def _true_and_false() -> list[Any]:
    return codes.equally_wide(operands_of("as_string", "true", "false"))


def format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None
) -> Tensor:
    """One string: `template`, with each placeholder replaced by a tensor as `gk.print` shows it."""
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    first, *texts = template.split(placeholder)
    if len(texts) != len(values):
        raise ValueError(f"the template has {len(texts)} placeholders for {len(values)} inputs")
    filling = Template("format", summarize)
    filling.add_text(first)
    for value, text in zip(values, texts, strict=True):
        filling.add_value(convert_to_tensor(value))
        filling.add_text(text)
    operands_of("format")
    room = ((filling.most_bytes(),), CODE)
    (result,) = codes.on_host(host.format_, filling.operands, [room], **filling.attrs)
    return _tensor(codes.trimmed(result))
