"""Primitives that compute each element from the elements at the same index.

Operands have one shape, except that any of them may be a scalar, and one dtype: broadcasting and
promotion are ops of their own. Each is named after the ufunc whose results it gives.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.ir.core import Array, require
from graphkiln.ir.graph import scalar_rules as rules
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Shape
from graphkiln.ir.types import BOOL, F16, F32, DType, TensorType, register_type

FLOATS, INTEGERS, NUMBERS, BITS, ALL = "f", "iu", "iuf", "biu", "biuf"

ELEMENTWISE: dict[str, Elementwise] = {}


class Elementwise(Primitive):
    """`lower(*registers, **attrs)` computes it in `loops`, at about `cost` simple instructions."""

    def __init__(
        self,
        name: str,
        infer: Callable[..., TensorType],
        eager: Callable[..., Any],
        lower: Callable[..., Num],
        cost: int = 1,
    ) -> None:
        super().__init__(name, infer, lambda *xs, **attrs: np.asarray(eager(*xs, **attrs)))
        self.lower = lower
        self.cost = cost
        ELEMENTWISE[name] = self


def _common_shape(*types: TensorType) -> Shape:
    shapes = {x.shape for x in types} - {()}
    require(len(shapes) <= 1, "the operands' shapes differ")
    return shapes.pop() if shapes else ()


def _in_float32(lower: Callable[..., Num]) -> Callable[..., Num]:
    """Like NumPy, compute on float16 in float32 and round the result."""

    def widened(*operands: Num) -> Num:
        if operands[0].type.scalar != F16:
            return lower(*operands)
        result = lower(*(x.convert(F32) for x in operands))
        return result.convert(F16) if result.type.is_float else result

    return widened


def _ufunc(
    name: str,
    kinds: str,
    lower: Callable[..., Num],
    *,
    cost: int = 1,
    result: DType | None = None,
    eager: Any = None,
) -> Elementwise:
    arity = 1 if eager else getattr(np, name).nin

    def infer(*types: TensorType) -> TensorType:
        require(len(types) == arity, f"{name} has the wrong number of operands")
        dtype = types[0].dtype
        if dtype.kind not in kinds or types[-1].dtype != dtype:
            require(False, f"{name} does not take {', '.join(str(x.dtype) for x in types)}")
        return TensorType(_common_shape(*types), dtype if result is None else result)

    return Elementwise(name, infer, eager or getattr(np, name), _in_float32(lower), cost)


def _instruction(name: str, kind: Any, cost: int = 1) -> Elementwise:
    return _ufunc(name, FLOATS, lambda x, *rest: x.apply(kind, *rest), cost=cost)


def _elementary(name: str, upstream: str | None = None) -> Elementwise:
    return _instruction(name, ops.ELEMENTARY[upstream or name], cost=20)


def _from_math(name: str) -> Elementwise:
    """An elementary function that Python's `math` has and NumPy has not."""

    def eager(x: Array) -> Array:
        return np.asarray(np.frompyfunc(getattr(math, name), 1, 1)(x)).astype(x.dtype)

    return _ufunc(name, FLOATS, lambda x: x.apply(ops.ELEMENTARY[name]), cost=20, eager=eager)


add = _ufunc("add", NUMBERS, operator.add)
subtract = _ufunc("subtract", NUMBERS, operator.sub)
multiply = _ufunc("multiply", NUMBERS, operator.mul)
divide = _ufunc("divide", FLOATS, operator.truediv, cost=5)
floor_divide = _ufunc("floor_divide", NUMBERS, rules.floor_divide, cost=30)
remainder = _ufunc("remainder", NUMBERS, rules.remainder, cost=30)
fmod = _ufunc("fmod", NUMBERS, rules.fmod, cost=30)
# A check before it must refuse negative integer exponents.
power = _ufunc("power", NUMBERS, rules.power, cost=50)
negative = _ufunc("negative", NUMBERS, operator.neg)
absolute = _ufunc("absolute", NUMBERS, abs)
sign = _ufunc("sign", NUMBERS, rules.sign, cost=3)
maximum = _ufunc("maximum", NUMBERS, rules.maximum)
minimum = _ufunc("minimum", NUMBERS, rules.minimum)
fmax = _ufunc("fmax", FLOATS, rules.fmax)
fmin = _ufunc("fmin", FLOATS, rules.fmin)
hypot = _ufunc("hypot", FLOATS, rules.hypot, cost=20)

copysign = _instruction("copysign", ops.copysign)
sqrt = _instruction("sqrt", ops.sqrt, cost=8)
floor = _instruction("floor", ops.floor)
ceil = _instruction("ceil", ops.ceil)
trunc = _instruction("trunc", ops.trunc)
rint = _instruction("rint", ops.roundeven)

exp, exp2, expm1, cbrt = map(_elementary, ("exp", "exp2", "expm1", "cbrt"))
log, log2, log10, log1p = map(_elementary, ("log", "log2", "log10", "log1p"))
sin, cos, tan, sinh, cosh, tanh = map(_elementary, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
arcsin, arccos, arctan, arctan2, arcsinh, arccosh, arctanh = (
    _elementary(f"arc{name}", f"a{name}")
    for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
)
erf, erfc = map(_from_math, ("erf", "erfc"))

# On bools these four are the logical ops.
bitwise_and = _ufunc("bitwise_and", BITS, operator.and_)
bitwise_or = _ufunc("bitwise_or", BITS, operator.or_)
bitwise_xor = _ufunc("bitwise_xor", BITS, operator.xor)
invert = _ufunc("invert", BITS, operator.invert)
left_shift = _ufunc("left_shift", INTEGERS, rules.left_shift, cost=2)
right_shift = _ufunc("right_shift", INTEGERS, rules.right_shift, cost=2)

equal = _ufunc("equal", ALL, Num.equals, result=BOOL)
not_equal = _ufunc("not_equal", ALL, Num.differs, result=BOOL)
less = _ufunc("less", ALL, operator.lt, result=BOOL)
less_equal = _ufunc("less_equal", ALL, operator.le, result=BOOL)


def _select_type(condition: TensorType, chosen: TensorType, otherwise: TensorType) -> TensorType:
    require(condition.dtype == BOOL and chosen.dtype == otherwise.dtype, "wrong dtypes in select")
    return TensorType(_common_shape(condition, chosen, otherwise), chosen.dtype)


def _bitcast_type(x: TensorType, *, dtype: DType) -> TensorType:
    require(x.dtype.itemsize == dtype.itemsize and BOOL not in (x.dtype, dtype), "widths differ")
    return TensorType(x.shape, dtype)


select = Elementwise("select", _select_type, np.where, Num.where)
cast = Elementwise(
    "cast",
    lambda x, *, dtype: TensorType(x.shape, dtype),
    lambda x, *, dtype: x.astype(dtype),
    rules.cast,
)
bitcast = Elementwise(
    "bitcast",
    _bitcast_type,
    lambda x, *, dtype: x.view(dtype),
    lambda x, *, dtype: x.bitcast(register_type(dtype)),
    cost=0,
)
