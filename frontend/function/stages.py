"""The text of each stage of compilation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkiln.ir.target import Target

if TYPE_CHECKING:
    from graphkiln.frontend.function.specialization import Specialization

DUMP_STAGES = ("python", "graph", "optimized", "kernel", "loops", "llvm", "asm")


def dump(specialization: Specialization, stage: str, target: Target | str | None) -> str:
    from graphkiln.codegen.compiler import assembly, emit_llvm
    from graphkiln.codegen.targets import jit_target, named_target
    from graphkiln.ir.text.printer import print_module
    from graphkiln.lowering.pipeline import lower

    if stage not in DUMP_STAGES:
        raise ValueError(f"there is no stage {stage!r}: choose from {', '.join(DUMP_STAGES)}")
    if stage == "python":
        texts = [converted.text for converted in specialization.converted]
        return "\n\n".join(texts) or "# There is no Python source to convert.\n"
    if stage == "graph":
        return print_module(specialization.module)
    if not isinstance(target, Target):
        target = jit_target() if target is None else named_target(target)
    if stage in ("llvm", "asm"):
        emit = emit_llvm if stage == "llvm" else assembly
        return emit(lower(specialization.module, target), target)
    return print_module(lower(specialization.module, target, to=stage))
