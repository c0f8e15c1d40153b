"""Calling a ufunc: promotion, broadcasting, the result's order in memory, `out` and `where`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import (
    Operand,
    as_operand,
    as_output,
    check_cast,
    number_as,
)
from graphkiln.frontend.numpy_ops.broadcasting import broadcast_shapes, stretched, stretched_value
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.numpy_ops.ufunc_rules import RULES, Rule, exact_power
from graphkiln.frontend.values import (
    DTYPES,
    NumPyValue,
    Term,
    TracedArray,
    TracedNumber,
    as_array,
    cast,
)
from graphkiln.frontend.values.base import OPERATORS, shape_text
from graphkiln.frontend.values.convert import as_dtype
from graphkiln.frontend.values.terms import spread
from graphkiln.ir.graph import elementwise
from graphkiln.ir.sizes import Shape
from graphkiln.ir.types import BOOL, FLOAT32, FLOAT64, INT64, DType

COMPARISONS = frozenset(
    (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
)


@cache
def _loop_dtypes(
    ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: str | None, casting: Any
) -> tuple[DType, ...]:
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (DTYPES.inverse[dtype],) * ufunc.nout
    kinds = tuple(DTYPES.inverse[kind] if isinstance(kind, str) else kind for kind in kinds)
    names = " and ".join(getattr(kind, "name", None) or kind.__name__ for kind in kinds)
    with mirroring(f"Convert the {names} with .astype() first."):
        resolved = ufunc.resolve_dtypes(kinds + (None,) * (ufunc.nargs - len(kinds)), **options)
    return tuple(map(as_dtype, resolved))


def loop_dtypes(
    ufunc: np.ufunc, operands: Sequence[Operand], dtype: Any = None, casting: Any = "same_kind"
) -> tuple[DType, ...]:
    """The dtypes that NumPy computes `ufunc` in, for its operands and then its results."""
    # A dtype is equal to the Python type that it is the default for, so it is keyed by its name.
    kinds: Any = tuple(
        [DTYPES[x.dtype] if isinstance(x, NumPyValue) else x.__class__ for x in operands]
    )
    return _loop_dtypes(ufunc, kinds, None if dtype is None else DTYPES[as_dtype(dtype)], casting)


def _term(x: Operand, dtype: DType, shape: Shape, order: Sequence[int]) -> Term:
    if not isinstance(x, NumPyValue):
        return Term(number_as(x, dtype))
    if type(x) is TracedArray and x.dims:
        x = layout.permuted(stretched(x, shape), order)
    return Term(cast(x.read(), dtype))


def map_elements(
    rule: Rule, operands: Sequence[Operand], dtypes: Sequence[DType], order: str = "K"
) -> Any:
    """The new array, scalar or tuple of them that `rule` gives for the operands in `dtypes`."""
    arrays = [x for x in operands if isinstance(x, TracedArray)]
    shape = broadcast_shapes([x.dims for x in arrays])
    if order == "K":
        axes = layout.memory_order(arrays, len(shape))
    else:
        full = [layout.axis_order(order, x) for x in arrays if x.ndim == len(shape)]
        axes = min(full, default=[])
    terms = rule(
        *[_term(x, dtype, shape, axes) for x, dtype in zip(operands, dtypes, strict=False)]
    )
    stored = tuple([shape[axis] for axis in axes])

    def result(term: Term) -> NumPyValue:
        return layout.arranged(spread(term.value, stored), axes, arrays if order == "K" else ())

    return tuple(map(result, terms)) if isinstance(terms, tuple) else result(terms)


def as_mask(where: Any) -> NumPyValue | None:
    if where is True:
        return None
    mask = as_array(where)
    if isinstance(where, np.ndarray):
        check_cast(mask.dtype, BOOL, "safe")
    return mask


def store(
    result: NumPyValue, out: TracedArray, mask: NumPyValue | None, casting: Any
) -> TracedArray:
    """Broadcast `result` into the elements of `out` that `mask` selects."""
    check_cast(result.dtype, out.dtype, casting)
    problem = (
        f"non-broadcastable output operand with shape {shape_text(out.dims)} "
        f"doesn't match the broadcast shape {shape_text(result.dims)}"
    )
    new = Term(stretched_value(result, out.dims, problem)).cast(out.dtype)
    if mask is not None:
        new = Term(stretched_value(mask, out.dims)).cast(BOOL).where(new, out.read())
    out.write(new.value)
    return out


def _exact_comparison(ufunc: np.ufunc, operands: list[Operand]) -> Rule:
    """Prepare `operands` so that an integer array can be compared with any Python int."""
    for position, (weak, strong) in enumerate((operands, operands[::-1])):
        if weak.__class__ is int and isinstance(strong, NumPyValue) and strong.dtype.kind in "iu":
            limits = np.iinfo(strong.dtype)
            if isinstance(weak, TracedNumber):
                operands[position] = as_array(weak)
            elif not limits.min <= weak <= limits.max:
                outcome = OPERATORS[ufunc](*((weak, 0) if position == 0 else (0, weak)))
                operands[position] = 0
                return lambda x, y, outcome=outcome: Term(as_array(outcome).read())
    return RULES[ufunc]


def apply_ufunc(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Any:
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        raise mirrored(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} operands, not {len(args)}")
    operands = [as_operand(x) for x in args[: ufunc.nin]]
    if not any(isinstance(x, NumPyValue) for x in operands):
        operands = [as_array(x) if dtype is None else x for x in operands]
    rule = _exact_comparison(ufunc, operands) if ufunc in COMPARISONS else RULES[ufunc]
    dtypes = loop_dtypes(ufunc, operands, dtype, casting)
    mask = as_mask(where)
    if mask is not None:
        # The mask takes part in broadcasting, and what it hides must not raise.
        operands, dtypes, rule = [mask, *operands], (BOOL, *dtypes), _masked(rule)
    results = map_elements(rule, operands, dtypes, order)
    outputs = args[ufunc.nin :] or out
    if outputs is None:
        return results
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    stored = tuple(
        result if target is None else store(result, as_output(target), mask, casting)
        for result, target in zip(
            results if ufunc.nout > 1 else (results,), (*outputs, None), strict=False
        )
    )
    return stored if ufunc.nout > 1 else stored[0]


def _masked(rule: Rule) -> Rule:
    if rule is not RULES[np.power]:
        return lambda mask, *terms: rule(*terms)
    return lambda mask, x, y: rule(x, mask.where(y, 0) if y.dtype.kind == "i" else y)


for _ufunc in RULES:
    implements(_ufunc)(partial(apply_ufunc, _ufunc))


@implements(operator.pow)
def power_operator(base: Any, exponent: Any) -> Any:
    """`**`, which takes shortcuts for arrays, and is C's `pow` for scalars."""
    if not isinstance(base, (np.ndarray, np.generic)) and not isinstance(
        exponent, (np.ndarray, np.generic)
    ):
        return base**exponent
    operands = [as_operand(base), as_operand(exponent)]
    if not any(isinstance(x, TracedArray) for x in operands):
        return map_elements(exact_power, operands, loop_dtypes(np.power, operands))
    if isinstance(base, np.ndarray) and type(exponent) in (int, float):
        if type(exponent) is int and exponent == 2:
            return apply_ufunc(np.square, base)
        if exponent == 0.5 and base.dtype.kind in "fc":
            return apply_ufunc(np.sqrt, base)
    return apply_ufunc(np.power, *operands)


def _special_function(name: str, rule: Rule) -> Callable[[Any], Any]:
    def ours(x: Any) -> Any:
        array = as_array(x)
        if array.dtype not in (FLOAT32, FLOAT64, INT64):
            # The dtype that SciPy picks for the others has changed between its versions.
            way_out = "Convert the operand to float32 or float64."
            raise unsupported(f"{name} of {array.dtype}", way_out)
        dtype = FLOAT32 if array.dtype == FLOAT32 else FLOAT64
        return map_elements(rule, [array], [dtype])

    return ours


def _normal_distribution(x: Term) -> Term:
    wide: Term = (x.cast(FLOAT64) * -(0.5**0.5)).apply(elementwise.erfc) * 0.5
    return wide.cast(x.dtype)


_SPECIAL: dict[str, Rule] = {
    "scipy.special.erf": lambda x: x.apply(elementwise.erf),
    "scipy.special.erfc": lambda x: x.apply(elementwise.erfc),
    "scipy.special.expit": lambda x: x.apply(elementwise.logistic),
    "scipy.special.ndtr": _normal_distribution,
}
for _name, _rule in _SPECIAL.items():
    implements(_name)(_special_function(_name, _rule))
