"""Primitives that compute each element from the elements at the same index.

Operands have one shape, except that any of them may be a scalar, and one dtype: broadcasting and
promotion are ops of their own. Each that is named after a ufunc gives its results.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln.ir.core import Array, Value, require
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import scalar_rules as rules
from graphkiln.ir.graph import slopes
from graphkiln.ir.graph.formula import Formula
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.graph.slopes import Slope, Slopes
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.halves import narrowed, widened
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Shape
from graphkiln.ir.types import BOOL, DType, TensorType, register_type

if TYPE_CHECKING:
    from graphkiln.ir.graph.rule_builder import RuleBuilder

FLOATS, INTEGERS, NUMBERS, BITS, ALL = "f", "iu", "iuf", "biu", "biuf"

ELEMENTWISE: dict[str, Elementwise] = {}


class Elementwise(Primitive):
    """`lower(*registers, **attrs)` computes it in `loops`, at about `cost` simple instructions.

    `slopes(result, *operands)` gives its partial derivatives. It is None if there are none.
    """

    def __init__(
        self,
        name: str,
        infer: Callable[..., TensorType],
        eager: Callable[..., Any],
        lower: Callable[..., Num],
        slopes: Slopes | None,
        cost: int = 1,
    ) -> None:
        vjp = slopes and partial(_chain_rule, slopes)
        super().__init__(name, infer, lambda *xs, **attrs: np.asarray(eager(*xs, **attrs)), vjp)
        self.lower = lower
        self.cost = cost
        ELEMENTWISE[name] = self


def _chain_rule(
    slopes: Slopes, b: RuleBuilder, grad: Value, out: Value, *operands: Value, **_: object
) -> list[Value | None]:
    partials = slopes(*map(b.formula, (out, *operands)))
    products = (_times(b.formula(grad), slope) for slope in partials)
    return [
        None if term is None else b.cast(b.summed_like(term.value, operand), operand.dtype)
        for term, operand in zip(products, operands, strict=True)
    ]


def _times(grad: Formula, slope: Slope) -> Formula | None:
    if slope is None:
        return None
    if isinstance(slope, Formula) and slope.value.dtype == BOOL:
        return slope.where(grad, 0)
    return grad if slope == 1 else -grad if slope == -1 else grad.apply("strong_multiply", slope)


def _common_shape(*types: TensorType) -> Shape:
    shapes = {x.shape for x in types} - {()}
    require(len(shapes) <= 1, "the operands' shapes differ")
    return shapes.pop() if shapes else ()


def _in_float32(lower: Callable[..., Num]) -> Callable[..., Num]:
    """Like NumPy, compute on halves in float32 and round the result."""

    def computed(*operands: Num) -> Num:
        if not operands[0].type.is_half:
            return lower(*operands)
        result = lower(*map(widened, operands))
        return narrowed(result, operands[0].type.scalar) if result.type.is_float else result

    return computed


def _ufunc(
    name: str,
    kinds: str,
    lower: Callable[..., Num],
    slopes: Slopes | None,
    *,
    cost: int = 1,
    result: DType | None = None,
    eager: Any = None,
    takes_halves: bool = False,
) -> Elementwise:
    arity = eager.__code__.co_argcount if eager else getattr(np, name).nin

    def infer(*types: TensorType) -> TensorType:
        require(len(types) == arity, f"{name} has the wrong number of operands")
        dtype = types[0].dtype
        if kind_of(dtype) not in kinds or types[-1].dtype != dtype:
            require(False, f"{name} does not take {', '.join(str(x.dtype) for x in types)}")
        return TensorType(_common_shape(*types), dtype if result is None else result)

    lower = lower if takes_halves else _in_float32(lower)
    return Elementwise(name, infer, eager or getattr(np, name), lower, slopes, cost)


def _instruction(name: str, kind: Any, slopes: Slopes | None, cost: int = 1) -> Elementwise:
    return _ufunc(name, FLOATS, lambda x, *rest: x.apply(kind, *rest), slopes, cost=cost)


def _elementary(name: str, slopes: Slopes) -> Elementwise:
    return _instruction(name, ops.ELEMENTARY[name.replace("arc", "a")], slopes, cost=20)


def _from_math(name: str, slopes: Slopes) -> Elementwise:
    """An elementary function that Python's `math` has and NumPy has not."""

    def eager(x: Array) -> Array:
        return np.asarray(np.frompyfunc(getattr(math, name), 1, 1)(x)).astype(x.dtype)

    return _ufunc(
        name, FLOATS, lambda x: x.apply(ops.ELEMENTARY[name]), slopes, cost=20, eager=eager
    )


def _strong_multiply(x: Array, y: Array) -> Array:
    product = np.asarray(x * y)
    undefined = np.isnan(product)
    return np.where(undefined & ((x == 0) | (y == 0)), 0, product) if undefined.any() else product


def _logistic(x: Array) -> Array:
    wide = x.astype(np.result_type(x.dtype, np.float32), copy=False)
    small = np.exp(-np.abs(wide))
    return np.asarray(np.where(wide < 0, small, 1) / (1 + small), x.dtype)


add = _ufunc("add", NUMBERS, operator.add, lambda out, x, y: [1, 1])
subtract = _ufunc("subtract", NUMBERS, operator.sub, lambda out, x, y: [1, -1])
multiply = _ufunc("multiply", NUMBERS, operator.mul, lambda out, x, y: [y, x])
divide = _ufunc("divide", FLOATS, operator.truediv, lambda out, x, y: [1 / y, -out / y], cost=5)
floor_divide = _ufunc("floor_divide", NUMBERS, rules.floor_divide, None, cost=30)
remainder = _ufunc("remainder", NUMBERS, rules.remainder, slopes.remainder, cost=30)
fmod = _ufunc("fmod", NUMBERS, rules.fmod, slopes.remainder, cost=30)
# A check before it must refuse negative integer exponents.
power = _ufunc("power", NUMBERS, rules.power, slopes.power, cost=50)
negative = _ufunc("negative", NUMBERS, operator.neg, lambda out, x: [-1])
absolute = _ufunc("absolute", NUMBERS, abs, lambda out, x: [x.apply("sign")])
sign = _ufunc("sign", NUMBERS, rules.sign, lambda out, x: [0], cost=3, takes_halves=True)
maximum = _ufunc("maximum", NUMBERS, rules.maximum, slopes.extreme)
minimum = _ufunc("minimum", NUMBERS, rules.minimum, slopes.extreme)
fmax = _ufunc("fmax", FLOATS, rules.fmax, slopes.extreme)
fmin = _ufunc("fmin", FLOATS, rules.fmin, slopes.extreme)
hypot = _ufunc("hypot", FLOATS, rules.hypot, slopes.hypot, cost=20)

# A product that is zero if either factor is, even if the other is infinite or NaN. The chain rule
# multiplies with it, so that what has no influence on a result has none on its gradient.
strong_multiply = _ufunc(
    "strong_multiply",
    FLOATS,
    rules.strong_multiply,
    lambda out, x, y: [y, x],
    eager=_strong_multiply,
)

copysign = _instruction(
    "copysign", ops.copysign, lambda out, x, y: [x.apply("sign") * out.apply("sign"), None]
)
sqrt = _instruction("sqrt", ops.sqrt, lambda out, x: [0.5 / out], cost=8)
floor = _instruction("floor", ops.floor, None)
ceil = _instruction("ceil", ops.ceil, None)
trunc = _instruction("trunc", ops.trunc, None)
rint = _instruction("rint", ops.roundeven, None)

exp = _elementary("exp", lambda out, x: [out])
exp2 = _elementary("exp2", lambda out, x: [out * math.log(2)])
expm1 = _elementary("expm1", lambda out, x: [x.apply("exp")])
cbrt = _elementary("cbrt", lambda out, x: [1 / (3 * out * out)])
log = _elementary("log", lambda out, x: [1 / x])
log2 = _elementary("log2", lambda out, x: [math.log2(math.e) / x])
log10 = _elementary("log10", lambda out, x: [math.log10(math.e) / x])
log1p = _elementary("log1p", lambda out, x: [1 / (1 + x)])
sin = _elementary("sin", lambda out, x: [x.apply("cos")])
cos = _elementary("cos", lambda out, x: [-x.apply("sin")])
tan = _elementary("tan", lambda out, x: [1 + out * out])
sinh = _elementary("sinh", lambda out, x: [x.apply("cosh")])
cosh = _elementary("cosh", lambda out, x: [x.apply("sinh")])
tanh = _elementary("tanh", lambda out, x: [(1 - out) * (1 + out)])
arcsin = _elementary("arcsin", slopes.arcsin)
arccos = _elementary("arccos", lambda out, x: [-slopes.arcsin(out, x)[0]])
arctan = _elementary("arctan", lambda out, x: [1 / (1 + x * x)])
arctan2 = _elementary("arctan2", slopes.arctan2)
arcsinh = _elementary("arcsinh", lambda out, x: [1 / x.apply("hypot", 1)])
arccosh = _elementary("arccosh", slopes.arccosh)
arctanh = _elementary("arctanh", lambda out, x: [1 / ((1 - x) * (1 + x))])
erf = _from_math("erf", slopes.erf)
erfc = _from_math("erfc", lambda out, x: [-slopes.erf(out, x)[0]])

# `1 / (1 + exp(-x))`. Written with the other ops, it overflows or its gradient has a gap at zero.
logistic = _ufunc(
    "logistic", FLOATS, rules.logistic, lambda out, x: [out * (1 - out)], cost=27, eager=_logistic
)

# On bools these four are the logical ops.
bitwise_and = _ufunc("bitwise_and", BITS, operator.and_, None)
bitwise_or = _ufunc("bitwise_or", BITS, operator.or_, None)
bitwise_xor = _ufunc("bitwise_xor", BITS, operator.xor, None)
invert = _ufunc("invert", BITS, operator.invert, None)
left_shift = _ufunc("left_shift", INTEGERS, rules.left_shift, None, cost=2)
right_shift = _ufunc("right_shift", INTEGERS, rules.right_shift, None, cost=2)

equal = _ufunc("equal", ALL, Num.equals, None, result=BOOL)
not_equal = _ufunc("not_equal", ALL, Num.differs, None, result=BOOL)
less = _ufunc("less", ALL, operator.lt, None, result=BOOL)
less_equal = _ufunc("less_equal", ALL, operator.le, None, result=BOOL)


def _select_type(condition: TensorType, chosen: TensorType, otherwise: TensorType) -> TensorType:
    require(condition.dtype == BOOL and chosen.dtype == otherwise.dtype, "wrong dtypes in select")
    return TensorType(_common_shape(condition, chosen, otherwise), chosen.dtype)


def _bitcast_type(x: TensorType, *, dtype: DType) -> TensorType:
    require(x.dtype.itemsize == dtype.itemsize and BOOL not in (x.dtype, dtype), "widths differ")
    return TensorType(x.shape, dtype)


select = Elementwise(
    "select", _select_type, np.where, Num.where, lambda out, test, x, y: [None, test, ~test]
)
cast = Elementwise(
    "cast",
    lambda x, *, dtype: TensorType(x.shape, dtype),
    lambda x, *, dtype: x.astype(dtype),
    rules.cast,
    lambda out, x: [1],
)
bitcast = Elementwise(
    "bitcast",
    _bitcast_type,
    lambda x, *, dtype: x.view(dtype),
    lambda x, *, dtype: x.bitcast(register_type(dtype)),
    None,
    cost=0,
)
