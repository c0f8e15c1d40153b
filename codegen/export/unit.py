"""All the functions of a library as one LLVM module."""

from __future__ import annotations

from graphkiln.codegen import llvm
from graphkiln.codegen.compiler import with_hints
from graphkiln.codegen.emit.entry import EntryWriter
from graphkiln.codegen.emit.function import FunctionWriter
from graphkiln.codegen.emit.unit import Unit
from graphkiln.codegen.emit.writer import Writer
from graphkiln.codegen.export.entry_points import context_functions, entry_points, entry_symbol
from graphkiln.codegen.export.interface import Interface, Library
from graphkiln.codegen.export.printing import define_print
from graphkiln.codegen.export.support import Support
from graphkiln.codegen.runtime import pool
from graphkiln.ir.core import Func, Op
from graphkiln.ir.loops import helpers, ops


def library_source(library: Library, support: Support) -> llvm.Source:
    known: dict[str, str] = {}
    units = [_Member(each, library, support, known) for each in library.functions]
    for unit in units:
        _Entry(unit).write(unit.module.entry)
        support.definitions.update(entry_points(unit.interface, library))
    if library.context:
        support.definitions.update(context_functions(library.context, support))
    support.definitions.update(support.weights.definitions)
    entries = {entry_symbol(each).removeprefix("@"): each.module for each in library.functions}
    return with_hints(units[0].text(), entries)._replace(imports=tuple(support.imports))


def _is_parallel(function: Func) -> bool:
    return any(op.kind is ops.parallel for op in function.body.walk())


class _Member(Unit):
    """One function of a library. `known` has the symbols of all their kernels, by their text."""

    def __init__(
        self, interface: Interface, library: Library, support: Support, known: dict[str, str]
    ) -> None:
        module = interface.module
        super().__init__(module, library.target, fastmath=bool(module.entry.attrs.get("fastmath")))
        self.interface, self.context, self.support = interface, library.context, support
        self.threads, self.definitions = library.target.threads, support.definitions
        self._known = known
        self._functions: dict[str, str] = {}
        self._data: dict[str, str] = {}

    def function_symbol(self, name: str) -> str:
        return f"@{self.interface.name}.{super().function_symbol(name).removeprefix('@')}"

    def data_address(self, writer: Writer, name: str) -> str:
        if name not in self._data:
            self._data[name] = self.support.weights.symbol(self.module.data[name])
        return self._data[name]

    def function(self, function: Func, attributes: str = "noinline") -> str:
        if function.name in self._functions:
            return self._functions[function.name]
        if _is_parallel(function):
            symbol = self.function_symbol(function.name)
            self.definitions[symbol] = _Kernel(self, symbol).function(
                function, "internal", attributes
            )
        else:
            own = super().function(function, attributes)
            symbol = self._known.setdefault(self.definitions[own].replace(own, "", 1), own)
            if symbol != own:
                del self.definitions[own]
        self._functions[function.name] = symbol
        return symbol


class _WithContext(FunctionWriter):
    """Writes a function that has the context, and so its pool of threads."""

    unit: _Member

    def call_function(self, callee: Func, op: Op) -> None:
        if _is_parallel(callee):
            self.do(
                f"call void {self.unit.function(callee)}(ptr %context, {self.typed(*op.operands)})"
            )
        else:
            super().call_function(callee, op)

    def run_tasks(
        self, task: str, closure: str, count: str, threads: str, *, strands: bool = False
    ) -> None:
        assert self.unit.context is not None
        place = self.let(f"getelementptr i8, ptr %context, i64 {self.unit.context.pool_offset}")
        addresses = (self.let(f"ptrtoint ptr {x} to i64") for x in (task, closure))
        state = self.let(f"load i64, ptr {place}")
        words = (state, *addresses, count, threads, int(strands))
        share_out = self.unit.support.define(pool.share_out)
        self.let(f"call i64 {share_out}({', '.join(f'i64 {word}' for word in words)})")


class _Kernel(_WithContext):
    leading_parameters = ("ptr %context",)

    def __init__(self, unit: _Member, symbol: str) -> None:
        super().__init__(unit, symbol, unit.fastmath)


class _Entry(_WithContext, EntryWriter):
    """It first takes the context, if any, and the memory of each output that is sized late."""

    def __init__(self, unit: _Member) -> None:
        super().__init__(unit)
        self._interface = interface = unit.interface
        self.symbol = entry_symbol(interface)
        late = (f"ptr noalias %{x.name}" for x in interface.arrays if x.capacity is not None)
        self.leading_parameters = (*["ptr %context"] * interface.takes_context, *late)
        # The entry numbers each check, and the header each kind of error.
        codes = {failure: error.number for error in interface.errors for failure in error.failures}
        self._codes = [0, *(codes[failure] for failure in interface.signature.failures)]

    def leave(self, status: str) -> None:
        super().leave(str(self._codes[int(status)]))

    def helper(self, name: str, op: Op) -> str | None:
        if name == helpers.OUTPUT.name:
            return f"%out{self.names[op.operands[0]]}"
        if not name.startswith(helpers.CALLBACK_PREFIX):
            return super().helper(name, op)
        number = int(name.removeprefix(helpers.CALLBACK_PREFIX))
        callback, symbol = (
            self._interface.signature.callbacks[number],
            f"{self.symbol}.print{number}",
        )
        define_print(self.unit.support, symbol, callback)
        sizes, arrays = op.operands[: len(callback.sizes)], op.operands[len(callback.sizes) :]
        narrow = self.unit.target.index_bits < 64
        words = [
            self.let(f"sext {self.typed(x)} to i64") if narrow else self.names[x] for x in sizes
        ]
        arguments = ["ptr %context", *(f"i64 {word}" for word in words), *map(self.typed, arrays)]
        self.let(f"call i64 {symbol}({', '.join(arguments)})")
        return None
