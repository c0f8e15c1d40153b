"""Builds one function of the `loops` stage.

A pure op is built once, in the outermost loop that has its operands, so index arithmetic needs no
later clean-up. Nothing but constants is lifted out of a branch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from graphkiln.ir.attributes import IntArray, Reference
from graphkiln.ir.core import RETURN, Array, Attrs, Block, Func, Location, Module, Op, OpKind, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.helpers import Helper
from graphkiln.ir.loops.num import Num, encode
from graphkiln.ir.sizes import Call, Size, Symbolic, terms_of
from graphkiln.ir.target import Target
from graphkiln.ir.types import I1, I64, INDEX, MemRefType, RegisterType, Type, memory_type

Index: TypeAlias = Num | int
Body: TypeAlias = Callable[..., Sequence[Num] | None]

_MAY_TRAP = (ops.divsi, ops.divui, ops.remsi, ops.remui)


class _Scope:
    """A block that is still being filled. Pure ops rise no higher than the depth `floor`."""

    def __init__(self, block: Block, floor: int) -> None:
        self.block = block
        self.floor = floor
        # Those of the pure ops in it.
        self.keys: list[object] = []


class LoopBuilder:
    def __init__(
        self, module: Module, target: Target, name: str, argument_types: Iterable[Type]
    ) -> None:
        self.module = module
        self.target = target
        self.function = Func(name, Block(argument_types), private=True)
        self.location: Location | None = None
        self._scopes = [_Scope(self.function.body, 0)]
        self._depths: dict[Value, int] = {}
        self._built: dict[object, Value] = {}
        self._integers: dict[tuple[int, RegisterType], Value] = {}

    @property
    def arguments(self) -> list[Value]:
        return self.function.body.arguments

    @property
    def is_in_a_task(self) -> bool:
        return any(isinstance(scope, _Task) for scope in self._scopes)

    def finish(self, *results: Num) -> Func:
        """Return `results`, and add the function to the module."""
        self.emit(RETURN, [result.value for result in results])
        self.function.result_types = tuple(result.type for result in results)
        self.module.functions[self.function.name] = self.function
        return self.function

    def emit(
        self,
        kind: OpKind,
        operands: Iterable[Value],
        types: Iterable[Type] = (),
        regions: Sequence[Block] = (),
        **attrs: object,
    ) -> Op:
        """Add an op at the current place."""
        op = Op(kind, operands, types, attrs, regions, self.location)
        self._place(op, len(self._scopes) - 1)
        return op

    def _place(self, op: Op, depth: int) -> None:
        self._scopes[depth].block.ops.append(op)
        for result in op.results:
            self._depths[result] = depth

    def pure(self, kind: OpKind, operands: tuple[Value, ...], type_: Type, attrs: Attrs) -> Value:
        key = (kind, operands, type_, *attrs.values())
        if (value := self._built.get(key)) is not None:
            return value
        if kind in _MAY_TRAP and Num(self, operands[1]).known in (None, 0, -1):
            depth = len(self._scopes) - 1
        elif operands:
            depth = max(self._scopes[-1].floor, *[self._depths.get(x, 0) for x in operands])
        else:
            depth = 0
        op = Op(kind, operands, (type_,), attrs, (), self.location if operands else None)
        value, scope = op.results[0], self._scopes[depth]
        self._built[key], self._depths[value] = value, depth
        scope.block.ops.append(op)
        scope.keys.append(key)
        return value

    def constant(self, value: float, type_: RegisterType) -> Num:
        if type(value) is int and (known := self._integers.get((value, type_))) is not None:
            return Num(self, known)
        made = self.pure(ops.constant, (), type_, {"value": encode(value, type_)})
        if type(value) is int:
            self._integers[value, type_] = made
        return Num(self, made)

    def index(self, value: Index) -> Num:
        return value if isinstance(value, Num) else self.constant(value, INDEX)

    def lane_numbers(self, lanes: int) -> Num:
        """The vector 0, 1, 2, ... of `index`."""
        if lanes == 1:
            return self.index(0)
        return Num(self, self.pure(ops.step, (), INDEX.with_lanes(lanes), {}))

    def vector_of(self, elements: Sequence[Num]) -> Num:
        type_ = elements[0].type.with_lanes(len(elements))
        value = self.pure(ops.from_elements, tuple(x.value for x in elements), type_, {})
        return Num(self, value, elements[0].unsigned)

    def size(self, size: Size, symbols: Mapping[str, Num]) -> Num:
        """`size` as an `index`. It is right if it fits, however large its parts are.

        A symbol is an `index` below the target's `size_limit`, or any `i64`.
        """
        return self._evaluate(size, symbols, INDEX)

    def exact_size(self, size: Size, symbols: Mapping[str, Num]) -> Num:
        """`size` as an `i64`, which is wider than `index` on some targets."""
        type_ = INDEX if self.fits_index(size, symbols) else I64
        return self._evaluate(size, symbols, type_).convert(I64)

    def fits_index(self, size: Size, symbols: Mapping[str, Num]) -> bool:
        """Whether an `index` is sure to hold `size` as well as an `i64` does."""
        bits = self.target.index_bits
        return bits == 64 or self._magnitude(size, symbols) < 1 << bits - 1

    def _magnitude(self, size: Size, symbols: Mapping[str, Num]) -> int:
        def of_factor(factor: str) -> int:
            if not isinstance(factor, Call):
                if (known := symbols[factor].known) is not None:
                    return abs(int(known))
                return self.target.size_limit - 1 if symbols[factor].type == INDEX else 1 << 63
            left, right = (self._magnitude(argument, symbols) for argument in factor.arguments)
            if factor.function != "floordiv":
                return max(left, right)
            return left // right + 1 if isinstance(factor.arguments[1], int) else left

        return sum(abs(n) * math.prod(map(of_factor, factors)) for factors, n in terms_of(size))

    def _evaluate(self, size: Size, symbols: Mapping[str, Num], type_: RegisterType) -> Num:
        """Summed from the outermost term inwards, and the constant last."""
        if not isinstance(size, Symbolic):
            return self.constant(size, type_)
        terms, offset = [], 0
        for monomial, count in size.terms:
            factors = [self._factor(x, symbols) for x in monomial]
            if all(x.known is not None for x in factors):
                # Then equal places have one value, however their constants were split.
                offset += count * math.prod(int(x.known or 0) for x in factors)
                continue
            values = (x.convert(type_) for x in factors)
            first, *factors = sorted(values, key=self._depth)
            term = first * count
            for factor in factors:
                term = term * factor
            terms.append(term)
        if not terms:
            return self.constant(offset, type_)
        result, *rest = sorted(terms, key=self._depth)
        for term in rest:
            result = result + term
        return result + offset

    def _depth(self, number: Num) -> int:
        return self._depths.get(number.value, 0)

    def _factor(self, factor: str, symbols: Mapping[str, Num]) -> Num:
        if not isinstance(factor, Call):
            return symbols[factor]
        # Unlike sums and products, these go wrong if an argument wraps around.
        fit = all(self.fits_index(argument, symbols) for argument in factor.arguments)
        left, right = (self._evaluate(x, symbols, INDEX if fit else I64) for x in factor.arguments)
        if factor.function != "floordiv":
            return left.min(right) if factor.function == "min" else left.max(right)
        divisor = factor.arguments[1]
        if isinstance(divisor, int) and divisor > 0:
            if divisor & divisor - 1 == 0:
                return left >> divisor.bit_length() - 1
            # A negative number's complement is positive, and its quotient rounds the other way.
            signs = (left < 0).where(left.like(-1), 0)
            return (left ^ signs).as_unsigned().quotient(divisor).as_unsigned(False) ^ signs
        safe = right.equals(0).where(1, right)
        rounded_up = left.remainder(safe).differs(0) & ((left ^ safe) < 0)
        return right.equals(0).where(0, left.quotient(safe) - rounded_up.convert(left.type))

    def load(self, memory: Value, at: Index, lanes: int = 1, mask: Num | None = None) -> Num:
        """Consecutive elements from `at` on. Lanes outside `mask` are not read, and hold zero."""
        type_, operands = memory.type.element.with_lanes(lanes), [memory, self.index(at).value]
        if lanes == 1:
            kind = ops.load
        elif mask is None:
            kind = ops.vector_load
        else:
            kind = ops.masked_load
            operands += [mask.value, self.constant(0, type_).value]
        return Num(self, self.emit(kind, operands, [type_]).result)

    def store(self, value: Num, memory: Value, at: Index, mask: Num | None = None) -> None:
        place = [memory, self.index(at).value]
        if mask is not None:
            self.emit(ops.masked_store, [*place, mask.value, value.value])
        else:
            self.emit(
                ops.store if value.type.lanes == 1 else ops.vector_store, [value.value, *place]
            )

    def gather(self, memory: Value, offsets: Num, mask: Num | None = None) -> Num:
        """The element at each lane's offset."""
        if offsets.type.lanes == 1:
            return self.load(memory, offsets.convert(INDEX))
        type_ = memory.type.element.with_lanes(offsets.type.lanes)
        operands = [*self._lanewise(memory, offsets, mask), self.constant(0, type_).value]
        return Num(self, self.emit(ops.gather, operands, [type_]).result)

    def scatter(self, value: Num, memory: Value, offsets: Num, mask: Num | None = None) -> None:
        self.emit(ops.scatter, [*self._lanewise(memory, offsets, mask), value.value])

    def _lanewise(self, memory: Value, offsets: Num, mask: Num | None) -> list[Value]:
        if mask is None:
            mask = self.constant(1, offsets.type.with_element(I1))
        return [memory, self.index(0).value, offsets.value, mask.value]

    def prefetch(self, memory: Value, at: Index, level: int = 1) -> None:
        """Fetch into the cache of that `level`."""
        hint = encode(4 - level, RegisterType("i32"))
        operands = [memory, self.index(at).value]
        self.emit(ops.prefetch, operands, isWrite=False, localityHint=hint, isDataCache=True)

    def stack_memory(self, element: RegisterType, count: int) -> Value:
        """A few elements on the stack, private to the call or to the current parallel task."""
        depth = max(n for n, scope in enumerate(self._scopes) if n == 0 or isinstance(scope, _Task))
        attrs = {"operandSegmentSizes": IntArray("i32", (0, 0)), "alignment": 64}
        op = Op(ops.alloca, (), [MemRefType(element, count)], attrs)
        self._place(op, depth)
        return self.pure(ops.cast, op.results, MemRefType(element), {})

    def read_only(self, name: str, array: Array) -> Value:
        """The contents of `array`, which the module keeps under `name`."""
        flat = array.reshape(-1)
        self.module.data[name] = (
            flat.view(f"i{flat.itemsize}") if kind_of(flat.dtype) != "f" else flat
        )
        type_ = memory_type(array.dtype)
        data = self.pure(
            ops.get_global, (), type_._replace(size=flat.size), {"name": Reference(name)}
        )
        return self.pure(ops.cast, (data,), type_, {})

    def view(self, bytes_: Value, offset: Index, count: Index, type_: MemRefType) -> Value:
        return self.pure(
            ops.view, (bytes_, self.index(offset).value, self.index(count).value), type_, {}
        )

    def call(self, callee: Func | Helper, *arguments: Value | Index) -> tuple[Value, ...]:
        if isinstance(callee, Helper):
            declared = Func(callee.name, Block(callee.arguments), callee.results, private=True)
            callee = self.module.functions.setdefault(callee.name, declared)
        operands = [x if isinstance(x, Value) else self.index(x).value for x in arguments]
        return self.emit(
            ops.call, operands, callee.result_types, callee=Reference(callee.name)
        ).results

    @contextmanager
    def _inside(self, scope: _Scope) -> Iterator[None]:
        self._depths.update(dict.fromkeys(scope.block.arguments, len(self._scopes)))
        self._scopes.append(scope)
        yield
        for key in self._scopes.pop().keys:
            del self._built[key]

    def _region(self, body: Body, models: Sequence[Num], end: OpKind, *, lift: bool) -> Block:
        """A block that takes values like `models` and ends by passing on what `body` returns."""
        block = Block(model.type for model in models)
        with self._inside(_Scope(block, self._scopes[-1].floor if lift else len(self._scopes))):
            results = body(*self._like(models, block.arguments))
            self.emit(end, [result.value for result in results or ()])
        return block

    def _like(self, models: Sequence[Num], values: Sequence[Value]) -> list[Num]:
        return [Num(self, x, model.unsigned) for model, x in zip(models, values, strict=True)]

    def loop(
        self, start: Index, stop: Index, step: Index, body: Body, carried: Sequence[Num] = ()
    ) -> list[Num]:
        """Run `body(index, *carried)` over a range. It returns the next carried values."""
        bounds = [self.index(bound) for bound in (start, stop, step)]
        first, last, stride = (bound.known for bound in bounds)
        if first is not None and last is not None and stride and last - first <= stride:
            return list(carried if last <= first else body(bounds[0], *carried) or ())
        block = self._region(body, [bounds[0], *carried], ops.yield_, lift=True)
        operands = [x.value for x in (*bounds, *carried)]
        op = self.emit(ops.for_, operands, [x.type for x in carried], [block])
        return self._like(carried, op.results)

    def loop_while(self, test: Callable[..., Num], body: Body, carried: Sequence[Num]) -> list[Num]:
        """Run `body(*carried)` for as long as `test(*carried)` holds."""
        before = self._region(lambda *xs: [test(*xs), *xs], carried, ops.condition, lift=True)
        after = self._region(body, carried, ops.yield_, lift=False)
        operands = [x.value for x in carried]
        op = self.emit(ops.while_, operands, [x.type for x in carried], [before, after])
        return self._like(carried, op.results)

    def branch(
        self, condition: Num, then: Body, otherwise: Body = lambda: None, *, rare: bool = False
    ) -> list[Num]:
        """The values that `then()` or `otherwise()` returns. `rare` says so of the first."""
        arms = [self._region(arm, (), ops.yield_, lift=False) for arm in (then, otherwise)]
        op = self.emit(ops.if_, [condition.value], [x.type for x in arms[0].yielded], arms)
        if rare:
            op.attrs["rare"] = True
        return [Num(self, result) for result in op.results]

    def parallel(self, tasks: Index, body: Callable[[Num], None], *, strands: bool = False) -> None:
        """Run `body(task)` for each task, in any order and on any thread."""
        block = Block([INDEX])
        with self._inside(_Task(block, len(self._scopes))):
            body(Num(self, block.arguments[0]))
            self.emit(ops.end_parallel, ())
        bounds = [self.index(bound).value for bound in (0, tasks, 1)]
        op = self.emit(
            ops.parallel, bounds, (), [block], operandSegmentSizes=IntArray("i32", (1, 1, 1, 0))
        )
        if strands:
            op.attrs[ops.STRANDS] = True


class _Task(_Scope):
    """The body of a parallel loop."""
