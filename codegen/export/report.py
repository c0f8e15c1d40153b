"""What an export wrote, and the memory that it needs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from graphkiln.ir.sizes import Size

_LONGEST_FORMULA = 60


class FunctionNeeds(NamedTuple):
    """With dynamic sizes, `workspace_bytes` is an expression in them."""

    workspace_bytes: Size
    stack_bytes: int


class Needs(NamedTuple):
    """`external` names the functions of libgcc or the system that are called, and not counted."""

    target: str
    code_bytes: int
    data_bytes: int
    context_bytes: int
    functions: dict[str, FunctionNeeds]
    external: tuple[str, ...]

    @property
    def flash_bytes(self) -> int:
        return self.code_bytes + self.data_bytes

    def __str__(self) -> str:
        parts = f"{self.code_bytes} of code, {self.data_bytes} of read-only data"
        rows = [("target", self.target), ("flash", f"{self.flash_bytes} bytes: {parts}")]
        if self.context_bytes:
            rows.append(("context", f"{self.context_bytes} bytes"))
        for name, (workspace, stack) in self.functions.items():
            whose = f" for {name}" * (len(self.functions) > 1)
            is_short = len(str(workspace)) <= _LONGEST_FORMULA
            amount = f"{workspace} bytes" if is_short else f"what {name}_workspace_bytes gives"
            rows += [("workspace", amount + whose * is_short), ("stack", f"{stack} bytes{whose}")]
        if self.external:
            rows.append(("calls", f"{', '.join(self.external)}, which are not counted"))
        return "\n".join(f"{label:10} {text}" for label, text in rows)


class Export(list[Path]):
    """The paths written, the library first, and what it `needs`."""

    def __init__(self, paths: Iterable[Path], needs: Needs) -> None:
        super().__init__(paths)
        self.needs = needs
