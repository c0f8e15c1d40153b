"""The targets' own instructions for the functions of `ir/loops/integer_dots.py`."""

from __future__ import annotations

from graphkiln.codegen.emit.syntax import llvm_type, vector_of
from graphkiln.codegen.emit.writer import Writer
from graphkiln.ir.core import Func
from graphkiln.ir.loops.integer_dots import DEPTHS, widest
from graphkiln.ir.target import Target

_X86_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def native_definition(function: Func, symbol: str, target: Target) -> str | None:
    """None if the portable body has to serve."""
    instruction, (result,) = function.attrs["instruction"], function.result_types
    type_, lanes = llvm_type(result), function.body.arguments[0].type.lanes
    if widest(instruction, target) != lanes:
        return None
    w = Writer()
    operands = [f"{llvm_type(x.type)} %x{k}" for k, x in enumerate(function.body.arguments)]
    parameters = ", ".join(operands)

    def call(intrinsic: str, *arguments: str) -> str:
        return w.let(f"call {type_} @llvm.{intrinsic}({', '.join(arguments)})")

    if instruction == "even_bytes":
        value = call("arm.sxtb16", *operands)
    elif instruction == "odd_bytes":
        value = call("arm.sxtb16", f"i32 {call('fshl.i32', *operands * 2, 'i32 24')}")
    elif instruction == "sixteen":
        value = call("arm.mve.vmldava.v16i8", *["i32 0"] * 3, *operands)
    elif lanes == 1:
        value = call("arm.smlad", *operands[1:], operands[0])
    else:
        depth = DEPTHS[instruction]
        narrow = vector_of(f"i{32 // depth}", lanes * depth)
        factors = [f"{narrow} {w.let(f'bitcast {x} to {narrow}')}" for x in operands[1:]]
        if instruction == "quads":
            value = call("aarch64.neon.sdot.v4i32.v16i8", operands[0], *factors)
        elif instruction == "mixed_quads":
            value = call(f"x86.avx512.vpdpbusd.{32 * lanes}", operands[0], *factors)
        else:
            intrinsic = "wasm.dot" if target.system == "wasm" else f"x86.{_X86_PAIRS[lanes]}"
            value = w.let(f"add {operands[0]}, {call(intrinsic, *factors)}")
    w.do(f"ret {type_} {value}")
    return w.definition(f"internal {type_} {symbol}({parameters}) alwaysinline #0")
