"""From what users pass to the arrays that NumPy is called on: the dtype rules of tensors."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.tensor.backend import is_array, is_traced, keeping_bfloat16, python_type, xp
from graphkiln.frontend.tensor.string_arrays import as_strings, holds_strings, is_string_dtype
from graphkiln.frontend.values.convert import is_tensor
from graphkiln.ir.floats import is_half, kind_of
from graphkiln.ir.strings import STRING
from graphkiln.ir.types import DType

_INT32 = np.iinfo(np.int32)


def unwrap(value: Any) -> Any:
    """The array inside a tensor, which must not be written to. Anything else is left as it is."""
    return value.__graphkiln_array__() if is_tensor(value) else value


def unwrap_nested(value: Any) -> Any:
    if isinstance(value, list):
        return [unwrap_nested(item) for item in value]
    if isinstance(value, tuple):
        return tuple([unwrap_nested(item) for item in value])
    if isinstance(value, slice):
        return slice(*map(unwrap, (value.start, value.stop, value.step)))
    return unwrap(value)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | range):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def natural_dtype(value: Any) -> DType:
    """The dtype of a tensor made from `value`. Python numbers alone give float32 or int32."""
    if holds_strings(value):
        return STRING
    typed, numbers, wide = set(), set(), False
    for leaf in leaves(value):
        if is_tensor(leaf):
            typed.add(leaf.dtype)
        elif number := python_type(leaf):
            numbers.add(number)
            wide = wide or (type(leaf) is int and not _INT32.min <= leaf <= _INT32.max)
        else:
            typed.add(_numeric_dtype(leaf))
    if typed or complex in numbers:
        return np.result_type(*typed, *(number() for number in numbers))
    if float in numbers or not numbers:
        return np.dtype(np.float32)
    return np.dtype(np.bool_ if int not in numbers else np.int64 if wide else np.int32)


def _numeric_dtype(value: Any) -> DType:
    dtype: DType = (value if is_array(value) else np.asarray(value)).dtype
    if kind_of(dtype) not in "biufc":
        what = f"an array of {dtype}" if is_array(value) else f"a {type(value).__name__}"
        raise TypeError(f"a Tensor holds numbers or strings alone, and cannot be made from {what}")
    return dtype.newbyteorder("=")


def as_array(value: Any, dtype: DTypeLike | None = None) -> Any:
    """`value` as an array, which may share memory with it."""
    natural = natural_dtype(value)
    if is_string_dtype(natural if dtype is None else dtype):
        return as_strings(value)
    if natural == STRING:
        raise TypeError("strings are not numbers; gk.strings.to_number reads them")
    return xp.asarray(unwrap_nested(value), dtype=natural if dtype is None else dtype)


def as_floats(value: Any) -> Any:
    """`value` in the dtype that NumPy's elementary functions compute in."""
    array = as_array(value)
    dtype = array.dtype if is_half(array.dtype) else np.result_type(array.dtype, np.float16)
    return xp.asarray(array, dtype=dtype)


def owned_array(value: Any, dtype: DTypeLike | None = None) -> Any:
    """`value` as an array that nobody can write to, so that a tensor may hold a view of it."""
    array = as_array(value, dtype)
    return array if is_tensor(value) or isinstance(value, list | tuple) else xp.copy(array)


def matched(*operands: Any) -> list[Any]:
    """The operands of one op, as arrays and weak Python numbers.

    The tensors among them set the dtype, or else the arrays do. The others take it if it is a
    float, or if they are integers as it is. NumPy's promotion settles what is still mixed.
    """
    if any(map(holds_strings, operands)):
        return list(map(as_strings, operands))
    for leads in (is_tensor, is_array):
        if leaders := [operand.dtype for operand in operands if leads(operand)]:
            dtype = np.result_type(*leaders)
            return [
                unwrap(x) if leads(x) or python_type(x) else _follow(x, dtype) for x in operands
            ]
    return [as_array(operand, natural_dtype(operands)) for operand in operands]


def follows(value: Any, dtype: DType) -> bool:
    """Whether `value` takes the `dtype` of a tensor that it meets."""
    kinds = {"c": "biufc", "f": "biuf", "i": "iu", "u": "iu"}.get(kind_of(dtype), "")
    return kind_of(natural_dtype(value)) in kinds


def _follow(value: Any, dtype: DType) -> Any:
    return xp.asarray(unwrap_nested(value), dtype=dtype if follows(value, dtype) else None)


def same_dtype(operands: Sequence[Any]) -> list[Any]:
    """`matched` operands, all as arrays of their promoted dtype."""
    arrays = matched(*operands)
    dtype = natural_dtype(arrays)
    return [xp.asarray(array, dtype=dtype) for array in arrays]


def apply_ufunc(ufunc: np.ufunc, *operands: Any, **options: Any) -> Any:
    if any(map(holds_strings, operands)):
        from graphkiln.frontend.strings.ops import apply_operator

        return apply_operator(ufunc, *operands, **options)
    arrays = matched(*operands)
    if ufunc is np.divide and not options:
        dtype = natural_dtype(arrays)
        if dtype.kind in "iu" and dtype.itemsize <= 2:
            arrays = [xp.asarray(array, dtype=np.float32) for array in arrays]
    if ufunc is np.matmul:
        return keeping_bfloat16(ufunc, *arrays, **options)
    return ufunc(*arrays, **options)


def integer(value: Any) -> Any:
    """A size or an axis: an `int`, unless it is traced."""
    value = unwrap(value)
    return value if is_traced(value) else operator.index(value)


def integers(values: Any) -> tuple[Any, ...]:
    """A shape or several axes, given as one integer, a sequence or a tensor."""
    return tuple(map(integer, values)) if is_sequence(values) else (integer(values),)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
