"""How large the sizes that depend on values can become, for code that has no heap.

Integer scalars are followed as polynomials over variables, each of which may have an upper bound.
Comparisons tighten those, and a loop is solved from its number of passes and the growth in one.
The emitted code still checks each size against its room, so a bound that is too low is no danger.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from graphkiln.ir.core import Block, Func, Op, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import control, reductions, sources, views
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.sizes import (
    Call,
    Size,
    Symbolic,
    floordiv,
    is_nonnegative,
    maximum,
    minimum,
    product,
    substitute,
    symbol,
    symbols_of,
    terms_of,
)
from graphkiln.ir.symbols import bare_symbols
from graphkiln.ir.types import BOOL

# Neither these names nor those of variables can be a program's. An open bound is that of something
# carried by a loop that is not solved yet.
_CAPACITY, _OPEN = symbol("?capacity"), "?open"
# A bound this large only says what a type can hold.
_USELESS = 2**31
_VIEWS = (views.broadcast, views.reshape, views.transpose, views.slice_)

Bounds = tuple[tuple[str, Size], ...]
# Products of symbols, each with a bound that may be far below the product of their own bounds.
Products = tuple[tuple[Size, Size], ...]


class Limits(NamedTuple):
    """Bounds of symbols in terms of the inputs' sizes. The `stated` follow from the `capacity`."""

    derived: Bounds
    stated: Bounds
    capacity: int
    products: Products = ()

    def room(self, size: Size) -> Size | None:
        """The most that `size` may be, or None if that needs a capacity and there is none."""
        scope, shared = _ArrayScope(dict(self.derived)), _with_products(size, self.products)
        found = scope.most(size)
        if shared != size:
            found = _tighter(found, scope.most(shared))
        if found is None and self.capacity:
            stated = dict.fromkeys(symbols_of([size]), self.capacity) | dict(self.stated)
            return _ArrayScope({**stated, **dict(self.derived)}).most(size)
        return found


def _with_products(size: Size, products: Products) -> Size:
    """No less than `size`: its positive terms have the bound of a product in the place of that."""
    result: Size = 0
    for factors, scale in terms_of(size):
        term: Size = scale
        left = Counter(factors)
        for known, bound in products if scale > 0 else ():
            ((wanted, _),) = terms_of(known)
            if Counter(wanted) <= left:
                left, term = left - Counter(wanted), term * bound
        result += term * product(Symbolic((((x,), 1),)) for x in left.elements())
    return result


def find_limits(function: Func, capacity: int) -> Limits:
    """The limits of a function in the `graph` stage. A `capacity` of 0 is none."""
    given = bare_symbols(function.body.arguments)
    analysis = _Analysis(given)
    analysis.walk(function.body)
    derived: list[tuple[str, Size]] = [(name, symbol(name)) for name in given]
    stated = []
    for name, found in analysis.found.items():
        bound = analysis.closed(found)
        if not _needs_capacity(bound):
            derived.append((name, bound))
        elif capacity:
            stated.append((name, substitute(bound, {str(_CAPACITY): capacity})))
    closed = ((known, analysis.closed(bound)) for known, bound in analysis.products.items())
    products = tuple(pair for pair in closed if not _needs_capacity(pair[1]))
    return Limits(tuple(derived), tuple(stated), capacity, products)


def _needs_capacity(size: Size) -> bool:
    return str(_CAPACITY) in symbols_of([size])


def _doubt(bound: Size | None) -> int:
    if bound is None or _needs_capacity(bound):
        return 3 if bound is None else 2
    return int(any(name.startswith(_OPEN) for name in symbols_of([bound])))


def _tighter(old: Size | None, new: Size | None) -> Size | None:
    if old is not None and new is not None and _doubt(old) == _doubt(new) == 0:
        return minimum(old, new)
    return min(old, new, key=_doubt)


def _largest(*bounds: Size | None) -> Size | None:
    result = bounds[0]
    for bound in bounds[1:]:
        result = None if result is None or bound is None else maximum(result, bound)
    return result


class _Scope:
    """What holds at one place. A variable that is its own bound is a size of an input."""

    def __init__(self, upper: dict[str, Size | None], signed: frozenset[str] = frozenset()) -> None:
        self.upper = upper
        self.signed = signed

    def copy(self) -> _Scope:
        return _Scope(dict(self.upper), self.signed)

    def is_given(self, name: str) -> bool:
        return self.upper.get(name) == symbol(name)

    def is_nonnegative(self, size: Size) -> bool:
        return self.signed.isdisjoint(symbols_of([size])) and is_nonnegative(size)

    def most(self, size: Size) -> Size | None:
        result: Size = 0
        for factors, scale in terms_of(size):
            term = Symbolic(((factors, 1),)) if factors else 1
            if all(map(self.is_given, symbols_of([term]))):
                result += scale * term
            elif (scale < 0 or len(factors) > 1) and not self.is_nonnegative(term):
                return None
            elif scale > 0:
                bounds = [x for x in map(self._most_of_factor, factors) if x is not None]
                if len(bounds) < len(factors):
                    return None
                result += scale * product(maximum(x, 0) if len(bounds) > 1 else x for x in bounds)
        return result

    def _most_of_factor(self, factor: str) -> Size | None:
        if not isinstance(factor, Call):
            return self.upper.get(factor)
        left, right = map(self.most, factor.arguments)
        if factor.function != "floordiv":
            return (_tighter if factor.function == "min" else _largest)(left, right)
        divisor = factor.arguments[1]
        if left is not None and isinstance(divisor, int) and divisor > 0:
            return floordiv(left, divisor)
        return _largest(left, 0) if self.is_nonnegative(divisor) else None

    def assume(self, slack: Size) -> None:
        """Take it that `slack` is not negative."""
        for factors, scale in terms_of(slack):
            name = factors[0] if len(factors) == 1 and scale == -1 else ""
            if name in self.upper and not self.is_given(name):
                bound = _useful(self.most(slack + symbol(name)))
                self.upper[name] = _tighter(self.upper[name], bound)


class _ArrayScope(_Scope):
    """For the size of an array, whose factors are the lengths of axes."""

    def is_nonnegative(self, size: Size) -> bool:
        return True


def _useful(bound: Size | None) -> Size | None:
    return None if isinstance(bound, int) and bound >= _USELESS else bound


class _Carried(NamedTuple):
    """An integer or a size that a loop carries in the variable `name`."""

    name: str
    open: str
    slot: int
    axis: int | None


class _Analysis:
    def __init__(self, given: Sequence[str]) -> None:
        self.scope = _Scope({name: symbol(name) for name in given})
        self.found: dict[str, Size] = {}
        self.products: dict[Size, Size] = {}
        self._exact: dict[Value, Size] = {}
        self._aliases: dict[str, Size] = {}
        self._solved: dict[str, Size] = {}
        self._numbers = count()

    def closed(self, bound: Size) -> Size:
        while not self._solved.keys().isdisjoint(symbols_of([bound])):
            bound = substitute(bound, self._solved)
        return bound

    def walk(self, block: Block) -> None:
        for op in block.ops[:-1]:
            if op.kind is control.if_:
                self._branch(op)
            elif op.kind is control.while_:
                self._loop(op)
            elif op.kind is control.check:
                self._assume(op.operands[0], holds=True)
            elif op.kind is control.bind:
                self._bind(op.attrs["symbol"], self._value(op.operands[0]))
            elif len(op.results) == 1 and _is_integer(op.result):
                self._exact[op.result] = self._compute(op)
            elif op.kind is views.reshape:
                self._share_out(op.operands[0].type.size, op.result.type.size)

    def _share_out(self, before: Size, after: Size) -> None:
        """A reshape has as many elements as its operand, however its own sizes divide them."""
        terms = [*terms_of(after)]
        if before == after or len(terms) != 1 or len(terms[0][0]) < 2:
            return
        ((factors, scale),) = terms
        most = self.scope.most(substitute(before, self._aliases))
        if most is not None and not all(map(self.scope.is_given, symbols_of([after]))):
            self.products.setdefault(Symbolic(((factors, 1),)), floordiv(most, scale))

    def _variable(self, most: Size | None, *, signed: bool = True) -> Symbolic:
        name = f"?{next(self._numbers)}"
        self.scope.upper[name] = _useful(most)
        self.scope.signed |= {name} if signed else set()
        return symbol(name)

    def _value(self, value: Value, axis: int | None = None) -> Size:
        """An integer scalar, or the size of an axis of an array."""
        if axis is not None:
            return substitute(value.shape[axis], self._aliases)
        if value not in self._exact:
            self._exact[value] = self._variable(None)
        return self._exact[value]

    def _define(self, name: str, most: Size | None) -> None:
        self.scope.upper[name] = self.found[name] = _CAPACITY if most is None else most

    def _bind(self, name: str, value: Size) -> None:
        self._define(name, _useful(self.scope.most(value)))
        if isinstance(value, Symbolic) and value.name:
            self._aliases[name] = value
            self.scope.upper[value.name] = self.found[name]
            self.scope.signed -= {value.name}

    def _compute(self, op: Op) -> Size:
        if op.kind is sources.constant:
            return int(op.attrs["value"])
        if op.kind is sources.size:
            return substitute(op.attrs["value"], self._aliases)
        if (most := self._most_counted(op.result)) is not None:
            return self._variable(most, signed=False)
        xs = [self._value(x) for x in op.operands if _is_integer(x)]
        if not isinstance(op.kind, ew.Elementwise) or not xs:
            return self._variable(None)
        bounds, positive = list(map(self.scope.most, xs)), list(map(self.scope.is_nonnegative, xs))
        match op.kind:
            case ew.add | ew.subtract if op.result.dtype.kind == "i":
                return xs[0] + xs[1] if op.kind is ew.add else xs[0] - xs[1]
            case ew.multiply:
                return xs[0] * xs[1]
            case ew.cast if np.can_cast(op.operands[0].dtype, op.result.dtype):
                return xs[0]
            case ew.cast | ew.bitcast if positive[0]:
                return self._variable(bounds[0], signed=False)
            case ew.minimum:
                return self._variable(_tighter(*bounds), signed=not all(positive))
            case ew.maximum:
                return self._variable(_largest(*bounds), signed=not any(positive))
            case ew.select:
                condition = op.operands[0]
                chosen = (self._most_if(x, condition, holds=k == 0) for k, x in enumerate(xs))
                return self._variable(_largest(*chosen), signed=not all(positive))
            case ew.remainder if positive[1]:
                return self._variable(_largest(self.scope.most(xs[1] - 1), 0), signed=False)
            case ew.floor_divide if isinstance(xs[1], int) and xs[1] > 0:
                most = None if bounds[0] is None else bounds[0] // xs[1]
                return self._variable(most, signed=not positive[0])
            case ew.floor_divide if positive[1]:
                return self._variable(_largest(bounds[0], 0), signed=not positive[0])
        return self._variable(None)

    def _most_if(self, size: Size, condition: Value, *, holds: bool) -> Size | None:
        """Python's `min` is a choice by a comparison of the very values that it chooses from."""
        most = self.scope.most(size)
        for slack in self._slacks(condition, holds=holds):
            if symbols_of([size]) - symbols_of([size + slack]):
                most = _tighter(most, _useful(self.scope.most(size + slack)))
        return most

    def _most_counted(self, value: Value) -> Size | None:
        """The bound of elements that count or locate something, and so are never negative."""
        op = value.producer
        if value.dtype == BOOL or op is None or kind_of(value.dtype) == "f":
            return 1 if value.dtype == BOOL else None
        if op.kind in (reductions.argmax, reductions.argmin):
            return self.scope.most(substitute(op.operands[0].type.size, self._aliases))
        sums = op.kind is reductions.reduce and op.attrs["combine"] == "add"
        if not (sums or op.kind is ew.cast or op.kind in _VIEWS):
            return None
        each = self._most_counted(op.operands[0])
        axes = op.attrs["axes"] if sums else ()
        terms = self.scope.most(product(self._value(op.operands[0], axis) for axis in axes))
        return None if each is None or terms is None else each * terms

    def _slacks(self, condition: Value, *, holds: bool) -> Iterator[Size]:
        """What cannot be negative, if `condition` is as `holds` says."""
        op = condition.producer
        if op is None:
            return
        if op.kind is ew.invert:
            yield from self._slacks(op.operands[0], holds=not holds)
        elif op.kind is (ew.bitwise_and if holds else ew.bitwise_or):
            for operand in op.operands:
                yield from self._slacks(operand, holds=holds)
        elif op.kind is ew.bitwise_or and _is_false(op.operands[1]):
            yield from self._slacks(op.operands[0], holds=holds)
        elif op.kind in (ew.less, ew.less_equal) and _is_integer(op.operands[0]):
            low, high = map(self._value, op.operands)
            slack = high - low - (op.kind is ew.less)
            yield slack if holds else -slack - 1
        elif op.kind is control.if_ and holds:
            # Python's `a and b` is a branch on `a`, whose other arm gives false.
            slot = op.results.index(condition)
            then, otherwise = (arm.yielded[slot] for arm in op.regions)
            if otherwise is op.operands[0] or _is_false(otherwise):
                yield from self._slacks(op.operands[0], holds=True)
                yield from self._slacks(then, holds=True)
            elif _is_false(then):
                yield from self._slacks(op.operands[0], holds=False)
                yield from self._slacks(otherwise, holds=True)

    def _assume(self, condition: Value, *, holds: bool) -> None:
        for slack in self._slacks(condition, holds=holds):
            self.scope.assume(slack)

    def _places(self, receivers: Sequence[Value]) -> list[tuple[int, int | None]]:
        """The integers among `receivers`, and the axes at which they bind a symbol."""
        places: list[tuple[int, int | None]] = []
        for slot, value in enumerate(receivers):
            new = bare_symbols([value], self.scope.upper)
            places += [(slot, axis) for axis, size in enumerate(value.shape) if str(size) in new]
            places += [(slot, None)] * _is_integer(value)
        return places

    def _receive(self, value: Value, axis: int | None, most: Size | None) -> str:
        if axis is None:
            self._exact[value] = self._variable(most)
        else:
            self._define(str(value.shape[axis]), most)
        return str(self._value(value, axis))

    def _branch(self, op: Op) -> None:
        outer, places, ends = self.scope, self._places(op.results), []
        for arm, holds in zip(op.regions, (True, False), strict=True):
            self.scope = outer.copy()
            self._assume(op.operands[0], holds=holds)
            self.walk(arm)
            ends.append([self.scope.most(self._value(arm.yielded[k], axis)) for k, axis in places])
        self.scope = outer
        for (slot, axis), *bounds in zip(places, *ends, strict=True):
            self._receive(op.results[slot], axis, _largest(*bounds))

    def _loop(self, op: Op) -> None:
        (body,), outer = op.regions, self.scope
        places, results = self._places(body.arguments), self._places(op.results)
        firsts = {place: self._value(op.operands[1 + place[0]], place[1]) for place in places}
        self.scope, carried = outer.copy(), []
        for slot, axis in places:
            open_ = f"{_OPEN}{next(self._numbers)}"
            name = self._receive(body.arguments[slot], axis, symbol(open_))
            carried.append(_Carried(name, open_, slot, axis))
        self.walk(body)
        again, *following = body.yielded
        first = {x.name: firsts[x.slot, x.axis] for x in carried}
        next_ = {x.name: self._value(following[x.slot], x.axis) for x in carried}
        passes: Size | None = None
        for slack in self._slacks(again, holds=True):
            step = slack - substitute(slack, next_)
            steady = symbols_of([slack]) <= first.keys() | outer.upper.keys()
            if steady and isinstance(step, int) and step > 0:
                start = _useful(outer.most(substitute(slack, first)))
                least = 0 if op.attrs.get("counted") else 1
                passes = _tighter(
                    passes, None if start is None else maximum(start // step + 2, least)
                )
        self._solve(
            {x.open: (outer.most(first[x.name]), self.scope.most(next_[x.name])) for x in carried},
            _CAPACITY if passes is None else passes,
        )
        ends = {(k, axis): self.scope.most(self._value(following[k], axis)) for k, axis in results}
        solved = {(x.slot, x.axis): symbol(x.open) for x in carried}
        self.scope = outer
        for slot, axis in results:
            end = solved.get((slot, axis), ends[slot, axis])
            end = _largest(end, outer.most(self._value(op.operands[1 + slot], axis)))
            self._receive(op.results[slot], axis, None if end is None else self.closed(end))

    def _solve(self, unsolved: dict[str, tuple[Size | None, Size | None]], passes: Size) -> None:
        """Close each open bound, given those of its first value and of its next."""

        def others_needed(name: str) -> int:
            following = unsolved[name][1]
            named = symbols_of([] if following is None else [self.closed(following)])
            return len(named & (unsolved.keys() - {name}))

        while unsolved:
            name = min(unsolved, key=others_needed)
            is_tangled, (first, following) = others_needed(name), unsolved.pop(name)
            start = _CAPACITY if first is None else maximum(first, 0)
            if is_tangled or following is None:
                self._solved[name] = maximum(start, _CAPACITY)
            else:
                self._solved[name] = _settled(name, start, self.closed(following), passes)


def _settled(name: str, start: Size, following: Size, passes: Size) -> Size:
    """The most that `name` becomes, if each pass takes it to no more than `following`."""
    gain = maximum(substitute(following, {name: 0}), 0)
    if is_nonnegative(maximum(symbol(name), gain) - following):
        return maximum(start, gain)
    if is_nonnegative(symbol(name) + gain - following):
        return start + (maximum(_CAPACITY, gain) if _needs_capacity(passes) else passes * gain)
    return maximum(start, maximum(_CAPACITY, substitute(following, {name: _CAPACITY})))


def _is_integer(value: Value) -> bool:
    return not value.shape and value.dtype.kind in "iu"


def _is_false(value: Value) -> bool:
    op = value.producer
    return op is not None and op.kind is sources.constant and not op.attrs["value"]
