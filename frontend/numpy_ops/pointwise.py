"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import (
    NO_VALUE,
    Operand,
    as_operand,
    as_output,
    check_cast,
    delivered,
    promoted,
)
from graphkiln.frontend.numpy_ops.constructors import array
from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.python_functions import to_bool
from graphkiln.frontend.numpy_ops.reductions import reduce
from graphkiln.frontend.numpy_ops.registry import call, implements
from graphkiln.frontend.numpy_ops.ufunc_rules import RULES
from graphkiln.frontend.numpy_ops.ufuncs import apply_ufunc, map_elements, store
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import NumPyValue, Term, TracedNumber, as_array
from graphkiln.frontend.values.convert import as_dtype, as_ndarray, static_int
from graphkiln.ir.core import Value
from graphkiln.ir.floats import is_bfloat16, kind_of
from graphkiln.ir.graph import elementwise
from graphkiln.ir.types import BOOL, FLOAT32, FLOAT64, INT64, DType


def _cast_unchecked(x: Operand, dtype: DType) -> Operand:
    """`np.where` lets a Python int wrap, where a ufunc raises."""
    return as_array(x) if x.__class__ is int and dtype.kind in "iu" else x


@implements(np.where)
def where(condition: Any, x: Any = NO_VALUE, y: Any = NO_VALUE, /) -> Any:
    if x is NO_VALUE:
        return call(np.nonzero, (condition,), {})
    if y is NO_VALUE:
        raise mirrored(ValueError, "either both or neither of x and y should be given")
    arms = [as_operand(x), as_operand(y)]
    dtype = promoted(arms)
    operands = [as_array(condition), *(_cast_unchecked(arm, dtype) for arm in arms)]
    return as_ndarray(map_elements(Term.where, operands, [BOOL, dtype, dtype]))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise mirrored(ValueError, "select needs as many cases as conditions, and at least one")
    conditions = [as_array(condition) for condition in condlist]
    if any(condition.dtype != BOOL for condition in conditions):
        raise mirrored(TypeError, "invalid entry in condlist: should be boolean ndarray")
    choices = [as_operand(choice) for choice in (*choicelist, default)]
    dtype, count = promoted(choices), len(conditions)

    def first_match(*terms: Term) -> Term:
        result = terms[-1]
        for k in reversed(range(count)):
            result = terms[k].where(terms[count + k], result)
        return result

    operands = [*conditions, *(_cast_unchecked(choice, dtype) for choice in choices)]
    return as_ndarray(
        map_elements(first_match, operands, [BOOL] * count + [dtype] * (count + 1), "C")
    )


@implements(np.choose, method="choose")
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    index, options = as_array(a), [as_operand(choice) for choice in choices]
    check_cast(index.dtype, INT64, "safe")
    if mode not in ("raise", "wrap", "clip"):
        raise mirrored(ValueError, f"clipmode must be 'clip', 'raise' or 'wrap', not {mode!r}")
    dtype, count = promoted(options), len(options)

    def pick(number: Term, *terms: Term) -> Term:
        if mode == "raise":
            valid = ((number >= 0) & (number < count)).reduce("bitwise_and")
            valid.require(ValueError, "invalid entry in choice array")
        number, result = number % count if mode == "wrap" else number, terms[0]
        for k in range(1, count):
            result = (number >= k).where(terms[k], result)
        return result

    operands = [index, *(_cast_unchecked(option, dtype) for option in options)]
    return delivered(map_elements(pick, operands, [INT64, *[dtype] * count], "C"), out)


def _limit(bound: Any, dtype: DType, *, is_upper: bool) -> Operand | None:
    """A Python int that every element satisfies need not fit the dtype."""
    if bound is None or bound is NO_VALUE:
        return None
    if bound.__class__ is not int or dtype.kind not in "iu":
        return as_operand(bound)
    end = np.iinfo(dtype).max if is_upper else np.iinfo(dtype).min
    if isinstance(bound, TracedNumber) and abs(end) >= 2**63 - 1:
        return bound
    limited: Operand = call(min if is_upper else max, (bound, end), {})
    return limited


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = NO_VALUE,
    a_max: Any = NO_VALUE,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if (a_min is NO_VALUE) != (a_max is NO_VALUE):
        raise mirrored(TypeError, "clip() needs both of a_min and a_max, of which one may be None")
    if a_min is not NO_VALUE and (min is not None or max is not None):
        raise mirrored(ValueError, "`min` and `max` cannot be passed with `a_min` and `a_max`")
    x = as_array(a)
    low = _limit(min if a_min is NO_VALUE else a_min, x.dtype, is_upper=False)
    high = _limit(max if a_max is NO_VALUE else a_max, x.dtype, is_upper=True)
    if low is None or high is None:
        ufunc = np.positive if low is high else np.maximum if high is None else np.minimum
        bounds = [bound for bound in (low, high) if bound is not None]
        return apply_ufunc(ufunc, x, *bounds, out=out, dtype=dtype, casting=casting)
    common = promoted([x, low, high]) if dtype is None else as_dtype(dtype)
    # NumPy's clip has no loop for bfloat16.
    common = FLOAT32 if is_bfloat16(common) else common

    def clamp(x: Term, low: Term, high: Term) -> Any:
        return RULES[np.minimum](RULES[np.maximum](x, low), high)

    result = map_elements(clamp, [x, low, high], [common] * 3)
    return result if out is None else store(result, as_output(out), None, casting)


@implements(method="clip")
def _clip_method(x: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return clip(x, min, max, out)


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    x, digits = as_array(a), static_int(decimals, "as a number of decimals")
    if x.dtype.kind in "iu" and digits >= 0:
        return delivered(map_elements(lambda x: x, [x], [x.dtype]), out)
    if x.dtype.kind == "c":
        parts = [round_(part, digits) for part in (x.real, x.imag)]
        return delivered(map_elements(Term.from_parts, parts, [part.dtype for part in parts]), out)
    if digits == 0:
        return apply_ufunc(np.rint, x, out=out)
    if x.dtype == BOOL:
        raise mirrored(TypeError, "bools cannot be rounded to a number of decimals")
    scale = 10.0 ** abs(digits) if abs(digits) < 309 else math.inf

    def rounded(term: Term) -> Term:
        with np.errstate(over="ignore"):
            factor = term.like(scale)
        if digits > 0:
            return (term * factor).apply(elementwise.rint) / factor
        return ((term / factor).apply(elementwise.rint) * factor).cast(x.dtype)

    return delivered(
        map_elements(rounded, [x], [x.dtype if kind_of(x.dtype) == "f" else FLOAT64]), out
    )


implements(np.fix)(lambda x, out=None: apply_ufunc(np.trunc, x, out=out))
implements(np.isposinf)(lambda x, out=None: np.logical_and(np.isinf(x), ~np.signbit(x), out))
implements(np.isneginf)(lambda x, out=None: np.logical_and(np.isinf(x), np.signbit(x), out))


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    source = array(x, copy=copy or None)
    if source.dtype.kind == "c":
        for part in (source.real, source.imag):
            nan_to_num(part, False, nan, posinf, neginf)
    elif source.dtype.kind == "f":
        largest = np.finfo(source.dtype).max
        fills = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]

        def finite(x: Term, nan: Term, high: Term, low: Term) -> Term:
            return x.is_nan().where(
                nan, x.equals(math.inf).where(high, x.equals(-math.inf).where(low, x))
            )

        source.write(
            map_elements(finite, [source, *map(as_operand, fills)], [source.dtype] * 4).read()
        )
    return source if source.dims else source[()]


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    x = as_array(z)
    radians = apply_ufunc(np.arctan2, x.imag if x.dtype.kind == "c" else 0, x.real)
    return radians * (180 / math.pi) if deg else radians


implements(np.isreal)(lambda x: as_array(x).imag == 0)
implements(np.iscomplex)(lambda x: as_array(x).imag != 0)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    turn = as_array(x) * math.pi
    turn = where(turn, turn, np.finfo(turn.dtype).eps)
    return np.sin(turn) / turn


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x: Any = as_operand(a)
    y: Any = as_operand(b)
    y = array(y, promoted([y, 1.0]), copy=None) if isinstance(y, NumPyValue) else y * 1.0
    near = apply_ufunc(np.less_equal, abs(apply_ufunc(np.subtract, x, y)), atol + rtol * abs(y))
    result = (near & apply_ufunc(np.isfinite, y)) | apply_ufunc(np.equal, x, y)
    return result | (apply_ufunc(np.isnan, x) & apply_ufunc(np.isnan, y)) if equal_nan else result


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return to_bool(reduce(np.logical_and, isclose(a, b, rtol, atol, equal_nan), None))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    trace, x, y = active_trace(), as_ndarray(a1), as_ndarray(a2)
    if x.ndim != y.ndim:
        return False
    result: Any = True
    for axis, (n, m) in enumerate(zip(x.dims, y.dims, strict=True)):
        if n == m:
            continue
        if (same := trace.equal(n, m)) is False:
            return False
        result &= TracedNumber(same) if isinstance(same, Value) else same
        x, y = (cut(z, axis, 0, trace.facts.minimum(n, m)) for z in (x, y))
    equal = (x == y) | ((x != x) & (y != y)) if equal_nan else x == y
    return result & to_bool(reduce(np.logical_and, equal, None))
