"""The text of each stage of compilation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkiln.codegen import llvm
from graphkiln.codegen.compiler import assembly, emit_llvm
from graphkiln.codegen.targets import jit_target, named_target
from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Module
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import Size
from graphkiln.ir.target import Target
from graphkiln.ir.text.printer import print_module
from graphkiln.lowering.pipeline import lower

if TYPE_CHECKING:
    from graphkiln.frontend.function.concrete import ConcreteFunction
    from graphkiln.frontend.function.specialization import Specialization

DUMP_STAGES = ("python", "graph", "optimized", "kernel", "loops", "llvm", "asm")
# For arrays whose sizes depend on values. It changes only constants in the code.
_CAPACITY_SHOWN = 1024


def dump(specialization: Specialization, stage: str, target: Target | str | None) -> str:
    if stage not in DUMP_STAGES:
        raise ValueError(f"there is no stage {stage!r}: choose from {', '.join(DUMP_STAGES)}")
    if stage == "python":
        texts = [converted.text for converted in specialization.converted]
        return "\n\n".join(texts) or "# There is no Python source to convert.\n"
    return stage_text(specialization.module, stage, chosen_target(target))


def is_only_exported(stage: str, target: Target | str | None) -> bool:
    """Whether the stage is machine code for a system on which the JIT's code has no meaning."""
    if stage not in ("llvm", "asm") or target is None:
        return False
    return chosen_target(target).system != named_target("host").system


def exported_text(function: ConcreteFunction, stage: str, target: Target) -> str:
    from graphkiln.codegen.export.support import Support
    from graphkiln.codegen.export.unit import library_source
    from graphkiln.frontend.function.exporting import lower_library

    name = function.name if function.name.isascii() and function.name.isidentifier() else "function"
    library = lower_library({name: function}, target, None, _CAPACITY_SHOWN)
    source = library_source(library, Support(target))
    return source.text if stage == "llvm" else llvm.to_assembly(source, target)


def chosen_target(target: Target | str | None) -> Target:
    if isinstance(target, Target):
        return target
    return jit_target() if target is None else named_target(target)


def stage_text(module: Module, stage: str, target: Target) -> str:
    """The text of `module` once it is lowered to `stage`, which is any but `python`."""
    if stage in ("llvm", "asm"):
        write = emit_llvm if stage == "llvm" else assembly
        return write(lower(module, target), target, ahead_of_time=is_only_exported(stage, target))
    return print_module(lower(module, target, to=stage))


def kernels_and_workspace(module: Module) -> tuple[int, Size]:
    """How many kernels a graph becomes on this machine, and the bytes of its workspace."""
    target = jit_target()
    kernels = lower(module, target, to="kernel")
    count = _count_kernels(kernels.entry.body)
    return count, Signature.of(lower(kernels, target).entry).workspace_bytes


def _count_kernels(block: Block) -> int:
    kinds = (kernel.launch, kernel.for_, kernel.reduce, kernel.contract)
    return sum(op.kind in kinds or sum(map(_count_kernels, op.regions)) for op in block.ops)
