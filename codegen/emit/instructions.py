"""The ops without regions. Each rule writes its instructions and returns the result, if any."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from graphkiln.codegen.emit.syntax import element_bytes, literal, llvm_type, vector_of
from graphkiln.ir.core import Op, OpKind, Value
from graphkiln.ir.loops import ops
from graphkiln.ir.types import INDEX

if TYPE_CHECKING:
    from graphkiln.codegen.emit.function import FunctionWriter

Rule: TypeAlias = Callable[["FunctionWriter", Op], "str | None"]

_FLOAT_PREDICATES = {code: name for name, code in ops.FLOAT_PREDICATES.items()}
_INTEGER_PREDICATES = {code: name for name, code in ops.INTEGER_PREDICATES.items()}
_AVX512_BYTES = 64


def _arithmetic(name: str) -> Rule:
    def rule(w: FunctionWriter, op: Op) -> str:
        flags = w.float_flags if name[0] == "f" else ""
        operands = ", ".join([w.names[x] for x in op.operands])
        return w.let(f"{name}{flags} {llvm_type(op.operands[0].type)} {operands}")

    return rule


def _addf(w: FunctionWriter, op: Op) -> str | None:
    """On x86, LLVM makes a branch of a choice between two scalar floats.

    Where a running sum takes a term or leaves it, that branch would often be guessed wrong.
    """
    total, term = op.operands
    is_running_sum = total.producer is None and total.type.lanes == 1
    if not is_running_sum or w.float_flags or not w.unit.target.has("sse4.1"):
        return _arithmetic("fadd")(w, op)
    return w.let(f"fadd {w.typed(total)}, {_blended(w, term)}")


def _blended(w: FunctionWriter, value: Value) -> str:
    op = value.producer
    if op is None or op.kind is not ops.select or not all(x in w.names for x in op.operands):
        return w.names[value]
    (condition, chosen, otherwise), bits = op.operands, value.type.bits
    scalar, vector = llvm_type(value.type), llvm_type(value.type.with_lanes(128 // bits))
    mask = w.let(f"bitcast i{bits} {w.let(f'sext {w.typed(condition)} to i{bits}')} to {scalar}")
    operands = ", ".join(
        f"{vector} {w.let(f'insertelement {vector} poison, {scalar} {x}, i64 0')}"
        for x in (_blended(w, otherwise), _blended(w, chosen), mask)
    )
    blend = w.let(f"call {vector} @llvm.x86.sse41.blendvp{'s' if bits == 32 else 'd'}({operands})")
    return w.let(f"extractelement {vector} {blend}, i64 0")


def _intrinsic(name: str) -> Rule:
    def rule(w: FunctionWriter, op: Op) -> str:
        type_ = op.result.type
        flags = w.float_flags if type_.is_float else ""
        return w.let(f"call{flags} {llvm_type(type_)} @llvm.{name}({w.typed(*op.operands)})")

    return rule


def _comparison(name: str, predicates: dict[int, str]) -> Rule:
    def rule(w: FunctionWriter, op: Op) -> str:
        left, right = op.operands
        predicate = predicates[op.attrs["predicate"]]
        return w.let(f"{name} {predicate} {w.typed(left)}, {w.names[right]}")

    return rule


def _conversion(name: str) -> Rule:
    return lambda w, op: w.let(f"{name} {w.typed(*op.operands)} to {llvm_type(op.result.type)}")


def _index_cast(w: FunctionWriter, op: Op) -> str | None:
    old, new = (
        w.unit.target.index_bits if x.type.scalar == INDEX else x.type.bits
        for x in (*op.operands, op.result)
    )
    if old == new:
        return w.names[op.operands[0]]
    return _conversion("sext" if old < new else "trunc")(w, op)


def _extf(w: FunctionWriter, op: Op) -> str:
    source, type_ = w.typed(*op.operands), op.operands[0].type
    if type_.bits == 16:
        half = vector_of("half", type_.lanes)
        source = f"{half} {w.let(f'bitcast {source} to {half}')}"
    return w.let(f"fpext {source} to {llvm_type(op.result.type)}")


def _truncf(w: FunctionWriter, op: Op) -> str | None:
    type_ = op.result.type
    if type_.bits != 16:
        return _conversion("fptrunc")(w, op)
    half = vector_of("half", type_.lanes)
    narrow = w.let(f"fptrunc {w.typed(*op.operands)} to {half}")
    return w.let(f"bitcast {half} {narrow} to {llvm_type(type_)}")


def _from_elements(w: FunctionWriter, op: Op) -> str:
    type_, vector = llvm_type(op.result.type), "poison"
    for lane, element in enumerate(op.operands):
        vector = w.let(f"insertelement {type_} {vector}, {w.typed(element)}, i64 {lane}")
    return vector


def _broadcast(w: FunctionWriter, op: Op) -> str:
    type_, first = llvm_type(op.result.type), _from_elements(w, op)
    mask = f"<{op.result.type.lanes} x i32> zeroinitializer"
    return w.let(f"shufflevector {type_} {first}, {type_} poison, {mask}")


def _step(w: FunctionWriter, op: Op) -> str:
    return f"<{', '.join([f'%index {lane}' for lane in range(op.result.type.lanes)])}>"


def _extract(w: FunctionWriter, op: Op) -> str:
    (lane,) = op.attrs["static_position"].values
    return w.let(f"extractelement {w.typed(*op.operands)}, i64 {lane}")


def _positions(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join([f'i32 {lane}' for lane in lanes])}>"


def _shuffle(w: FunctionWriter, op: Op) -> str:
    lanes = op.attrs["mask"].values
    vector = w.let(f"shufflevector {w.typed(*op.operands)}, {_positions(lanes)}")
    if len(lanes) > 1:
        return vector
    return w.let(f"extractelement <1 x {llvm_type(op.result.type)}> {vector}, i64 0")


def _any_lane(w: FunctionWriter, op: Op) -> str:
    mask, lanes = w.typed(*op.operands), op.operands[0].type.lanes
    # LLVM 22 joins the bits of wasm's masks wrongly if there are more than 16.
    while w.unit.target.system == "wasm" and lanes > 16:
        half = vector_of("i1", -(-lanes // 2))
        parts = range(-(-lanes // 2)), range(lanes // 2, lanes)
        low, high = (w.let(f"shufflevector {mask}, {mask}, {_positions(x)}") for x in parts)
        mask, lanes = f"{half} {w.let(f'or {half} {low}, {high}')}", len(parts[0])
    return w.let(f"call i1 @llvm.vector.reduce.or({mask})")


def _address(w: FunctionWriter, memory: Value, index: Value, flags: str = "") -> str:
    """Only an access that is sure to happen may promise, by `flags`, to be in bounds."""
    base, offset = w.names[memory], w.names[index]
    if offset == "0":
        return base
    element = llvm_type(memory.type.element)
    return w.let(f"getelementptr {flags}{element}, ptr {base}, %index {offset}")


def _alignment(w: FunctionWriter, op: Op, memory: Value) -> int:
    """That of an element, unless the op promises less or more."""
    is_index = memory.type.element == INDEX
    natural = w.unit.target.index_bits // 8 if is_index else element_bytes(memory.type)
    return int(op.attrs.get("alignment", natural))


def _load(w: FunctionWriter, op: Op) -> str:
    memory, index = op.operands
    address = _address(w, memory, index, "inbounds ")
    alignment = _alignment(w, op, memory)
    loaded = w.let(f"load {llvm_type(op.result.type)}, ptr {address}, align {alignment}")
    if w.unit.target.has("avx512f") and _may_be_widened(op, memory):
        # LLVM 22 joins such loads into one of 64 bytes, and then lets a store to its later part
        # overtake it. The fence keeps the order, and is no instruction.
        w.do('fence syncscope("singlethread") seq_cst')
    return loaded


def _may_be_widened(load: Op, memory: Value) -> bool:
    """Whether it takes a short vector from an array that LLVM knows to have room for a long one."""
    while memory.producer is not None and memory.producer.kind is ops.cast:
        (memory,) = memory.producer.operands
    if memory.producer is None or memory.producer.kind is not ops.alloca:
        return False
    lanes, itemsize = load.result.type.lanes, element_bytes(memory.type)
    return bool(lanes > 1 and lanes * itemsize < _AVX512_BYTES <= memory.type.size * itemsize)


def _store(w: FunctionWriter, op: Op) -> None:
    value, memory, index = op.operands
    address = _address(w, memory, index, "inbounds ")
    w.do(f"store {w.typed(value)}, ptr {address}, align {_alignment(w, op, memory)}")


def _masked_place(w: FunctionWriter, op: Op) -> str:
    """The pointer argument of a masked intrinsic: one address, or one for each lane."""
    memory, index, *offsets = op.operands[:-2]
    type_, address = "ptr", _address(w, memory, index)
    if offsets:
        type_, element = vector_of("ptr", offsets[0].type.lanes), llvm_type(memory.type.element)
        address = w.let(f"getelementptr {element}, ptr {address}, {w.typed(*offsets)}")
    return f"{type_} align {element_bytes(memory.type)} {address}"


def _masked_read(name: str) -> Rule:
    def rule(w: FunctionWriter, op: Op) -> str:
        arguments = f"{_masked_place(w, op)}, {w.typed(*op.operands[-2:])}"
        return w.let(f"call {llvm_type(op.result.type)} @llvm.masked.{name}({arguments})")

    return rule


def _masked_write(name: str) -> Rule:
    def rule(w: FunctionWriter, op: Op) -> None:
        mask, value = op.operands[-2:]
        arguments = f"{w.typed(value)}, {_masked_place(w, op)}, {w.typed(mask)}"
        w.do(f"call void @llvm.masked.{name}({arguments})")

    return rule


def _prefetch(w: FunctionWriter, op: Op) -> None:
    hints = f"i32 {int(op.attrs['isWrite'])}, i32 {op.attrs['localityHint'].bits}, i32 1"
    w.do(f"call void @llvm.prefetch(ptr {_address(w, op.operands[0], op.operands[1])}, {hints})")


def _alloca(w: FunctionWriter, op: Op) -> str:
    element, size = op.result.type
    # Aligning beyond what the array or a register holds would only cost a frame pointer.
    target = w.unit.target
    useful = (
        0 if target.bare_metal else min(size * element_bytes(op.result.type), target.vector_bytes)
    )
    return w.stack(f"[{size} x {llvm_type(element)}]", max(8, 1 << useful.bit_length() >> 1))


def _named(make: Callable[[str], Rule], names: dict[OpKind, str]) -> dict[OpKind, Rule]:
    return {kind: make(name) for kind, name in names.items()}


RULES: dict[OpKind, Rule] = {
    **_named(_arithmetic, {ops.subf: "fsub", ops.negf: "fneg"}),
    **_named(_arithmetic, {ops.mulf: "fmul", ops.divf: "fdiv"}),
    **_named(_arithmetic, {ops.addi: "add", ops.subi: "sub", ops.muli: "mul"}),
    **_named(_arithmetic, {ops.andi: "and", ops.ori: "or", ops.xori: "xor"}),
    **_named(_arithmetic, {ops.shli: "shl", ops.shrsi: "ashr", ops.shrui: "lshr"}),
    **_named(_arithmetic, {ops.divsi: "sdiv", ops.divui: "udiv"}),
    **_named(_arithmetic, {ops.remsi: "srem", ops.remui: "urem"}),
    **_named(_intrinsic, {ops.minsi: "smin", ops.maxsi: "smax"}),
    **_named(_intrinsic, {ops.minui: "umin", ops.maxui: "umax"}),
    **_named(_intrinsic, {ops.absf: "fabs", ops.copysign: "copysign"}),
    **_named(_intrinsic, {ops.sqrt: "sqrt", ops.fma: "fma"}),
    **_named(_intrinsic, {ops.floor: "floor", ops.ceil: "ceil"}),
    **_named(_intrinsic, {ops.trunc: "trunc", ops.roundeven: "roundeven"}),
    **_named(_conversion, {ops.extsi: "sext", ops.extui: "zext", ops.trunci: "trunc"}),
    **_named(_conversion, {ops.sitofp: "sitofp", ops.uitofp: "uitofp"}),
    **_named(_conversion, {ops.fptosi: "fptosi", ops.fptoui: "fptoui", ops.bitcast: "bitcast"}),
    **_named(_masked_read, {ops.masked_load: "load", ops.gather: "gather"}),
    **_named(_masked_write, {ops.masked_store: "store", ops.scatter: "scatter"}),
    ops.addf: _addf,
    ops.constant: lambda w, op: literal(op.attrs["value"]),
    ops.cmpf: _comparison("fcmp", _FLOAT_PREDICATES),
    ops.cmpi: _comparison("icmp", _INTEGER_PREDICATES),
    ops.select: lambda w, op: w.let(f"select {w.typed(*op.operands)}"),
    ops.index_cast: _index_cast,
    ops.extf: _extf,
    ops.truncf: _truncf,
    ops.broadcast: _broadcast,
    ops.from_elements: _from_elements,
    ops.step: _step,
    ops.extract: _extract,
    ops.shuffle: _shuffle,
    ops.reduction: _any_lane,
    ops.load: _load,
    ops.vector_load: _load,
    ops.store: _store,
    ops.vector_store: _store,
    ops.prefetch: _prefetch,
    ops.alloca: _alloca,
    ops.cast: lambda w, op: w.names[op.operands[0]],
    ops.view: lambda w, op: _address(w, op.operands[0], op.operands[1]),
    ops.get_global: lambda w, op: w.unit.data_address(w, op.attrs["name"].name),
}
