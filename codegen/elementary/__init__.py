"""The ops for which LLVM would call libm or a soft-float routine, written in `loops` instead.

Each is written once, for both float formats and any number of lanes. A lane's result depends on
neither the other lanes nor their number.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

from graphkiln.ir.core import Func, Module, OpKind
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.target import Target
from graphkiln.ir.types import BF16, F16, F32, RegisterType

Definition = Callable[..., Num]

# A module is imported only for a program that needs one of its functions.
_FUNCTIONS = {
    "exponential": "exp exp2 expm1 sinh cosh tanh",
    "logarithm": "log log2 log10 log1p asinh acosh atanh",
    "trigonometry": "sin cos tan asin acos atan atan2",
    "error_function": "erf erfc",
    "power": "powf cbrt",
}
_ALWAYS: dict[OpKind, str] = {
    **{ops.ELEMENTARY[x]: f"{file}.{x}" for file, xs in _FUNCTIONS.items() for x in xs.split()},
    ops.remf: "remainder.remf",
}
_ROUNDING: dict[OpKind, str] = {
    getattr(ops, name): f"rounding.{name}" for name in ("floor", "ceil", "trunc", "roundeven")
}

# The only kinds for which `expansion` may return a function.
EXPANDABLE = frozenset({*_ALWAYS, *_ROUNDING, ops.sqrt, ops.extf, ops.truncf})


def expansion(
    kind: OpKind,
    operand_types: Sequence[RegisterType],
    result_type: RegisterType,
    target: Target,
    module: Module,
) -> Func | None:
    """The private function of `module` that replaces an op, or None if the target has the op.

    The function is added if it is missing, with the cold functions and the data that it needs.
    """
    if kind not in EXPANDABLE:
        return None
    definition = _definition(kind, operand_types[0].scalar, result_type.scalar, target)
    if definition is None:
        return None
    types = dict.fromkeys(f"{x.lanes}x{x.element}" for x in (*operand_types, result_type))
    name = "_".join(["graphkiln", kind.name.partition(".")[2], *types])
    if name in module.functions:
        return module.functions[name]
    b = LoopBuilder(module, target, name, operand_types)
    return b.finish(definition(*[Num(b, argument) for argument in b.arguments]))


def _imported(name: str) -> Definition:
    file, _, function = name.partition(".")
    definition: Definition = getattr(import_module(f"{__name__}.{file}"), function)
    return definition


def _definition(
    kind: OpKind, source: RegisterType, result: RegisterType, target: Target
) -> Definition | None:
    if kind in _ALWAYS:
        return _imported(_ALWAYS[kind])
    # Instructions that convert to bfloat16, where there are any, flush subnormals.
    if source == BF16:
        return partial(_imported("half.widen_bfloat16"), element=result)
    if result == BF16:
        return _imported("half.narrow_to_bfloat16")
    if target.architecture == "aarch64":
        return None
    in_hardware = result.bits <= target.float_bits
    if kind is ops.sqrt:
        return None if in_hardware else _imported("root.sqrt")
    if kind in _ROUNDING:
        rounds = target.system == "wasm" or target.has("sse4.1") or target.has("fp-armv8d16sp")
        return None if rounds and in_hardware else _imported(_ROUNDING[kind])
    converts_single = target.has("f16c") or target.has("fp16")
    # With float16 arithmetic, LLVM 22's Arm back end dies on a sign that is taken from a float16.
    if source == F16 and (target.has("fullfp16") or not converts_single):
        return partial(_imported("half.widen"), element=result)
    if result == F16 and not (converts_single and source == F32):
        return _imported("half.narrow_in_hardware" if target.has("f16c") else "half.narrow")
    return None
