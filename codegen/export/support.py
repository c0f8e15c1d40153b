"""The routines of the runtime that a library holds: its threads, its printing and its copying."""

from __future__ import annotations

from graphkiln.codegen.export.weights import Weights
from graphkiln.codegen.runtime.builder import Program
from graphkiln.ir.target import Target


class Support(Program):
    """Every routine is internal, and C functions are left to the linker."""

    prefix, attributes = "support.", "noinline #0"

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.weights = Weights(target)
        self.imports: list[str] = []

    def external(self, name: str) -> str:
        self.imports.append(name)
        return f"@{name}"
