"""Questions about an array that its type answers, and ways out of it to Python numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.complex_parts import COMPLEX128
from graphkiln.frontend.errors import mirroring
from graphkiln.frontend.numpy_ops.arguments import as_axes, checked_cast
from graphkiln.frontend.numpy_ops.constructors import full_like
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.shapes import flatten
from graphkiln.frontend.values import (
    NumPyValue,
    Term,
    Traced,
    TracedArray,
    TracedNumber,
    TracedScalar,
    as_array,
    as_traced,
    contains_traced,
    from_size,
)
from graphkiln.frontend.values.convert import as_ndarray, only_element, static_int
from graphkiln.ir.core import Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.sizes import Shape, product
from graphkiln.ir.types import BOOL, FLOAT64, INT64


def _dims(a: Any) -> Shape:
    return as_array(a).dims if contains_traced(a) else np.shape(a)


implements(np.shape)(lambda a: tuple(map(from_size, _dims(a))))
implements(np.ndim)(lambda a: len(_dims(a)))
implements(attribute="itemsize")(lambda x: x.dtype.itemsize)
implements(attribute="nbytes")(lambda x: x.size * x.dtype.itemsize)
implements(attribute="device")(lambda x: "cpu")


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    dims = _dims(a)
    return from_size(product(dims[k] for k in as_axes(axis, len(dims))))


def _sample(x: Any) -> Any:
    """A real value of the same type and dtype."""
    if isinstance(x, TracedArray):
        return np.zeros((1,) * x.ndim, x.dtype)
    if type(x) in (list, tuple):
        return type(x)(map(_sample, x))
    kind: Any = x.__class__
    return kind(0) if isinstance(x, Traced) else x


def _ask_of_samples(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with mirroring():
        return function(*map(_sample, args), **{name: _sample(x) for name, x in kwargs.items()})


def _ask_of_array(function: Callable[..., Any], x: Any) -> Any:
    """The samples of a list's items would not fit together."""
    return _ask_of_samples(function, as_array(x) if contains_traced(x) else x)


for _function in (np.result_type, np.can_cast, np.common_type, np.isscalar, np.iterable):
    implements(_function)(partial(_ask_of_samples, _function))
for _question in (np.iscomplexobj, np.isrealobj):
    implements(_question)(partial(_ask_of_array, _question))


def _part(val: Any, name: str) -> Any:
    x: Any = as_traced(val)
    if not isinstance(x, TracedArray):
        # The parts of a Python bool are ints.
        term = Term(x.read()).cast(INT64 if isinstance(val, bool) else x.type.dtype)
        value = getattr(term, name).value
        return TracedNumber(value) if isinstance(x, TracedNumber) else TracedScalar(value)
    if x.dtype.kind == "c":
        return x.viewed(x.index_map._replace(part=name))
    if name == "real":
        return x
    zeros = full_like(x, 0)
    return zeros.viewed(zeros.index_map, writeable=False)


implements(np.real, attribute="real")(lambda val: _part(val, "real"))
implements(np.imag, attribute="imag")(lambda val: _part(val, "imag"))


@implements(method="conj")
@implements(method="conjugate")
def conjugate(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


@implements(method="number.conjugate")
def _conjugate_number(x: Any) -> Any:
    return TracedNumber(Term(x.read()).conjugate().value) if x.type.dtype.kind == "c" else +x


def _widened(value: Value) -> Value:
    """In the dtype of the Python numbers of its kind."""
    wide = {"b": BOOL, "f": FLOAT64, "c": COMPLEX128}.get(kind_of(value.dtype), INT64)
    return checked_cast(Term(value), wide).value


def python_number(value: Value) -> TracedNumber:
    """The Python number that equals a scalar."""
    return TracedNumber(_widened(value))


@implements(method="item")
def item(x: NumPyValue, *index: Any) -> TracedNumber:
    if len(index) == 1 and not isinstance(index[0], tuple):
        x = flatten(x)[index[0]]
    elif index:
        x = x[index[0] if len(index) == 1 else index]
    problem = "can only convert an array of size 1 to a Python scalar"
    return python_number(only_element(x, ValueError, problem))


@implements(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    x = as_ndarray(arr)
    shape = [static_int(size, "as the number of passes of a loop") for size in x.shape]
    return ((index, x[index]) for index in np.ndindex(*shape))


@implements(method="tolist")
def tolist(x: Any) -> Any:
    known = x.known()
    if known is not None:
        return known.tolist()
    if not x.ndim:
        return item(x)
    from graphkiln.frontend.control import growing

    if growing.is_long(x):
        return growing.listed(TracedArray.of(_widened(x.read())), weak=True)
    return [tolist(row) for row in x]
