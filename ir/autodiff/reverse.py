"""Walks a graph backwards, and emits the cotangents of its values."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from graphkiln.ir.autodiff.cotangents import Cotangents
from graphkiln.ir.autodiff.flow import Flow, forward_ops
from graphkiln.ir.autodiff.keepers import ArmKeeper, LoopKeeper
from graphkiln.ir.autodiff.postponed import Postponed
from graphkiln.ir.autodiff.residuals import Surroundings, close_over, without_unused
from graphkiln.ir.core import Block, Op, Value, free_values
from graphkiln.ir.graph import control, marks, views
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.graph.invariants import can_run_early, take_invariants
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.graph.rule_builder import RuleBuilder
from graphkiln.ir.origins import Call, Graft
from graphkiln.ir.types import INT64, TensorType, scalar_type


class NoGradientError(Exception):
    """A gradient would have to pass through `op`, which has no rule."""

    def __init__(self, op: Op) -> None:
        super().__init__(f"{op.kind} has no gradient")
        self.op = op


def backward(
    b: RuleBuilder,
    blocks: Sequence[Block],
    flow: Flow,
    seeds: Sequence[tuple[Value, Value]],
    sources: Sequence[Value],
    unique: Container[Op] = (),
) -> list[Value | None]:
    """Emit the cotangent of each source, given those of the values in `seeds`.

    `blocks` hold the forward ops that `flow` describes, from the outermost to the innermost. A
    source that no seed depends on gets None. The ops in `unique` are never repeated.
    """
    active = flow.downstream(sources) & flow.upstream(value for value, _ in seeds)
    walker, cotangents = _Walker(b, flow, active, unique), Cotangents(b, active)
    for block in blocks:
        walker.hoist(block)
    with b.inside(Block()) as scratch:
        for value, seed in seeds:
            cotangents.add(value, seed)
        for block in reversed(blocks):
            walker.block(block, cotangents)
        results = [cotangents.total(source) for source in sources]
    b.block.ops += without_unused(scratch.ops, filter(None, results))
    return results


def _can_leave_loop(op: Op) -> bool:
    is_harmless = isinstance(op.kind, Elementwise | marks.Mark) or op.kind is views.transpose
    return is_harmless or can_run_early(op)


class _Walker:
    def __init__(self, b: RuleBuilder, flow: Flow, active: set[Value], unique: Container[Op]):
        self.b = b
        self.active = active
        self.located = Graft(Call("gradients", None))
        self.ignored = flow.ignored
        self.masked = flow.masked(active)
        self.transient: set[Value] = set()
        self.around = Surroundings(self.transient, unique)

    def is_active(self, op: Op) -> bool:
        return op not in self.ignored and not self.active.isdisjoint(op.results)

    def hoist(self, block: Block) -> None:
        """What no pass changes is differentiated once, after the cotangents have been summed."""
        for op in list(block.ops):
            if op.kind not in (control.if_, control.while_) or not self.is_active(op):
                continue
            for region in op.regions:
                self.hoist(region)
            if op.kind is control.while_:
                moved = take_invariants(op.regions[0], _can_leave_loop)
                # The sum for the operand of a broadcast is smaller than that for its result.
                used = {x for each in moved for x in each.operands}
                back = [x for x in moved if x.kind is views.broadcast and x.result not in used]
                op.regions[0].ops[:0] = back
                position = block.ops.index(op)
                block.ops[position:position] = [x for x in moved if x not in back]

    def block(self, block: Block, cotangents: Cotangents) -> None:
        for op in [op for op in reversed(block.ops) if self.is_active(op)]:
            self.b.location = self.located(op.location)
            grads = [cotangents.total(result) for result in op.results]
            inputs = [x for x in dict.fromkeys(free_values(op)) if x in self.active]
            if not any(grads) or not inputs:
                continue
            if op.kind is control.if_:
                self.branch(op, grads, inputs, cotangents)
            elif op.kind is control.while_:
                self.loop(op, block, grads, cotangents)
            elif op.kind is marks.custom_gradient:
                self.custom(op, cotangents)
            elif not isinstance(op.kind, Primitive):
                raise NoGradientError(op)
            elif op.kind.vjp is not None:
                self.b.masked = op.result in self.masked
                given = op.kind.vjp(self.b, *grads, op.result, *op.operands, **op.attrs)
                for operand, contribution in zip(op.operands, given, strict=True):
                    cotangents.add(operand, contribution)

    def custom(self, op: Op, cotangents: Cotangents) -> None:
        (region,), copier = op.regions, Copier(self.b.fresh_symbol)
        grads = map(cotangents.total_or_zeros, op.results)
        copier.values.update(zip(region.arguments, grads, strict=True))
        self.b.block.ops += copier.ops(region.ops[:-1])
        for operand, grad in zip(op.operands[len(op.results) :], region.yielded, strict=True):
            cotangents.add(operand, copier.value(grad))

    def branch(
        self, op: Op, grads: Sequence[Value | None], inputs: list[Value], outer: Cotangents
    ) -> None:
        """Each arm adds to the sums so far, so that a few elements cost only so much."""
        b, arms = self.b, []
        for arm in op.regions:
            inner = Cotangents(b, self.active)
            inner.sums.update((x, outer.sums[x]) for x in inputs if x in outer.sums)
            with b.inside(Block()) as scratch:
                for value, grad in zip(arm.yielded, grads, strict=False):
                    inner.add(value, grad)
                self.block(arm, inner)
                totals = [inner.total_or_zeros(x) for x in inputs]
            b.location = self.located(op.location)
            with b.inside(Block()) as closed:
                keeper = ArmKeeper(b, op, arm)
                b.add(control.yield_, close_over(b, keeper, self.around, scratch.ops, totals))
            arms.append(closed)
        results = b.add(control.if_, op.operands, [x.type for x in inputs], arms).results
        outer.sums.update(zip(inputs, results, strict=True))

    def loop(self, op: Op, parent: Block, grads: Sequence[Value | None], outer: Cotangents) -> None:
        b, (body,) = self.b, op.regions
        slots = [
            (op.operands[k + 1], body.arguments[k], body.yielded[k + 1], result, grads[k])
            for k, result in enumerate(op.results)
            if result in self.active or body.arguments[k] in self.active
        ]
        outside = [x for x in free_values(Op(op.kind, regions=op.regions)) if x in self.active]
        carried = [Value(self._common_type(slot[:4])) for slot in slots]
        sums = {x: Value(x.type) for x in outside}
        inner = Cotangents(b, self.active)
        inner.sums.update(sums)
        self._note_transients(body)
        with b.inside(Block()) as scratch:
            for (_, _, yielded, _, _), grad in zip(slots, carried, strict=True):
                inner.add(yielded, grad)
            self.block(body, inner)
            b.location = self.located(op.location)
            following_grads = [inner.total_or_zeros(slot[1]) for slot in slots]
        keeper = LoopKeeper(b, op, parent)
        postponed = Postponed(keeper, scratch, inner, outside)
        with b.inside(scratch):
            changed = [x for x in outside if inner.total(x) is not sums[x]]

        taped, stacked = postponed.taped, postponed.stacked
        block, keeper.alone = Block([scalar_type(INT64)]), set(taped)
        with b.inside(block):
            number = b.bind(block.arguments[0])
            keeper.turn = b.bind(b.size(keeper.count - 1 - number))
            wanted = [*stacked, *following_grads, *(inner.sums[x] for x in changed)]
            following = close_over(b, keeper, self.around, scratch.ops, wanted, taped)
            stacks = [Value(TensorType((keeper.capacity, *x.shape), x.dtype)) for x in stacked]
            for k, stack in enumerate(stacks):
                following[k] = b.with_part(stack, following[k], 0, keeper.turn)
        block.arguments += [*stacks, *carried, *(sums[x] for x in changed)]
        first = [
            *(b.empty(*x.type) for x in stacks),
            *(grad or b.full(result.type, 0) for *_, result, grad in slots),
            *(outer.sums.get(x) or b.full(x.type, 0) for x in changed),
        ]
        types = [
            *(x.type for x in stacks),
            *(self._common_type(slot[:4]) for slot in slots),
            *(x.type for x in changed),
        ]
        last = iter(b.counted_loop(keeper.count, block, number, first, following, types))

        rows = {x: next(last) for x in stacked} | {x: keeper.rows(x) for x in taped}
        initial_grads = [next(last) for _ in slots]
        outer.sums.update(zip(changed, last, strict=True))
        for (initial, *_), grad in zip(slots, initial_grads, strict=True):
            outer.add(initial, grad)
        postponed.contribute(b, rows, outer)

    def _common_type(self, values: Iterable[Value]) -> TensorType:
        """The type of a carried cotangent, with a new symbol for each size that changes."""
        first, *others = values
        axes = zip(first.shape, *(x.shape for x in others), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else self.b.fresh_symbol() for sizes in axes]
        return TensorType(tuple(shape), first.dtype)

    def _note_transients(self, body: Block) -> None:
        self.transient.update(body.arguments)
        self.transient.update(x for op in forward_ops(body.ops) for x in op.results)
