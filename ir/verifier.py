"""Checks that a module is well formed, whatever its dialect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral

from graphkiln.ir import kernel, placement
from graphkiln.ir.core import RETURN, TERMINATORS, Block, Func, Module, Op, Value, require
from graphkiln.ir.dialects import DIALECTS
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import control
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.loops import ops
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import Size, Symbolic, substitute
from graphkiln.ir.symbols import bare_symbols, mentioned_symbols, replace_symbols
from graphkiln.ir.types import (
    BufferType,
    MemRefType,
    RegisterType,
    TensorType,
    Type,
    memory_type,
    type_symbols,
)

_LISTS_OF_SIZES = {"starts", "steps", "sizes"}


def verify(module: Module) -> None:
    """Raise an `IRError` that names the first fault."""
    for function in module.functions.values():
        with _blame(f"in @{function.name}"):
            _FunctionVerifier(module).function(function)
            placement.CHECKS[module.dialect](function)
    with _blame("in the entry function"):
        _verify_entry(module)


@contextmanager
def _blame(place: str) -> Iterator[None]:
    try:
        yield
    except IRError as error:
        raise IRError(f"{place}: {error}") from None
    except KeyError as error:
        raise IRError(f"{place}: {error} is missing or unknown") from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        # Each op's rule takes its operands and attributes apart without first testing their form.
        raise IRError(f"{place}: malformed operands or attributes ({error})") from None


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _verify_entry(module: Module) -> None:
    entry = module.entry
    arguments = entry.body.arguments
    require(entry.body.ops, "it has no body")
    if module.dialect == "graph":
        require(len(entry.attrs["inputs"]) == len(arguments), "`inputs` must name each argument")
        written = entry.attrs["written"]
        require(len(set(written)) == len(written) and min(written, default=0) >= 0, "bad `written`")
        final = entry.result_types[len(entry.result_types) - len(written) :]
        require(list(final) == [arguments[k].type for k in written], "`written` changes a type")
        return
    signature = Signature.of(entry)
    expected: list[Type]
    if module.dialect == "kernel":
        expected = [BufferType(x.type.size, x.type.dtype) for x in signature.inputs]
        expected += map(signature.output_buffer, signature.outputs)
    else:
        expected = signature.entry_types()
    require(_types(arguments) == expected and not entry.result_types, "it breaks its signature")


class _FunctionVerifier:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.defined: set[Value] = set()

    def function(self, function: Func) -> None:
        body = function.body
        if not body.ops:
            return
        self.block(body, set(), set(function.attrs.get("sizes", ())))
        require(body.ops[-1].kind is RETURN, "a function must end with func.return")
        require(_types(body.yielded) == list(function.result_types), "wrong values returned")

    def block(self, block: Block, visible: set[Value], symbols: set[str]) -> set[str]:
        """Gives the symbols that are in scope at its end."""
        symbols = symbols.union(bare_symbols(block.arguments))
        self.define(block.arguments, visible, symbols)
        require(block.ops and block.ops[-1].kind in TERMINATORS, "a block has no terminator")
        for op in block.ops:
            with _blame(op.kind.name + (f" from {op.location}" if op.location else "")):
                require(op.kind not in TERMINATORS or op is block.ops[-1], "it must come last")
                self.op(op, visible, symbols)
        visible.difference_update(block.arguments, *(op.results for op in block.ops))
        return symbols

    def define(self, values: Sequence[Value], visible: set[Value], symbols: set[str]) -> None:
        for value in values:
            require(value not in self.defined, "a value is defined twice")
            require(self.is_legal(value.type), f"{value.type} is not a type of this stage")
            unbound = type_symbols(value.type) - symbols
            require(not unbound, f"the size {', '.join(sorted(unbound))} is not in scope")
        self.defined.update(values)
        visible.update(values)

    def is_legal(self, type_: Type) -> bool:
        if self.module.dialect == "loops":
            return isinstance(type_, RegisterType | MemRefType)
        if isinstance(type_, TensorType):
            return self.module.dialect == "graph" or not type_.shape
        return isinstance(type_, BufferType) and self.module.dialect == "kernel"

    def op(self, op: Op, visible: set[Value], symbols: set[str]) -> None:
        require(op.kind.name in DIALECTS[self.module.dialect], "not an op of this stage")
        require(visible.issuperset(op.operands), "an operand is used before it is defined")
        require(len(op.regions) == op.kind.regions, "wrong number of regions")
        indices = placement.indices_of(op)
        require(symbols.isdisjoint(indices), "an index hides another symbol")
        scopes = [
            self.block(region, set() if op.kind is composite else visible, symbols | set(indices))
            for region in op.regions
        ]
        for name in _LISTS_OF_SIZES.intersection(op.attrs):
            sizes = op.attrs[name]
            require(all(isinstance(n, Integral | Symbolic) for n in sizes), f"`{name}` takes sizes")
        op.kind.verify(op)
        self.references(op)
        if op.kind is control.bind:
            require(op.attrs["symbol"] not in symbols, "the symbol is bound twice")
            symbols.add(op.attrs["symbol"])
        elif op.kind in (control.if_, control.while_):
            _verify_joined_sizes(op, symbols)
            symbols.update(bare_symbols(op.results))
        elif op.kind is composite:
            symbols.update(*scopes)
        unbound = mentioned_symbols(op) - symbols - set(indices)
        require(not unbound, f"the size {', '.join(sorted(unbound))} is not in scope")
        self.define(op.results, visible, symbols)

    def references(self, op: Op) -> None:
        if op.kind in (ops.call, kernel.launch):
            callee = self.module.functions[op.attrs["callee"].name]
            require(callee.private, "the entry function cannot be called")
            sizes = dict(zip(callee.attrs.get("sizes", ()), op.attrs.get("sizes", ()), strict=True))
            expected = [replace_symbols(x.type, sizes) for x in callee.body.arguments]
            require(_types(op.operands) == expected, "the operands are not the callee's")
            require(_types(op.results) == list(callee.result_types), "wrong results")
        elif op.kind is ops.get_global:
            data = self.module.data[op.attrs["name"].name]
            require(
                op.result.type == memory_type(data.dtype)._replace(size=data.size), "wrong type"
            )


def _verify_joined_sizes(op: Op, symbols: set[str]) -> None:
    """A size may differ between the paths into a value only if a new symbol takes it."""
    if op.kind is control.if_:
        paths = [(arm.yielded, op.results) for arm in op.regions]
    else:
        body = op.regions[0]
        sources = (op.operands[1:], body.yielded[1:])
        paths = [(x, y) for x in sources for y in (tuple(body.arguments), op.results)]
    for values, receivers in paths:
        pairs = [
            pair
            for value, receiver in zip(values, receivers, strict=True)
            for pair in zip(value.shape, receiver.shape, strict=True)
        ]
        new: dict[str, Size] = {
            taken.name: given
            for given, taken in pairs
            if isinstance(taken, Symbolic) and taken.name and taken.name not in symbols
        }
        for given, taken in pairs:
            require(given == substitute(taken, new), f"the size {given} is passed as {taken}")
