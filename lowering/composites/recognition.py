"""Finds layer norm, GELU and attention among a model's ops, and puts them between brackets.

The ops themselves stay, as the body, so naming them changes no result. A match has to be the whole
formula, with its constants to their rounding, and nothing else may use what lies on the way.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from graphkiln.ir.core import Block, Op, OpKind, Value
from graphkiln.ir.floats import float_limits
from graphkiln.ir.graph import brackets, reductions, views
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.composites import Operand, as_attribute
from graphkiln.ir.graph.standard_composites import GELU, NAMES, Attention, LayerNorm, Standard
from graphkiln.ir.sizes import Shape, product
from graphkiln.lowering.composites.polynomials import Element, Expansion, Polynomial, Sum
from graphkiln.lowering.composites.rows import find_rows, find_softmax, index_of, number_in
from graphkiln.lowering.kernels.spaces import is_linear_view

# No spelling of these formulas takes more ops.
_MOST_OPS = 40
# In units of the last place.
_ROUNDING_OF_CONSTANTS = 8


class _Match(NamedTuple):
    """The last of `ops` gives the result. Those `before` make arguments of `call`."""

    call: Standard
    ops: Sequence[Op]
    before: Sequence[Op] = ()


def recognize(block: Block, start: int, outputs: Iterable[Value]) -> None:
    """Change the ops of `block` from `start` on, which are used by nothing but `outputs`."""
    ops = block.ops[start:]
    graph = _Graph(ops, outputs)
    matches: dict[Op, _Match] = {}
    for op in [*graph.order]:
        for region in op.regions:
            recognize(region, 0, ())
        if op in graph.order and (finder := _FINDERS.get(op.kind)) and (found := finder(graph, op)):
            matches[found.ops[-1]] = found
            for inner in found.ops:
                del graph.order[inner]
    moved = {op for found in matches.values() for op in found.ops[:-1]}
    block.ops[start:] = [
        new
        for op in ops
        if op not in moved
        for new in (_bracketed(matches[op]) if op in matches else [op])
    ]


def _bracketed(found: _Match) -> list[Op]:
    operands: list[Value] = []

    def described(argument: Any) -> Any:
        if not isinstance(argument, Value):
            return as_attribute(argument)
        operands.append(argument)
        return as_attribute(Operand(len(operands) - 1))

    arguments = tuple(zip(found.call._fields, map(described, found.call), strict=True))
    attrs = {"name": NAMES[type(found.call)], "arguments": arguments, "positional": len(arguments)}
    last = found.ops[-1]
    opening = Op(brackets.opening, operands, (), attrs, (), last.location)
    return [*found.before, opening, *found.ops, Op(brackets.closing, last.results)]


class _Graph:
    """`order` has the positions of the ops that are in no composite yet."""

    def __init__(self, ops: Sequence[Op], outputs: Iterable[Value]) -> None:
        self.uses = Counter([*outputs, *(x for op in ops for y in op.walk() for x in y.operands)])
        self.order: dict[Op, int] = {}
        self._users: dict[Value, list[Op]] = {}
        depth = 0
        for position, op in enumerate(ops):
            depth += (op.kind is brackets.opening) - (op.kind is brackets.closing)
            if not depth:
                self.order[op] = position
                for operand in op.operands:
                    self._users.setdefault(operand, []).append(op)

    def _near(self, first: Op, *, forwards: bool) -> list[Op]:
        """The arithmetic that follows from `first` or leads to it, the nearest first."""
        found = [first]
        for op in found:
            around = (
                self._users.get(op.result, []) if forwards else [x.producer for x in op.operands]
            )
            for other in dict.fromkeys(around):
                is_new = other in self.order and other not in found and len(found) < _MOST_OPS
                if other and is_new and _is_arithmetic(other):
                    found.append(other)
        return found

    def ancestors(self, op: Op) -> list[Op]:
        return self._near(op, forwards=False)

    def formulas(self, x: Value, through: Op) -> Iterator[list[Op]]:
        """Runs of ops from `x` to one result, by way of `through`. The longest come first."""
        ends = sorted(self._near(through, forwards=True), key=self.order.__getitem__)
        for end in reversed(ends):
            if end.result.type == x.type and (ops := self.between(x, end)) and through in ops:
                own = Counter(operand for op in ops for operand in op.operands)
                if all(self.uses[op.result] == own[op.result] for op in ops[:-1]):
                    yield ops

    def between(self, x: Value, end: Op) -> list[Op]:
        inside, ops = {x}, []
        for op in sorted(self.ancestors(end), key=self.order.__getitem__):
            if not inside.isdisjoint(op.operands):
                inside.add(op.result)
                ops.append(op)
        return ops


def _is_arithmetic(op: Op) -> bool:
    return isinstance(op.kind, ew.Elementwise) or op.kind is reductions.reduce or is_linear_view(op)


def _tolerance(x: Value) -> float:
    return _ROUNDING_OF_CONSTANTS * float(float_limits(x.dtype).eps)


def _gelu(graph: _Graph, curve: Op) -> _Match | None:
    index, tolerance = index_of(curve.result.shape), _tolerance(curve.result)
    operands = (x for op in graph.ancestors(curve) for x in op.operands)
    for x in dict.fromkeys(x for x in operands if x.type == curve.result.type):
        z, y = (Polynomial.of(Element(value, index)) for value in (x, curve.result))
        if curve.kind is ew.tanh:
            argument = (z + z * z * z * 0.044715) * math.sqrt(2 / math.pi)
        else:
            argument = z * (math.sqrt(0.5) if curve.kind is ew.erf else -math.sqrt(0.5))
        inner = Expansion(graph.between(x, curve))(curve.operands[0], index)
        if inner.is_close(argument, tolerance):
            wanted = (z * y if curve.kind is ew.erfc else z + z * y) * 0.5
            for ops in graph.formulas(x, curve):
                if Expansion(ops)(ops[-1].result, index).is_close(wanted, tolerance):
                    return _Match(GELU(x, curve.kind is ew.tanh), ops)
    return None


def _layer_norm(graph: _Graph, root: Op) -> _Match | None:
    sums = [op for op in graph.ancestors(root) if op.kind is reductions.reduce]
    if len(sums) < 2:
        return None
    (squares,), (x,), axes = sums[0].operands, sums[1].operands, sums[0].attrs["axes"]
    kept, tolerance = x.type.rank - len(axes), _tolerance(root.result)
    count, index = product(x.shape[kept:]), index_of(x.shape)
    if axes != tuple(range(kept, x.type.rank)) or squares.type != x.type or type(count) is not int:
        return None
    share = 1 / max(count, 1)
    mean, variance = (Polynomial.of(Sum(each, axes, index[:kept])) * share for each in (x, squares))
    centered = Polynomial.of(Element(x, index)) - mean
    for ops in graph.formulas(x, root):
        expand = Expansion(ops)
        result = expand(ops[-1].result, index)
        elements = [each for each in result.factors if isinstance(each, Element)]
        roots = [each for each in elements if each.value is root.result and each.inverted]
        if len(roots) != 1 or not expand(squares, index).is_close(centered * centered, tolerance):
            continue
        radicand = expand(root.operands[0], roots[0].at)
        epsilon = radicand.get(frozenset(), 0.0)
        if not radicand.is_close(variance + Polynomial.of(epsilon), tolerance):
            continue
        others = (each for each in elements if each.value not in (x, root.result))
        vectors = [None, *(each for each in others if _is_along(each, index, kept))]
        for gamma, beta in ((gamma, beta) for gamma in vectors for beta in vectors):
            scaled = centered * Polynomial.of(roots[0]) * Polynomial.of(gamma or 1.0)
            if result.is_close(scaled + Polynomial.of(beta or 0.0), tolerance):
                weights = gamma and gamma.value, beta and beta.value
                return _Match(LayerNorm(x, *weights, axes, epsilon), ops)
    return None


def _is_along(element: Element, index: Shape, kept: int) -> bool:
    """Whether it broadcasts as NumPy would, and varies along the normalised axes alone."""
    aligned = ((0,) * kept + index[kept:])[len(index) - len(element.at) :]
    return not element.inverted and element.at == aligned


def _attention(graph: _Graph, product_: Op) -> _Match | None:
    rows = find_rows(product_, graph.order, graph.uses)
    if rows is None or (softmax := find_softmax(rows)) is None:
        return None
    scale, mask, b = 1.0, None, GraphBuilder()
    b.location = product_.location
    for op in softmax.steps:
        others = [x for x in op.operands if x not in rows.indices]
        if mask is not None or not others or rows.indices[op.result] != index_of(op.result.shape):
            return None
        number, is_first = number_in(others[-1]), op.operands[0] in rows.indices
        if number and (op.kind is ew.multiply or (op.kind is ew.divide and is_first)):
            scale = scale * number if op.kind is ew.multiply else scale / number
        elif op.kind is ew.add:
            (mask,) = others
        elif op.kind is ew.select and len(others) == 2 and not is_first and number == -math.inf:
            mask = others[0] if op.operands[1] in rows.indices else b.emit(ew.invert, others[0])
        else:
            return None
    if softmax.emptied is not None and softmax.emptied not in rows.indices:
        return None
    query, turned = rows.scores.operands
    *batch, depth, keys = range(turned.type.rank)
    key = b.emit(views.transpose, turned, order=(*batch, keys, depth))
    call = Attention(query, key, product_.operands[1], mask, False, scale)
    return _Match(call, [rows.scores, *rows.ops, product_], b.block.ops)


_FINDERS: dict[OpKind, Callable[[_Graph, Op], _Match | None]] = {
    ew.erf: _gelu,
    ew.erfc: _gelu,
    ew.tanh: _gelu,
    ew.sqrt: _layer_norm,
    reductions.matmul: _attention,
}
