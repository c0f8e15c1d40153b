"""The definitions that make up one LLVM module, each written when it is first needed."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from graphkiln.codegen import frame
from graphkiln.codegen.emit.function import FunctionWriter, return_type
from graphkiln.codegen.emit.integer_dots import native_definition
from graphkiln.codegen.emit.syntax import (
    constant_data,
    declaration,
    harmless,
    llvm_type,
    runtime_symbol,
)
from graphkiln.codegen.emit.writer import Writer
from graphkiln.codegen.platforms import function_attributes
from graphkiln.ir.core import Func, Module, Op, OpKind
from graphkiln.ir.loops import ops
from graphkiln.ir.target import Target
from graphkiln.ir.types import RegisterType


class Unit:
    """Code that stands alone: it has one thread and holds its own data.

    With `sharing`, functions that hold nothing of the user's are only declared, as runtime symbols.
    `shared` then has, by that name, the text of a module that defines each as the shared function.
    """

    breaks_long_blocks = False

    def __init__(
        self, module: Module, target: Target, *, fastmath: bool = False, sharing: bool = False
    ) -> None:
        self.module = module
        self.target = target
        self.fastmath = fastmath
        self.sharing = sharing
        self.threads = 1
        self.definitions: dict[str, str] = {}
        self.shared: dict[str, str] = {}
        # The functions that have loops, and the tasks of parallel loops.
        self.repeating: set[str] = set()
        self._numbers = {name: number for number, name in enumerate(module.functions)}
        self._data_numbers = {name: number for number, name in enumerate(module.data)}

    def function_symbol(self, name: str) -> str:
        """The number keeps names apart, and the dot keeps them from all of C's and LLVM's."""
        return f"@f{self._numbers[name]}.{harmless(name)}"

    def data_symbol(self, name: str) -> str:
        return f"@d{self._data_numbers[name]}.{harmless(name)}"

    def is_shared(self, function: Func) -> bool:
        return bool(function.attrs.get("shared"))

    def function(self, function: Func, attributes: str = "noinline") -> str:
        symbol = self.function_symbol(function.name)
        attributes += " cold" if function.attrs.get("cold") else ""
        if self.sharing and self.is_shared(function):
            return self._share(function, symbol.removeprefix("@"), attributes)
        if symbol not in self.definitions and "instruction" in function.attrs:
            attributes = "alwaysinline"
            if (native := native_definition(function, symbol, self.target)) is not None:
                self.definitions[symbol] = native
        if symbol not in self.definitions:
            self.definitions[symbol] = ""
            writer = FunctionWriter(self, symbol, self.fastmath and not self.is_shared(function))
            self.definitions[symbol] = writer.function(function, "internal", attributes)
        return symbol

    def _share(self, function: Func, name: str, attributes: str) -> str:
        symbol = runtime_symbol(name)
        if name not in self.shared:
            unit = _LibraryUnit(self.module, self.target)
            writer = FunctionWriter(unit, f"@{frame.SHARED_FUNCTION}", fastmath=False)
            unit.definitions[writer.symbol] = writer.function(function, "dso_local", attributes)
            self.shared[name] = unit.text()
            parameters = ", ".join(llvm_type(value.type) for value in function.body.arguments)
            declared = declaration(symbol, return_type(function.body.yielded), parameters)
            self.definitions[symbol] = f"{declared} {attributes} #0"
        return symbol

    def data_address(self, writer: Writer, name: str) -> str:
        symbol = self.data_symbol(name)
        if symbol not in self.definitions:
            alignment = 8 if self.target.bare_metal else 64
            self.definitions[symbol] = constant_data(symbol, self.module.data[name], alignment)
        return symbol

    def expansion(self, op: Op) -> str | None:
        """The function that stands in for `op`, if the target has no instruction for it."""
        if op.kind is ops.sqrt and op.result.type.bits <= self.target.float_bits:
            return None
        types = tuple([operand.type for operand in op.operands])
        expanded = _expand(op.kind, types, op.result.type, self.target, self.sharing)
        if expanded is None:
            return None
        symbol, unit = expanded
        self.definitions.update(unit.definitions)
        self.shared.update(unit.shared)
        return symbol

    def runtime(self, name: str, result: str, parameters: str) -> str:
        """Declare a function of the runtime, and give what follows `call`."""
        symbol = runtime_symbol(name)
        self.definitions[symbol] = declaration(symbol, result, parameters)
        return f"{result} ({parameters}) {symbol}"

    def text(self, definitions: Iterable[str] | None = None) -> str:
        """A module of some of the definitions, or of all."""
        parts = [
            f'target triple = "{self.target.triple}"',
            f"%index = type i{self.target.index_bits}",
            *(self.definitions.values() if definitions is None else definitions),
            f"attributes #0 = {{ {function_attributes(self.target)} }}\n",
        ]
        return "\n\n".join(parts)


class JitUnit(Unit):
    """Code for this process: it uses the thread pool, and reads data where it already lies."""

    breaks_long_blocks = True

    def __init__(self, module: Module, target: Target, *, fastmath: bool, sharing: bool) -> None:
        super().__init__(module, target, fastmath=fastmath, sharing=sharing)
        self.threads = target.threads
        if module.data:
            table = f"@{frame.DATA_TABLE}"
            self.definitions[table] = (
                f"{table} = dso_local global [{len(module.data)} x ptr] zeroinitializer"
            )

    def data_address(self, writer: Writer, name: str) -> str:
        entry = writer.word(f"@{frame.DATA_TABLE}", self._data_numbers[name])
        return writer.let(f"load ptr, ptr {entry}, !invariant.load !{{}}")


class _LibraryUnit(Unit):
    """Our own code, whose names say what things are, so equal names can share one definition."""

    def function_symbol(self, name: str) -> str:
        return f"@math.{harmless(name)}"

    def data_symbol(self, name: str) -> str:
        return f"@table.{harmless(name)}"

    def is_shared(self, function: Func) -> bool:
        return bool(function.attrs.get("cold") or function.attrs.get("shared"))


@cache
def _expand(
    kind: OpKind,
    operands: tuple[RegisterType, ...],
    result: RegisterType,
    target: Target,
    sharing: bool,
) -> tuple[str, Unit] | None:
    from graphkiln.codegen.elementary import expansion  # Slow to import, and often not needed.

    scratch = Module("loops")
    function = expansion(kind, operands, result, target, scratch)
    if function is None:
        return None
    unit = _LibraryUnit(scratch, target, sharing=sharing)
    if target.bare_metal or (result.lanes == 1 and kind in ops.ELEMENTARY.values()):
        # Scalar code calls its elementary functions, as C does, so each is compiled only once.
        function.attrs["shared"] = True
        return unit.function(function), unit
    return unit.function(function, "alwaysinline"), unit
