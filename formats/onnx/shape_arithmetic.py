"""Keeps what a model computes from shapes as symbolic sizes, so that none of it is left to run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphkiln.formats.onnx.graph import Node
from graphkiln.formats.onnx.values import Sizes, is_constant, of_sizes
from graphkiln.frontend.trace import active_trace
from graphkiln.ir.sizes import Size, product, terms_of
from graphkiln.ir.types import BOOL

_MOST_ELEMENTS = 64
# Within these limits a polynomial in the sizes of real arrays does not wrap around.
_LARGEST_COEFFICIENT, _HIGHEST_DEGREE = 2**31, 5

# The ops that only move elements, with the inputs that the elements come from.
_MOVED = {
    "Concat": slice(None),
    "Where": slice(1, None),
    **dict.fromkeys(("Gather", "Slice", "Split", "Expand", "Tile", "Transpose"), slice(1)),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), slice(1)),
}


def _at_most(low: Size, high: Size) -> bool | None:
    facts = active_trace().facts
    return True if facts.proves(high - low) else False if facts.proves(low - high - 1) else None


def _equal(x: Size, y: Size) -> bool | None:
    orders = _at_most(x, y), _at_most(y, x)
    return False if False in orders else None if None in orders else True


def _dividing(function: Callable[[Any, Any], Size]) -> Callable[[Size, Size], Size | None]:
    """ONNX rounds toward zero and sizes round down, which agree if nothing is negative."""
    return lambda x, y: function(x, y) if _at_most(0, x) and _at_most(1, y) else None


# Each gives None where the result is no size, or is not known.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _dividing(operator.floordiv),
    "Mod": _dividing(operator.mod),
    "Abs": lambda x: active_trace().facts.maximum(x, -x),
    "Max": lambda *sizes: reduce(active_trace().facts.maximum, sizes),
    "Min": lambda *sizes: reduce(active_trace().facts.minimum, sizes),
}
_COMPARISONS: dict[str, Callable[[Size, Size], bool | None]] = {
    "Equal": _equal,
    "Less": lambda x, y: _at_most(x + 1, y),
    "Greater": lambda x, y: _at_most(y + 1, x),
    "LessOrEqual": _at_most,
    "GreaterOrEqual": lambda x, y: _at_most(y, x),
}

Fold = Callable[[Sequence[Any]], "list[Any] | None"]


def on_sizes(node: Node, inputs: Sequence[Any], fold: Fold) -> list[Any] | None:
    """The results of `node` without any op, if they can be had. `fold` runs it on constants."""
    given = [x for x in inputs if x is not None]
    sizes = [x for x in given if type(x) is Sizes]
    if not sizes or not all(type(x) is Sizes or _is_small(x) for x in given):
        return None
    if node.op in _MOVED:
        return _moved(inputs, _MOVED[node.op], fold)
    if node.op == "ReduceProd" and len(sizes[0].shape) == len(given) == 1:
        shape = (1,) * node.attrs["keepdims"]
        is_idle = node.attrs.get("noop_with_empty_axes")
        return None if is_idle else _checked([product(sizes[0].items)], shape, sizes[0].dtype)
    function = _ARITHMETIC.get(node.op) or _COMPARISONS.get(node.op)
    if function is None:
        return None
    operands = np.broadcast(*map(_items, given))
    results = [function(*items) for items in operands]
    return _checked(results, operands.shape, BOOL if node.op in _COMPARISONS else sizes[0].dtype)


def _is_small(value: Any) -> bool:
    return is_constant(value) and value.size <= _MOST_ELEMENTS


def _items(value: Any) -> Any:
    return value.items if type(value) is Sizes else value.astype(object)


def _checked(results: list[Any], shape: tuple[int, ...], dtype: Any) -> list[Any] | None:
    if any(result is None for result in results):
        return None
    for monomial, count in (term for result in results for term in terms_of(result)):
        if abs(count) >= _LARGEST_COEFFICIENT or len(monomial) > _HIGHEST_DEGREE:
            return None
    return [of_sizes(results, shape, dtype)]


def _moved(inputs: Sequence[Any], data: slice, fold: Fold) -> list[Any] | None:
    """Run the op on the numbers of the elements, to see where each of them goes."""
    numbered = list(inputs)
    table: list[Size] = []
    for position in range(len(inputs))[data]:
        items = _items(inputs[position])
        numbered[position] = np.arange(len(table), len(table) + items.size).reshape(items.shape)
        table += items.flat
    results = None if Sizes in map(type, numbered) else fold(numbered)
    if results is None:
        return None
    dtype = inputs[data][0].dtype
    return [of_sizes((table[k] for k in result.flat), result.shape, dtype) for result in results]
