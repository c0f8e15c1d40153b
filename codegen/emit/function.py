"""Functions, calls and structured control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from graphkiln.codegen.emit.instructions import RULES
from graphkiln.codegen.emit.syntax import UNLIKELY, llvm_type
from graphkiln.codegen.emit.writer import Writer
from graphkiln.codegen.errors import CodegenError
from graphkiln.ir.core import Block, Func, Op, OpKind, Value, free_values
from graphkiln.ir.loops import helpers, ops

if TYPE_CHECKING:
    from graphkiln.codegen.emit.unit import Unit

# The block that control comes from, and the values that it brings.
Edge: TypeAlias = tuple[str, Sequence[str]]

_ELEMENTARY = frozenset(ops.ELEMENTARY.values())
# The ops that need a library on some target.
_EXPANDABLE = {
    *_ELEMENTARY,
    *(ops.remf, ops.sqrt, ops.floor, ops.ceil, ops.trunc, ops.roundeven, ops.extf, ops.truncf),
}


# What Helium would do with subnormals flushed to zero. Only its fused multiply-add is used.
_FLUSHING = {ops.addf, ops.subf, ops.mulf, ops.cmpf}


# LLVM's register allocator takes time that grows with the square of a block's length, in which a
# call or an expansion counts for many instructions.
_LONGEST_BLOCK = 1024
_LENGTH_OF_A_CALL = 16


def return_type(values: Sequence[Value]) -> str:
    types = [llvm_type(value.type) for value in values]
    return "void" if not types else types[0] if len(types) == 1 else f"{{{', '.join(types)}}}"


class FunctionWriter(Writer):
    leading_parameters: tuple[str, ...] = ()

    def __init__(self, unit: Unit, symbol: str, fastmath: bool) -> None:
        super().__init__()
        self.unit: Unit = unit
        self.symbol = symbol
        self.float_flags = " reassoc contract arcp nsz" if fastmath else ""
        self.names: dict[Value, str] = {}
        self._worker: str | None = None

    def typed(self, *values: Value) -> str:
        return ", ".join([f"{llvm_type(x.type)} {self.names[x]}" for x in values])

    def _names_of(self, values: Sequence[Value]) -> list[str]:
        return [self.names[value] for value in values]

    def name_afresh(self, values: Sequence[Value]) -> None:
        for value in values:
            self.names[value] = self.fresh()

    def function(self, function: Func, linkage: str, attributes: str) -> str:
        self.name_afresh(function.body.arguments)
        self.block(function.body)
        results = function.body.yielded
        type_ = return_type(results)
        returned = self.names[results[0]] if len(results) == 1 else "poison" if results else ""
        for number, result in enumerate(results if len(results) > 1 else ()):
            returned = self.let(f"insertvalue {type_} {returned}, {self.typed(result)}, {number}")
        self.do(f"ret {type_} {returned}")
        parameters = ", ".join(
            [*self.leading_parameters, *map(self.typed, function.body.arguments)]
        )
        return self.definition(f"{linkage} {type_} {self.symbol}({parameters}) {attributes} #0")

    def block(self, block: Block) -> list[str]:
        """Write all but the terminator, and give its operands."""
        length = 0
        for op in block.ops[:-1]:
            if length >= _LONGEST_BLOCK and self.unit.breaks_long_blocks:
                self._break_block()
                length = 0
            label = self.label
            self._op(op)
            is_call = op.kind is ops.call or op.kind in _ELEMENTARY
            length = length + (_LENGTH_OF_A_CALL if is_call else 1) if label == self.label else 0
        return self._names_of(block.yielded)

    def _break_block(self) -> None:
        """Unlike a plain jump, this is never merged away. It is no instruction."""
        proceed = self.fresh("proceed")
        self.do(f'callbr void asm sideeffect "", ""() to label %{proceed} []')
        self.begin(proceed)

    def _op(self, op: Op) -> None:
        kind = op.kind
        is_delicate = self.unit.target.bare_metal and (kind in _EXPANDABLE or kind in _FLUSHING)
        if is_delicate and op.result.type.lanes > 1:
            self._lane_by_lane(op)
        elif kind in _EXPANDABLE and (expansion := self.unit.expansion(op)):
            self._call(expansion, op)
        elif rule := RULES.get(kind):
            if (result := rule(self, op)) is not None:
                self.names[op.results[0]] = result
        elif structure := _STRUCTURES.get(kind):
            structure(self, op)
        else:
            raise CodegenError(f"there is no machine code for {kind.name}")

    def _lane_by_lane(self, op: Op) -> None:
        type_, vector = llvm_type(op.result.type), "poison"
        for lane in range(op.result.type.lanes):
            operands = [Value(x.type.scalar) for x in op.operands]
            for scalar, whole in zip(operands, op.operands, strict=True):
                self.names[scalar] = self.let(f"extractelement {self.typed(whole)}, i32 {lane}")
            part = Op(op.kind, operands, [op.result.type.scalar], op.attrs)
            self._op(part)
            element = self.typed(part.result)
            vector = self.let(f"insertelement {type_} {vector}, {element}, i32 {lane}")
        self.names[op.result] = vector

    def _call(self, symbol: str, op: Op) -> None:
        type_ = return_type(op.results)
        call = f"call {type_} {symbol}({self.typed(*op.operands)})"
        if not op.results:
            self.do(call)
        elif len(op.results) == 1:
            self.names[op.result] = self.let(call)
        else:
            returned = self.let(call)
            for number, result in enumerate(op.results):
                self.names[result] = self.let(f"extractvalue {type_} {returned}, {number}")

    def _call_by_name(self, op: Op) -> None:
        callee = self.unit.module.functions[op.attrs["callee"].name]
        if callee.body.ops:
            self.call_function(callee, op)
        elif (result := self.helper(callee.name, op)) is not None:
            self.names[op.result] = result

    def call_function(self, callee: Func, op: Op) -> None:
        self._call(self.unit.function(callee), op)

    def helper(self, name: str, op: Op) -> str | None:
        if name != helpers.WORKER.name or self._worker is None:
            raise CodegenError(f"{name} is not a helper that can be called from here")
        return self._worker

    def _phis(self, values: Sequence[Value], edges: Sequence[Edge]) -> list[str]:
        return [
            f"{self.names[value]} = phi {llvm_type(value.type)} "
            + ", ".join([f"[{brought[number]}, %{label}]" for label, brought in edges])
            for number, value in enumerate(values)
        ]

    def _merge(self, label: str, values: Sequence[Value], edges: Sequence[Edge]) -> None:
        self.begin(label)
        self.name_afresh(values)
        for phi in self._phis(values, edges):
            self.do(phi)

    def _for(self, op: Op) -> None:
        """Tested at the bottom, as LLVM's own passes would have arranged it."""
        start, stop, step, *initial = self._names_of(op.operands)
        (body,) = op.regions
        self.unit.repeating.add(self.symbol)
        loop, end, before = self.fresh("for"), self.fresh("end"), self.label
        exits: list[Edge] = []
        target = self.unit.target
        if target.index_bits < 64 and stop.isdigit() and int(stop) >= target.size_limit:
            raise CodegenError(f"a loop over {stop} elements is too long for {target.name}")
        if start.isdigit() and stop.isdigit() and int(start) < int(stop):
            self.jump(loop)
        else:
            self.branch(self.let(f"icmp slt %index {start}, {stop}"), loop, end)
            exits.append((before, initial))
        self.begin(loop)
        self.name_afresh(body.arguments)
        gap = self.leave_gap()
        carried = self.block(body)
        following = self.let(f"add nsw %index {self.names[body.arguments[0]]}, {step}")
        self.branch(self.let(f"icmp slt %index {following}, {stop}"), loop, end)
        edges = [(before, [start, *initial]), (self.label, [following, *carried])]
        self.fill_gap(gap, self._phis(body.arguments, edges))
        self._merge(end, op.results, [*exits, (self.label, carried)])

    def _while(self, op: Op) -> None:
        test, body = op.regions
        self.unit.repeating.add(self.symbol)
        if len(test.ops) == 1 and not self.unit.target.bare_metal:
            self._while_tested_last(op)
            return
        loop, proceed, end = self.fresh("while"), self.fresh("do"), self.fresh("end")
        entering = (self.label, self._names_of(op.operands))
        self.jump(loop)
        self.begin(loop)
        self.name_afresh(test.arguments)
        gap = self.leave_gap()
        condition, *passed = self.block(test)
        self.branch(condition, proceed, end)
        self.names.update(zip(body.arguments, passed, strict=True))
        self.names.update(zip(op.results, passed, strict=True))
        self.begin(proceed)
        carried = self.block(body)
        self.jump(loop)
        self.fill_gap(gap, self._phis(test.arguments, [entering, (self.label, carried)]))
        self.begin(end)

    def _while_tested_last(self, op: Op) -> None:
        """LLVM would turn it so too, but takes time for the whole function with each loop."""
        test, body = op.regions
        loop, end = self.fresh("while"), self.fresh("end")

        def tested(carried: Sequence[str]) -> Edge:
            self.names.update(zip(test.arguments, carried, strict=True))
            condition, *passed = self.block(test)
            self.branch(condition, loop, end)
            return self.label, passed

        entering = tested(self._names_of(op.operands))
        self.begin(loop)
        self.name_afresh(body.arguments)
        gap = self.leave_gap()
        edges = [entering, tested(self.block(body))]
        self.fill_gap(gap, self._phis(body.arguments, edges))
        self._merge(end, op.results, edges)

    def _if(self, op: Op) -> None:
        then, otherwise, end = self.fresh("then"), self.fresh("else"), self.fresh("end")
        condition = self.names[op.operands[0]]
        if "rare" in op.attrs or _fails(op.regions[0]):
            self.branch(condition, then, otherwise, UNLIKELY)
        elif _fails(op.regions[1]):
            self.branch(self.let(f"xor i1 {condition}, true"), otherwise, then, UNLIKELY)
        else:
            self.branch(condition, then, otherwise)
        edges = []
        for label, arm in zip((then, otherwise), op.regions, strict=True):
            self.begin(label)
            yielded = self.block(arm)
            edges.append((self.label, yielded))
            self.jump(end)
        self._merge(end, op.results, edges)

    def parallel(self, op: Op) -> None:
        tasks, threads = self.names[op.operands[1]], self.unit.threads
        if threads == 1 or tasks in ("0", "1"):
            self._worker = "0"
            self._for(op)
            self._worker = None
            return
        task = FunctionWriter(self.unit, self.fresh(f"{self.symbol}.task"), bool(self.float_flags))
        captured = []
        for value in free_values(op):
            if self.names[value].startswith("%"):
                captured.append(value)
            else:
                task.names[value] = self.names[value]
        layout = f"{{{', '.join([llvm_type(value.type) for value in captured])}}}"
        closure = self.stack(layout, 64)
        for number, value in enumerate(captured):
            field = f"i32 0, i32 {number}"
            address = self.let(f"getelementptr {layout}, ptr {closure}, {field}")
            self.do(f"store {self.typed(value)}, ptr {address}, align 1")
            address = task.let(f"getelementptr {layout}, ptr %closure, {field}")
            task.names[value] = task.let(f"load {llvm_type(value.type)}, ptr {address}, align 1")
        task._write_task(op.regions[0])
        self.run_tasks(task.symbol, closure, tasks, str(threads))

    def run_tasks(
        self, task: str, closure: str, count: str, threads: str, *, strands: bool = False
    ) -> None:
        run = self.unit.runtime("parallel", "void", "ptr, ptr, i64, i64, i64")
        integers = f"i64 {count}, i64 {threads}, i64 {strands:d}"
        self.do(f"call {run}(ptr {task}, ptr {closure}, {integers})")

    def _write_task(self, body: Block) -> None:
        self.names[body.arguments[0]], self._worker = "%task", "%worker"
        self.unit.repeating.add(self.symbol)
        self.block(body)
        self.do("ret void")
        header = f"internal void {self.symbol}(ptr noalias %closure, i64 %task, i64 %worker) #0"
        self.unit.definitions[self.symbol] = self.definition(header)


def _fails(arm: Block) -> bool:
    return any(
        op.kind is ops.call and op.attrs["callee"].name == helpers.FAIL.name for op in arm.ops
    )


_STRUCTURES: dict[OpKind, Callable[[FunctionWriter, Op], None]] = {
    ops.for_: FunctionWriter._for,
    ops.while_: FunctionWriter._while,
    ops.if_: FunctionWriter._if,
    ops.parallel: lambda writer, op: writer.parallel(op),
    ops.call: FunctionWriter._call_by_name,
}
