"""Whether two functions are the same program."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from graphkiln.ir.core import Block, Func, Value, attrs_key


def same_program(first: Func, second: Func) -> bool:
    """Op for op and line for line. The names of the inputs do not count."""
    one, other = (attrs_key({**function.attrs, "inputs": ()}) for function in (first, second))
    pairs = zip_longest(_outline(first.body, {}), _outline(second.body, {}))
    return one == other and all(mine == theirs for mine, theirs in pairs)


def _outline(block: Block, numbers: dict[Value, int]) -> Iterator[object]:
    def define(value: Value) -> object:
        numbers[value] = len(numbers)
        return value.type

    yield len(block.ops), *map(define, block.arguments)
    for op in block.ops:
        yield op.kind, attrs_key(op.attrs), op.location, *(numbers[x] for x in op.operands)
        for region in op.regions:
            yield from _outline(region, numbers)
        yield tuple(map(define, op.results))
