"""Integer dot products, as functions with a portable body.

Each names an `instruction`, which code generation uses in place of the body if the target has it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.target import Target
from graphkiln.ir.types import I32

# Each lane of the sums takes this many products. An operand has its factors as lanes of their own,
# or side by side in one word for each sum. Only the left ones of "mixed_quads" are unsigned.
DEPTHS = {"pairs": 2, "quads": 4, "mixed_quads": 4, "sixteen": 16}


def widest(instruction: str, target: Target) -> int:
    """The most lanes with which `target` has an instruction, or zero if it has none."""
    lanes, is_x86 = target.lanes(4), target.architecture == "x86_64"
    match instruction:
        case "pairs" if is_x86:
            return min(lanes, 16 if target.has("avx512bw") else 8 if target.has("avx2") else 4)
        case "pairs" if target.has("simd128"):
            return lanes
        case "pairs" | "even_bytes" | "odd_bytes":
            return int(target.has("dsp"))
        case "mixed_quads" if target.has("avx512vnni") and lanes == 16:
            return lanes
        case "mixed_quads":
            return min(lanes, 8) * target.has("avxvnni")
        case "quads":
            return lanes * (target.architecture == "aarch64" and target.has("dotprod"))
    return int(instruction == "sixteen" and target.has("mve"))


def dot(instruction: str, sums: Num, left: Num, right: Num) -> Num:
    depth = DEPTHS[instruction]

    def body(sums: Num, left: Num, right: Num) -> Num:
        left = left.as_unsigned(instruction == "mixed_quads")
        for k in range(depth):
            sums += _factor(left, k, depth).as_unsigned(False) * _factor(right, k, depth)
        return sums

    return _call(instruction, body, sums, left, right)


def even_bytes(word: Num) -> Num:
    """Bytes 0 and 2 of a word, as a pair of int16."""
    return _call("even_bytes", partial(_pair, 0), word)


def odd_bytes(word: Num) -> Num:
    return _call("odd_bytes", partial(_pair, 1), word)


def _pair(first: int, word: Num) -> Num:
    return (_factor(word, first, 4) & 0xFFFF) | (_factor(word, first + 2, 4) << 16)


def _factor(operand: Num, k: int, depth: int) -> Num:
    if operand.type.scalar != I32:
        return operand.shuffle(range(k, operand.type.lanes, depth)).convert(I32)
    bits = 32 // depth
    return (operand << 32 - bits * (k + 1)) >> 32 - bits


def _call(instruction: str, body: Callable[..., Num], *operands: Num) -> Num:
    b = operands[0].builder
    name = f"graphkiln.{instruction}{operands[0].type.lanes}"
    if name not in b.module.functions:
        inner = LoopBuilder(b.module, b.target, name, [x.type for x in operands])
        result = body(*(Num(inner, x) for x in inner.arguments))
        inner.finish(result).attrs["instruction"] = instruction
    return Num(b, b.call(b.module.functions[name], *operands)[0])
