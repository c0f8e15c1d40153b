"""The graph that the current thread is building, and what is known about its values."""

from __future__ import annotations

import operator
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphkiln.frontend import complex_parts
from graphkiln.frontend.calls import Calls
from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.facts import Facts
from graphkiln.ir.core import Array, Block, Op, OpKind, Value
from graphkiln.ir.graph import control, elementwise, indexing, marks, sources, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.loops.helpers import FAILURE_DETAILS
from graphkiln.ir.sizes import Size, Symbolic, symbol
from graphkiln.ir.types import INT64, TensorType, Type

if TYPE_CHECKING:
    from graphkiln.frontend.values import Storage, Traced

T = TypeVar("T")

_FIELD_OR_SIZE = re.compile(r"\{\}|(?<=[(,])[A-Za-z_]\w*(?=[,)])")

_ARITHMETIC: dict[OpKind, Callable[..., Size]] = {
    elementwise.add: operator.add,
    elementwise.subtract: operator.sub,
    elementwise.multiply: operator.mul,
    elementwise.cast: lambda size: size,
}


class _Thread(threading.local):
    trace: Trace | None = None


_thread = _Thread()


def current_trace() -> Trace | None:
    return _thread.trace


def active_trace() -> Trace:
    trace = _thread.trace
    if trace is None:
        raise TraceError(
            "a traced value is used outside the call that traced it, or on another thread",
            "Return the value from the decorated function, and use the result.",
        )
    return trace


@contextmanager
def suspended() -> Iterator[None]:
    """Run code as it would outside any trace."""
    outer, _thread.trace = _thread.trace, None
    try:
        yield
    finally:
        _thread.trace = outer


class Region:
    """A block under construction. What was made in it can be used while it is `open`."""

    __slots__ = ("_merged", "block", "depth", "facts", "open", "parent", "symbols", "trace")

    def __init__(self, trace: Trace, block: Block, parent: Region | None) -> None:
        self.trace = trace
        self.block = block
        self.parent = parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.facts: Facts = Facts(parent.facts if parent else None)
        self.open = True
        # The names of the symbols that were made in it.
        self.symbols: set[str] = set()
        self._merged: list[Region] = []

    def set_open(self, is_open: bool) -> None:
        for region in (self, *self._merged):
            region.open = is_open

    def merge(self) -> None:
        """Count all that was made in it as its parent's, into which its ops have been moved."""
        parent = self.parent
        assert parent is not None
        parent.facts = self.facts
        parent.symbols |= self.symbols
        for region in (self, *self._merged):
            region.block, region.depth, region.open = parent.block, parent.depth, parent.open
            region.parent = parent.parent
            parent._merged.append(region)


class Trace:
    """Entering it makes it the current trace of this thread."""

    def __init__(self) -> None:
        self.builder = GraphBuilder()
        self.calls = Calls()
        self.root = self.region = Region(self, self.builder.block, None)
        self.errors: dict[str, type[BaseException]] = {}
        self.symbol_names: set[str] = set()
        # Each is told of a write just before it happens.
        self.watchers: list[Callable[[Storage], None]] = []
        # Gets the condition of each built-in check, and a way to add a like one with a remark.
        self.before_check: Callable[[Value, Callable[[Value, str], None]], None] | None = None
        # One for each open `try` or `with`, which refuses the checks that it would have to catch.
        self.after_check: list[Callable[[], None]] = []
        # The keys of the callbacks that use random generators.
        self.draws: set[str] = set()
        # Is told of each check once it has been added.
        self.on_check: Callable[[Op], None] | None = None
        # Offers a traced stand-in for a real array, which otherwise becomes a constant.
        self.lift: Callable[[Array], Traced | None] | None = None
        # Whether the graph is right only for arguments that are laid out as the traced ones.
        self.layout_matters = False
        # Whether any copy may be a view in NumPy, which a result then has to be too.
        self.has_derivations = False
        # The item sizes at which bits are read that may lie in an argument's byte order.
        self.viewed_widths: set[int] = set()
        # While positive, unknown values format as placeholders, which `formatted` lists.
        self.displaying = 0
        self.formatted: list[tuple[str, Traced, str]] = []
        # Whether a container with two names may cross a branch or a loop as two, and if one has.
        self.may_split_containers, self.has_split_containers = True, False
        # The state of the converted branches and loops.
        self.control: Any = None
        # What the gradient tapes share, once there is one.
        self.tapes: Any = None
        self._memo: dict[Hashable, tuple[Region, Any]] = {}
        self._known: dict[Value, Array | None] = {}
        self._outer: Trace | None = None

    def __enter__(self) -> Self:
        self._outer, _thread.trace = _thread.trace, self
        self.calls.begin()
        return self

    def __exit__(self, *_: object) -> None:
        _thread.trace, self._outer = self._outer, None
        self.root.set_open(False)
        self.calls.end()
        self._memo.clear()
        self._known.clear()

    @property
    def facts(self) -> Facts:
        return self.region.facts

    @contextmanager
    def inside(self, place: Block | Region) -> Iterator[Region]:
        """Build into a new region for a block, or go on with a region that was left."""
        outer = self.region
        self.region = region = place if isinstance(place, Region) else Region(self, place, outer)
        region.set_open(True)
        try:
            with self.builder.inside(region.block):
                yield region
        finally:
            region.set_open(False)
            self.region = outer

    def recall(self, key: Hashable) -> Any:
        """What was remembered under `key` in this region or one around it, or None."""
        entry = self._memo.get(key)
        return entry[1] if entry is not None and entry[0].open else None

    def remember(self, key: Hashable, result: T) -> T:
        self._memo[key] = (self.region, result)
        return result

    def forget(self, is_stale: Callable[[Hashable], bool]) -> None:
        self._memo = {key: entry for key, entry in self._memo.items() if not is_stale(key)}

    def emit(self, primitive: Primitive, *operands: Value, **attrs: object) -> Value:
        self.builder.location = self.calls.origin()
        return self.builder.emit(primitive, *operands, **attrs)

    def add(
        self,
        kind: OpKind,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        regions: Sequence[Block] = (),
        **attrs: object,
    ) -> Op:
        self.builder.location = self.calls.origin()
        op = self.builder.add(kind, operands, result_types, regions, **attrs)
        if kind is control.check and self.on_check:
            self.on_check(op)
        return op

    def argument(self, type_: TensorType) -> Value:
        self.root.block.arguments.append(value := Value(type_))
        return value

    def constant(self, contents: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A copy of `contents` as they are now."""
        array = np.array(contents, dtype, order="C")
        if array.ndim or array.dtype.kind == "c":
            self.builder.location = self.calls.origin()
            return complex_parts.constant(self.builder, array)
        key = (array.dtype, array.tobytes())
        return self.recall(key) or self.remember(key, self.emit(sources.constant, value=array))

    def adopt(self, array: Array) -> Value:
        """A constant that shares the memory of `array`, which must never change."""
        if not array.ndim:
            return self.constant(array)
        # The entry keeps the array alive, and so its id its own.
        key = ("adopted", id(array))
        if (entry := self.recall(key)) is None:
            self.builder.location = self.calls.origin()
            entry = self.remember(key, (array, complex_parts.constant(self.builder, array)))
        value: Value = entry[1]
        return value

    def size_value(self, size: Size) -> Value:
        if not isinstance(size, Symbolic):
            return self.constant(size, INT64)
        return self.recall(size) or self.remember(size, self.emit(sources.size, value=size))

    def fresh_symbol(self, hint: str = "n") -> Symbolic:
        number = len(self.symbol_names)
        while (name := f"{hint}_{number}") in self.symbol_names:
            number += 1
        self.symbol_names.add(name)
        self.region.symbols.add(name)
        return symbol(name)

    def bind(self, value: Value, hint: str = "n") -> Symbolic:
        """A symbol for a scalar int64, which must lie in `range(SYMBOL_LIMIT)`."""
        bound = self.fresh_symbol(hint)
        self.add(control.bind, (value,), symbol=bound.name)
        return self.remember(("size", value), bound)

    def size_of(self, value: Value, depth: int = 5) -> Size | None:
        """The scalar integer `value` as a size, if it is one."""
        size: Size | None = self.recall(("size", value))
        if size is not None or value.shape or value.dtype.kind not in "iu":
            return size
        op = value.producer
        if op is not None and op.kind is sources.size:
            size = op.attrs["value"]
        elif (known := self.known(value)) is not None:
            size = int(known)
        elif op is not None and depth and (exact := self._size_from(op, depth - 1)) is not None:
            low, high = np.iinfo(value.dtype).min, np.iinfo(value.dtype).max
            fits = self.facts.magnitude(exact) <= high or self.facts.proves(high - exact)
            size = (
                exact
                if fits and (-low > self.facts.magnitude(exact) or self.facts.proves(exact - low))
                else None
            )
        return size

    def _size_from(self, op: Op, depth: int) -> Size | None:
        """What `op` gives unless it wraps around."""
        if op.kind in _ARITHMETIC:
            sizes = [self.size_of(operand, depth) for operand in op.operands]
            return None if None in sizes else _ARITHMETIC[op.kind](*sizes)
        match op:
            case Op(
                views.slice_,
                (Value(producer=Op(indexing.concatenate, parts)),),
                {"starts": (int(k),)},
            ):
                # An element of `np.array([n, m])`.
                if all(part.shape == (1,) for part in parts):
                    return self._size_in_vector(parts[k], depth)
            case Op(views.slice_, (vector,)) if vector.shape == (1,):
                return self._size_in_vector(vector, depth)
        return None

    def _size_in_vector(self, vector: Value, depth: int) -> Size | None:
        op = vector.producer
        return self.size_of(op.operands[0], depth) if op and op.kind is views.reshape else None

    def known(self, value: Value, *, most: int | None = None) -> Array | None:
        """The contents of `value`, if it is computed from constants alone. Do not change them.

        A caller that can do without them names the `most` elements that any step may have.
        """
        found = self._known
        pending = [value]
        while pending:
            op = (top := pending[-1]).producer
            if most is not None and not (type(count := top.type.size) is int and count <= most):
                return None
            if top in found:
                break
            if op is None or not isinstance(op.kind, Primitive) or _is_opaque(op):
                found[top] = None
            elif missing := [x for x in op.operands if found.get(x) is None]:
                if not any(x in found for x in missing):
                    pending.append(missing[0])
                    continue
                found[top] = None
            else:
                found[top] = _evaluate(op.kind, [found[x] for x in op.operands], op.attrs)
            pending.pop()
        return found[value]

    def error_key(self, error: type[BaseException]) -> str:
        key = error.__name__
        while self.errors.setdefault(key, error) is not error:
            key += "_"
        return key

    def check(
        self, ok: bool | Value, error: type[BaseException], template: str, *details: Value | Size
    ) -> None:
        """Raise `error` unless `ok`, when the call runs or at once if that is certain."""
        if ok is True:
            return
        if ok is False:
            raise mirrored(error, template.format(*map(self._detail_now, details)))
        template, shown = self._with_real_sizes(template, details)
        values = [x if isinstance(x, Value) else self.size_value(x) for x in shown]

        def add(holds: Value, remark: str = "") -> None:
            key, message = self.error_key(error), template + remark
            self.add(control.check, (holds, *values), error=key, message=message)

        if self.before_check:
            self.before_check(ok, add)
        add(ok)
        self.review_checks()

    def review_checks(self) -> None:
        for review in self.after_check:
            review()

    def _with_real_sizes(
        self, template: str, details: Sequence[Value | Size]
    ) -> tuple[str, Sequence[Value | Size]]:
        """Make details of the symbols in the message's shapes, as far as there is room."""
        if not details or not template.count("{") == template.count("{}") == len(details):
            return template, details
        shown, plain = list(dict.fromkeys(details)), iter(details)

        def field(match: re.Match[str]) -> str:
            if match[0] == "{}":
                return f"{{{shown.index(next(plain))}}}"
            if (size := symbol(match[0])) not in shown:
                if len(shown) == FAILURE_DETAILS or not self._has_value(match[0]):
                    return match[0]
                shown.append(size)
            return f"{{{shown.index(size)}}}"

        return _FIELD_OR_SIZE.sub(field, template), shown

    def _has_value(self, name: str) -> bool:
        """Whether `name` is the size of an argument, which is in scope everywhere."""
        return any(symbol(name) in argument.shape for argument in self.root.block.arguments)

    def _detail_now(self, detail: Value | Size) -> object:
        if not isinstance(detail, Value):
            return detail
        known = self.known(detail)
        return "?" if known is None else known.item()

    def at_most(self, low: Size, high: Size) -> bool | Value:
        """Whether `low <= high`."""
        if self.facts.proves(high - low):
            return True
        if self.facts.proves(low - high - 1):
            return False
        return self.emit(elementwise.less_equal, self.size_value(low), self.size_value(high))

    def equal(self, left: Size, right: Size) -> bool | Value:
        if self.facts.proves_equal(left, right):
            return True
        if self.facts.proves(left - right - 1) or self.facts.proves(right - left - 1):
            return False
        return self.emit(elementwise.equal, self.size_value(left), self.size_value(right))

    def check_order(
        self,
        low: Size,
        high: Size,
        error: type[BaseException],
        template: str,
        *details: Value | Size,
    ) -> None:
        """Make sure that `low <= high`."""
        if (ok := self.at_most(low, high)) is not True:
            self.check(ok, error, template, *details)
            self.facts.assume(high - low)

    def assume_condition(self, condition: Value, outcome: bool) -> None:
        """Learn what follows for sizes from the scalar bool `condition` being `outcome`."""
        match condition.producer:
            case Op(elementwise.invert, (operand,)):
                self.assume_condition(operand, not outcome)
            case Op(elementwise.bitwise_and | elementwise.bitwise_or as kind, operands):
                if outcome == (kind is elementwise.bitwise_and):
                    for operand in operands:
                        self.assume_condition(operand, outcome)
            case Op(kind, (x, y)) if x.dtype == INT64:
                left, right = self.size_of(x), self.size_of(y)
                if left is not None and right is not None:
                    self._assume_comparison(kind, right - left, outcome)

    def _assume_comparison(self, kind: OpKind, gap: Size, outcome: bool) -> None:
        if kind in (elementwise.less, elementwise.less_equal):
            slack = gap - 1 if kind is elementwise.less else gap
            self.facts.assume(slack if outcome else -slack - 1)
        elif kind in (elementwise.equal, elementwise.not_equal):
            for side in (gap, -gap):
                if outcome == (kind is elementwise.equal):
                    self.facts.assume(side)
                elif self.facts.proves(side):
                    self.facts.assume(side - 1)


def _is_opaque(op: Op) -> bool:
    if op.kind in (marks.identity, marks.redirect_gradient):
        # Using the contents in the place of the value would lose its gradient.
        return True
    flat = (x for attr in op.attrs.values() for x in (attr if type(attr) is tuple else (attr,)))
    return any(isinstance(x, Symbolic) for x in flat)


def _evaluate(primitive: Primitive, operands: list[Any], attrs: dict[str, Any]) -> Array | None:
    try:
        with np.errstate(all="ignore"):
            return primitive.eager(*operands, **attrs)
    except (IndexError, ValueError):
        # The check before this op will fail, so it has no value.
        return None
