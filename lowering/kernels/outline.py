"""Makes nests into functions of their own, so that equal ones are compiled once."""

from __future__ import annotations

from graphkiln.ir import kernel
from graphkiln.ir.attributes import Reference
from graphkiln.ir.core import RETURN, Block, Func, Location, Op, Value, attrs_key, free_values
from graphkiln.ir.origins import fused
from graphkiln.ir.sizes import symbol
from graphkiln.ir.symbols import mentioned_symbols, replace_symbols
from graphkiln.ir.types import type_symbols


class Kernels:
    def __init__(self, entry_name: str, prefix: str) -> None:
        self._entry_name = entry_name
        self._prefix = prefix
        self.functions: dict[object, Func] = {}

    def launch(self, ops: list[Op], location: Location | None) -> Op:
        """The op that runs `ops`, which are taken over and changed."""
        body = Block()
        body.ops = [*ops, Op(RETURN)]
        captured = free_values(Op(kernel.for_, regions=[body]))
        sizes = _free_symbols(body, captured)
        own_sizes = tuple(f"{self._prefix}n{number}" for number in range(len(sizes)))
        renamed = {old: symbol(new) for old, new in zip(sizes, own_sizes, strict=True)}
        body.arguments = [Value(replace_symbols(x.type, renamed)) for x in captured]
        arguments = dict(zip(captured, body.arguments, strict=True))
        for op in body.walk():
            op.operands = tuple([arguments.get(operand, operand) for operand in op.operands])
            if renamed:
                op.attrs = {name: replace_symbols(x, renamed) for name, x in op.attrs.items()}
                for result in op.results:
                    result.type = replace_symbols(result.type, renamed)
        name = f"{self._entry_name}.{_family(body)}{len(self.functions)}"
        function = Func(name, body, (), {"sizes": own_sizes}, private=True)
        function = self.functions.setdefault(_structure(body, {}), function)
        attrs = {"callee": Reference(function.name), "sizes": tuple(map(symbol, sizes))}
        return Op(kernel.launch, captured, (), attrs, (), fused(location, body.walk()))


def _free_symbols(body: Block, captured: list[Value]) -> list[str]:
    found = [name for value in captured for name in sorted(type_symbols(value.type))]
    indices: set[str | None] = set()
    for op in body.walk():
        indices.update(op.attrs.get("indices") or [op.attrs.get("index")])
        found += sorted(mentioned_symbols(op))
    return [name for name in dict.fromkeys(found) if name not in indices]


def _family(body: Block) -> str:
    kinds = {op.kind for op in body.walk()}
    if body.ops[0].kind in (kernel.attend, kernel.recur):
        return body.ops[0].kind.name.removeprefix("kernel.")
    return "matmul" if kernel.contract in kinds else "reduce" if kernel.reduce in kinds else "map"


def _structure(block: Block, numbers: dict[Value, int]) -> object:
    """Equal for blocks that differ only in their locations."""
    parts: list[object] = [tuple([x.type for x in block.arguments])]
    for argument in block.arguments:
        numbers[argument] = len(numbers)
    for op in block.ops:
        regions = [_structure(region, numbers) for region in op.regions]
        operands = tuple([numbers[operand] for operand in op.operands])
        parts.append(
            (op.kind, operands, attrs_key(op.attrs), *regions, *(x.type for x in op.results))
        )
        for result in op.results:
            numbers[result] = len(numbers)
    return tuple(parts)
