"""Loops whose state keeps its types, so that each body is traced once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import access
from graphkiln.frontend.values.terms import Term
from graphkiln.frontend.values.view import Cut, View
from graphkiln.ir.core import Block
from graphkiln.ir.graph import control
from graphkiln.ir.sizes import Size

Step: TypeAlias = Callable[..., Sequence[Term]]


def iterate(first: Term, step: Step, *state: Term, **attrs: object) -> list[Term]:
    """The last state. `step(*state)` gives whether to make another pass, and the next state."""
    trace, types = active_trace(), [term.value.type for term in state]
    with trace.inside(body := Block(types)):
        trace.add(control.yield_, [term.value for term in step(*map(Term, body.arguments))])
    operands = [term.value for term in (first, *state)]
    return list(map(Term, trace.add(control.while_, operands, types, [body], **attrs).results))


def fold(count: Term, step: Step, *state: Term) -> list[Term]:
    """The state after `state = step(number, *state)` for each number in `range(count)`.

    `count` is no more than the size of some array.
    """

    def counted(number: Term, *carried: Term) -> Sequence[Term]:
        following = step(number, *carried)
        number += 1
        return number < count, number, *following

    return iterate(count > 0, counted, count.like(0), *state, counted=True, short=True)[1:]


def layer(x: Term, axis: int, position: Size) -> Term:
    return Term(access.read(x.value, View.whole(x.value.shape).cut({axis: Cut(position)})))


def with_layer(x: Term, axis: int, position: Size, contents: Term) -> Term:
    place = View.whole(x.value.shape).cut({axis: Cut(position)})
    return Term(access.write(x.value, place, contents.value, in_place=True))


def running(x: Term, axis: int, combine: Callable[[Term, Term], Term]) -> Term:
    """What the `scan` primitive gives, for a `combine` that is no primitive."""

    def step(number: Term, so_far: Term) -> list[Term]:
        k = active_trace().bind(number.value, "i")
        combined = combine(layer(so_far, axis, k), layer(so_far, axis, k + 1))
        return [with_layer(so_far, axis, k + 1, combined)]

    return fold(Term.of_size(x.value.shape[axis] - 1), step, x)[0]
