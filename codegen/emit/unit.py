"""The definitions that make up one LLVM module, each written when it is first needed."""

from __future__ import annotations

from functools import cache

from graphkiln.codegen import frame
from graphkiln.codegen.emit.function import FunctionWriter
from graphkiln.codegen.emit.syntax import constant_data, declaration, harmless, runtime_symbol
from graphkiln.codegen.emit.writer import Writer
from graphkiln.ir.core import Func, Module, Op, OpKind
from graphkiln.ir.target import Target
from graphkiln.ir.types import RegisterType


class Unit:
    """Code that stands alone: it has one thread and holds its own data."""

    def __init__(self, module: Module, target: Target, *, fastmath: bool = False) -> None:
        self.module = module
        self.target = target
        self.fastmath = fastmath
        self.threads = 1
        self.definitions: dict[str, str] = {}
        self._numbers = {name: number for number, name in enumerate(module.functions)}
        self._data_numbers = {name: number for number, name in enumerate(module.data)}

    def function_symbol(self, name: str) -> str:
        """The number keeps names apart, and the dot keeps them from all of C's and LLVM's."""
        return f"@f{self._numbers[name]}.{harmless(name)}"

    def data_symbol(self, name: str) -> str:
        return f"@d{self._data_numbers[name]}.{harmless(name)}"

    def function(self, function: Func, attributes: str = "noinline") -> str:
        symbol = self.function_symbol(function.name)
        if symbol not in self.definitions:
            self.definitions[symbol] = ""
            attributes += " cold" if function.attrs.get("cold") else ""
            writer = FunctionWriter(self, symbol)
            self.definitions[symbol] = writer.private_function(function, attributes)
        return symbol

    def data_address(self, writer: Writer, name: str) -> str:
        symbol = self.data_symbol(name)
        if symbol not in self.definitions:
            self.definitions[symbol] = constant_data(symbol, self.module.data[name])
        return symbol

    def expansion(self, op: Op) -> str | None:
        """The function that stands in for `op`, if the target has no instruction for it."""
        types = tuple([operand.type for operand in op.operands])
        symbol, definitions = _expand(op.kind, types, op.result.type, self.target)
        self.definitions.update(definitions)
        return symbol

    def runtime(self, name: str, result: str, parameters: str) -> str:
        """Declare a function of the runtime, and give what follows `call`."""
        symbol = runtime_symbol(name)
        self.definitions[symbol] = declaration(symbol, result, parameters)
        return f"{result} ({parameters}) {symbol}"

    def text(self) -> str:
        bits = 8 * self.target.vector_bytes
        # Without these LLVM turns loops into `memset`, and splits 512-bit vectors on some CPUs.
        attributes = f'"no-builtins" "prefer-vector-width"="{bits}"'
        parts = [
            f'target triple = "{self.target.triple}"',
            *self.definitions.values(),
            f"attributes #0 = {{ nounwind {attributes} }}\n",
        ]
        return "\n\n".join(parts)


class JitUnit(Unit):
    """Code for this process: it uses the thread pool, and reads data where it already lies."""

    def __init__(self, module: Module, target: Target, *, fastmath: bool) -> None:
        super().__init__(module, target, fastmath=fastmath)
        self.threads = target.threads
        if module.data:
            table = f"@{frame.DATA_TABLE}"
            self.definitions[table] = (
                f"{table} = dso_local global [{len(module.data)} x ptr] zeroinitializer"
            )

    def data_address(self, writer: Writer, name: str) -> str:
        entry = writer.word(f"@{frame.DATA_TABLE}", self._data_numbers[name])
        return writer.let(f"load ptr, ptr {entry}, !invariant.load !{{}}")


class _ExpansionUnit(Unit):
    """Expansions name things by what they are, so those that share a part share its symbol."""

    def function_symbol(self, name: str) -> str:
        return f"@math.{harmless(name)}"

    def data_symbol(self, name: str) -> str:
        return f"@table.{harmless(name)}"


@cache
def _expand(
    kind: OpKind, operands: tuple[RegisterType, ...], result: RegisterType, target: Target
) -> tuple[str | None, dict[str, str]]:
    from graphkiln.codegen.elementary import expansion  # Slow to import, and often not needed.

    scratch = Module("loops")
    function = expansion(kind, operands, result, target, scratch)
    if function is None:
        return None, {}
    unit = _ExpansionUnit(scratch, target)
    # Scalar code calls its elementary functions, as C does, which compiles each only once.
    inline = result.lanes > 1 or not kind.name.startswith("math.")
    return unit.function(function, "alwaysinline" if inline else "noinline"), unit.definitions
