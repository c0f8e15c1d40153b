"""Algebra that holds for every input: NaN, infinities and signed zeros too."""

import math

from graphkiln.ir.core import Op, Value
from graphkiln.ir.floats import float_limits, kind_of
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import indexing, reductions, views
from graphkiln.ir.sizes import Shape, Size, is_nonnegative, product
from graphkiln.ir.types import BOOL
from graphkiln.lowering.optimize.fold import constant_of
from graphkiln.lowering.optimize.rewriter import Rewriter, Rules

ALGEBRA = Rules()


def _repeated(value: Value) -> Value | None:
    """The scalar that fills all of `value`, if that is how it was made."""
    match value.producer:
        case Op(views.broadcast, [source]) if not source.shape:
            return source
    return None


def _filled(b: Rewriter, value: Value, shape: Shape) -> Value:
    """`value`, which has the shape `shape` or is a scalar, with that shape."""
    return value if value.shape == shape else b.emit(views.broadcast, value, shape=shape, axes=())


def _number(value: Value) -> float | None:
    array = None if value.shape else constant_of(value)
    return None if array is None else array.item()


def _covers_everything(op: Op) -> bool:
    window = op.attrs
    steps = zip(window["steps"], window["sizes"], strict=True)
    in_order = all(step == 1 or size == 1 for step, size in steps)
    at_origin = all(start == 0 for start in window["starts"])
    return in_order and at_origin and window["sizes"] == op.operands[0].shape


@ALGEBRA.on(views.broadcast, views.transpose, views.reshape, views.slice_)
def view_of_repeated_scalar(b: Rewriter, op: Op) -> Value | None:
    scalar = _repeated(op.operands[0])
    return scalar and _filled(b, scalar, op.result.shape)


@ALGEBRA.on(views.broadcast, views.reshape, indexing.concatenate, ew.cast, ew.bitcast)
def drop_idle_op(b: Rewriter, op: Op) -> Value | None:
    return op.operands[0] if op.result.type == op.operands[0].type else None


@ALGEBRA.on(views.transpose)
def merge_transposes(b: Rewriter, op: Op) -> Value | None:
    (x,), order = op.operands, op.attrs["order"]
    match x.producer:
        case Op(views.transpose, [source], {"order": inner}):
            return b.emit(views.transpose, source, order=tuple(inner[axis] for axis in order))
    return x if list(order) == sorted(order) else None


@ALGEBRA.on(views.reshape)
def merge_reshapes(b: Rewriter, op: Op) -> Value | None:
    match op.operands[0].producer:
        case Op(views.reshape, [source]):
            return b.emit(views.reshape, source, **op.attrs)
    return None if op.operands[0].shape else _filled(b, op.operands[0], op.result.shape)


@ALGEBRA.on(views.reshape)
def reshape_before_stacking(b: Rewriter, op: Op) -> Value | None:
    """Reshaping the copies in a stack of equal arrays would put them all in memory."""
    (stack,), shape = op.operands, op.result.shape
    match stack.producer:
        case Op(views.broadcast, [source], {"axes": axes}) if source.shape:
            added = stack.type.rank - source.type.rank
            is_stack = axes[0] == added and stack.shape[added:] == source.shape
            fits = product(shape[added:]) == source.type.size
            if is_stack and fits and shape[:added] == stack.shape[:added]:
                one = b.emit(views.reshape, source, shape=shape[added:])
                return b.emit(
                    views.broadcast, one, shape=shape, axes=tuple(range(added, len(shape)))
                )
    return None


@ALGEBRA.on(views.slice_)
def drop_whole_slice(b: Rewriter, op: Op) -> Value | None:
    return op.operands[0] if not op.attrs["dropped"] and _covers_everything(op) else None


@ALGEBRA.on(views.slice_)
def read_what_was_written(b: Rewriter, op: Op) -> Value | None:
    match op.operands[0].producer:
        case Op(indexing.update, [_, value], window) if window == op.attrs and not value.shape:
            return _filled(b, value, op.result.shape)
    return None


@ALGEBRA.on(views.slice_)
def slice_one_part(b: Rewriter, op: Op) -> Value | None:
    joined = op.operands[0].producer
    if joined is None or joined.kind is not indexing.concatenate:
        return None
    axis, starts = joined.attrs["axis"], op.attrs["starts"]
    first: Size = starts[axis]
    span = (op.attrs["sizes"][axis] - 1) * op.attrs["steps"][axis]
    for part in joined.operands:
        ends = (first, first + span)
        if all(is_nonnegative(end) and is_nonnegative(part.shape[axis] - 1 - end) for end in ends):
            moved = (*starts[:axis], first, *starts[axis + 1 :])
            return b.emit(views.slice_, part, **{**op.attrs, "starts": moved})
        first -= part.shape[axis]
    return None


@ALGEBRA.on(indexing.update)
def simplify_update(b: Rewriter, op: Op) -> Value | None:
    target, value = op.operands
    if 0 in op.attrs["sizes"]:
        return target
    if not _covers_everything(op):
        return None
    if value.shape:
        return b.emit(views.reshape, value, shape=target.shape)
    return _filled(b, value, target.shape)


@ALGEBRA.on(reductions.reduce)
def reduce_nothing(b: Rewriter, op: Op) -> Value | None:
    (x,) = op.operands
    if 0 not in x.shape:
        return None
    start = b.constant(reductions.identity(op.attrs["combine"], x.dtype), x.dtype)
    return _filled(b, start, op.result.shape)


@ALGEBRA.on(*ew.ELEMENTWISE.values())
def use_repeated_scalars(b: Rewriter, op: Op) -> Value | None:
    operands = tuple([_repeated(x) or x for x in op.operands])
    if operands == op.operands:
        return None
    assert isinstance(op.kind, ew.Elementwise)
    return _filled(b, b.emit(op.kind, *operands, **op.attrs), op.result.shape)


def _is_neutral(op: Op, operand: Value) -> bool:
    number = _number(operand)
    if number is None:
        return False
    if op.kind in (ew.multiply, ew.divide):
        return number == 1
    if op.kind is ew.bitwise_and:
        return operand.dtype == BOOL and number == 1
    # Adding 0.0 turns -0.0 into 0.0, and so does subtracting -0.0.
    zero_sign = -1 if op.kind is ew.add and kind_of(operand.dtype) == "f" else 1
    return number == 0 and math.copysign(1, number) == zero_sign


@ALGEBRA.on(ew.add, ew.subtract, ew.multiply, ew.divide, ew.bitwise_and, ew.bitwise_or)
def drop_neutral_operand(b: Rewriter, op: Op) -> Value | None:
    x, y = op.operands
    if _is_neutral(op, y):
        return x
    return y if op.kind not in (ew.subtract, ew.divide) and _is_neutral(op, x) else None


@ALGEBRA.on(ew.strong_multiply)
def multiply_by_ordinary_number(b: Rewriter, op: Op) -> Value | None:
    numbers = (_number(x) for x in op.operands)
    is_ordinary = any(number and math.isfinite(number) for number in numbers)
    return b.emit(ew.multiply, *op.operands) if is_ordinary else None


@ALGEBRA.on(ew.divide)
def divide_by_power_of_two(b: Rewriter, op: Op) -> Value | None:
    x, y = op.operands
    divisor, smallest = _number(y), float(float_limits(y.dtype).smallest_normal)
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5:
        return None
    if not smallest <= abs(divisor) <= 1 / smallest:
        return None
    return b.emit(ew.multiply, x, b.constant(1 / divisor, y.dtype))


@ALGEBRA.on(ew.negative, ew.invert)
def cancel_pair(b: Rewriter, op: Op) -> Value | None:
    inner = op.operands[0].producer
    return inner.operands[0] if inner and inner.kind is op.kind else None


@ALGEBRA.on(ew.select)
def settle_select(b: Rewriter, op: Op) -> Value | None:
    condition, chosen, otherwise = op.operands
    truth = True if chosen is otherwise else _number(condition)
    return None if truth is None else _filled(b, chosen if truth else otherwise, op.result.shape)
