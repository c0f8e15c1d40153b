"""Branches, loops and effects.

A symbol gets its value from `bind`, or where it first appears as a whole size in the type of a
block argument or of a result of `if` or `while`. It is in scope from there to the end of the block,
and is bound only once in a function.
"""

from collections.abc import Sequence

from graphkiln.ir.core import Block, Op, OpKind, Value, require, terminator
from graphkiln.ir.loops.helpers import FAILURE_DETAILS
from graphkiln.ir.sizes import Symbolic
from graphkiln.ir.types import BOOL, INT64, TensorType, scalar_type

yield_ = terminator("graph.yield")


def _check_passes(values: Sequence[Value], receivers: Sequence[Value]) -> None:
    """Sizes may differ where the receiver has a bare symbol, which the verifier sees bound."""
    require(len(values) == len(receivers), f"{len(values)} values go to {len(receivers)} places")
    for value, receiver in zip(values, receivers, strict=True):
        fits = value.dtype == receiver.dtype and len(value.shape) == len(receiver.shape)
        fits = fits and all(
            given == taken or (isinstance(taken, Symbolic) and taken.name)
            for given, taken in zip(value.shape, receiver.shape, strict=True)
        )
        require(fits, f"a {value.type} is passed as a {receiver.type}")


def _check_condition(value: Value) -> None:
    require(value.type == scalar_type(BOOL), "a condition must be a scalar bool")


def _yielded(block: Block) -> tuple[Value, ...]:
    require(block.ops[-1].kind is yield_, "a region must end with graph.yield")
    return block.yielded


def _verify_if(op: Op) -> None:
    (condition,) = op.operands
    _check_condition(condition)
    for arm in op.regions:
        require(not arm.arguments, "an arm takes no arguments")
        _check_passes(_yielded(arm), op.results)


def _verify_while(op: Op) -> None:
    (body,) = op.regions
    for condition, *carried in (op.operands, _yielded(body)):
        _check_condition(condition)
        _check_passes(carried, body.arguments)
        _check_passes(carried, op.results)


# Takes a condition, and gives what the chosen one of its two arms yields.
if_ = OpKind("graph.if", _verify_if, regions=2)

# Takes whether to make a first pass, and the first carried values. The body takes the carried
# values, and yields whether to make another pass, and the next ones. `counted=True` says that the
# number of passes is bounded from the start, and `short=True` that the bound is modest.
while_ = OpKind("graph.while", _verify_while, regions=1)


def _verify_bind(op: Op) -> None:
    require([x.type for x in op.operands] == [scalar_type(INT64)], "bind takes one scalar int64")
    require(op.attrs["symbol"].isidentifier() and not op.results, "bind takes a name")


# Gives the name `symbol` to a scalar, which a check before it must show to be non-negative.
bind = OpKind("graph.bind", _verify_bind)


def _verify_check(op: Op) -> None:
    condition, *details = op.operands
    _check_condition(condition)
    require(not op.results, "a check has no results")
    require(len(details) <= FAILURE_DETAILS and not any(x.shape for x in details), "bad details")
    require(isinstance(op.attrs["error"], str) and isinstance(op.attrs["message"], str), "no text")


# Ends the call unless its first operand is true. `error` names the exception, and `message` is a
# `str.format` template for the other operands, which are scalars.
check = OpKind("graph.check", _verify_check, effect=True)


def _verify_callback(op: Op) -> None:
    require(all(isinstance(x.type, TensorType) for x in op.operands + op.results), "not tensors")
    require(isinstance(op.attrs["key"], str), "a callback needs a key")


# Calls the Python function that the frontend knows as `key`. Its results' sizes are known before.
callback = OpKind("graph.callback", _verify_callback, effect=True)
