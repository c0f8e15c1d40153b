"""The text of one LLVM function as it is being written."""

from __future__ import annotations


class Writer:
    def __init__(self) -> None:
        self.label = "start"
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, stem: str = "%v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        """The name of the instruction's result."""
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def stack(self, type_: str, alignment: int = 8) -> str:
        """Stack memory, set aside once at the function's start."""
        name = self.fresh()
        self._stack.append(f"  {name} = alloca {type_}, align {alignment}")
        # LLVM 22's SROA merges vector stores that one load reads back, and puts the merged value
        # ahead of its operands if they come out of order. It leaves memory with a marker alone.
        self._stack.append(f"  call void @llvm.lifetime.start.p0(ptr {name})")
        return name

    def word(self, words: str, number: int) -> str:
        """The address of one word of an array."""
        return self.let(f"getelementptr inbounds i64, ptr {words}, i64 {number}")

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: str, then: str, otherwise: str, weights: str = "") -> None:
        hint = f", {weights}" if weights else ""
        self.do(f"br i1 {condition}, label %{then}, label %{otherwise}{hint}")

    def leave_gap(self) -> int:
        """A place for lines that can only be written later, such as a loop's phis."""
        self._lines.append("")
        return len(self._lines) - 1

    def fill_gap(self, gap: int, instructions: list[str]) -> None:
        self._lines[gap] = "\n".join([f"  {instruction}" for instruction in instructions])

    def definition(self, header: str) -> str:
        return "\n".join([f"define {header} {{", "start:", *self._stack, *self._lines, "}"])
