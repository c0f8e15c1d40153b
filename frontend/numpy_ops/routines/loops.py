"""Loops and branches whose state is known from the start, so that each body is traced once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, TracedArray, as_size, from_size
from graphkiln.frontend.values.loops import fold
from graphkiln.frontend.values.terms import reshaped
from graphkiln.ir.core import Block
from graphkiln.ir.graph import control, marks
from graphkiln.ir.sizes import Size
from graphkiln.ir.types import FLOAT64


def each(count: Any, step: Callable[[Any], None], *written: TracedArray, unroll: int = 1) -> None:
    """Call `step(k)` for each k in `range(count)`, with Python ints if `count <= unroll`.

    Of the arrays from before the loop it may write only to `written`, which the caller has made.
    """
    trace, length = active_trace(), as_size(count)
    if isinstance(length, int) and length <= unroll:
        for k in range(length):
            step(k)
        return
    storages = [array.storage for array in written]

    def hold(contents: Sequence[Term]) -> None:
        for storage, term in zip(storages, contents, strict=True):
            storage.value = term.value

    def held() -> list[Term]:
        return [Term(storage.value) for storage in storages]

    def one_pass(number: Term, *contents: Term) -> list[Term]:
        index = trace.bind(number.value, "i")
        trace.facts.assume(length - 1 - index)
        hold(contents)
        step(from_size(index))
        return held()

    hold(fold(Term.of_size(length), one_pass, *held()))


def either(condition: Term, then: Callable[[], Term], otherwise: Callable[[], Term]) -> Term:
    """Both arms give one type, and only the chosen one runs."""
    trace, arms = active_trace(), [Block(), Block()]
    for arm, build in zip(arms, (then, otherwise), strict=True):
        with trace.inside(arm):
            trace.add(control.yield_, [build().value])
    return Term(trace.add(control.if_, [condition.value], [arms[0].yielded[0].type], arms).result)


def with_backward(result: Any, operand: Any, backward: Callable[[Any], Any]) -> TracedArray:
    """`result`, whose cotangent `backward` turns into that of `operand`."""
    trace, output, input_ = active_trace(), result.read(), operand.read()
    with trace.inside(region := Block([output.type])):
        grad = backward(TracedArray.of(region.arguments[0])).read()
        trace.add(control.yield_, [reshaped(grad, input_.shape)])
    op = trace.add(marks.custom_gradient, [output, input_], [output.type], [region])
    return TracedArray.of(op.result)


def bit_length(size: Size) -> Term:
    """How often a size can be halved before it is zero. A negative one counts as zero."""
    exponent = Term.of_size(size).max(0).cast(FLOAT64).bitcast("i") >> 52
    return (exponent - 1022).max(0)
