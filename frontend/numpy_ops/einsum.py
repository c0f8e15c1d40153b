"""`np.einsum`, as a sequence of products of two operands."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import check_cast, delivered
from graphkiln.frontend.numpy_ops.broadcasting import broadcast_shapes, replaced, resized, stretched
from graphkiln.frontend.numpy_ops.products import Labelled, contract
from graphkiln.frontend.numpy_ops.reductions import reduce
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.values import TracedArray, TracedScalar, cast
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_dtype, as_ndarray, static_int
from graphkiln.ir.floats import is_bfloat16
from graphkiln.ir.sizes import Size
from graphkiln.ir.types import DType

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# What an unknown size counts as, when the order of the products is chosen.
_TYPICAL_SIZE = 256


def _as_subscripts(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands, also from a call that follows each with a list of axes."""
    if isinstance(args[0], str):
        return args[0].replace(" ", ""), args[1:]

    def text(axes: Any) -> str:
        return "".join("..." if k is ... else _LETTERS[static_int(k, "as a label")] for k in axes)

    output = f"->{text(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(text, args[1::2])) + output, args[:-1:2]


def _labels(term: str, rank: int | None, broadcast: int) -> list[Hashable]:
    """An ellipsis stands for negative numbers: as many as `rank` leaves, or else `broadcast`."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise mirrored(ValueError, f"invalid subscripts {term!r} in einstein sum")
    head, ellipsis, tail = match.groups()
    rest = broadcast if rank is None else rank - len(head) - len(tail)
    if rest < 0 or (rest and not ellipsis):
        raise mirrored(ValueError, f"the subscripts {term!r} do not match the number of dimensions")
    return [*head, *range(-rest, 0), *tail]


def _output_labels(term: str | None, inputs: list[list[Hashable]]) -> list[Hashable]:
    used = [label for labels in inputs for label in labels]
    if term is None:
        term = "..." + "".join(letter for letter in _LETTERS if used.count(letter) == 1)
    output = _labels(term, None, len({label for label in used if isinstance(label, int)}))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise mirrored(ValueError, f"the output subscripts {term!r} repeat, or are in no input")
    return output


def _without_repeats(x: TracedArray, labels: list[Hashable]) -> Labelled:
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            problem = (
                f"dimensions of {shape_text(x.dims)} for collapsing index {label!r} don't match"
            )
            x = resized(x, replaced(x.dims, second, x.dims[first]), problem)
            others = [other for k, other in enumerate(labels) if k not in (first, second)]
            return _without_repeats(x.viewed(x.index_map.diagonal(first, second)), [*others, label])
    return Labelled(x, labels)


def _summed_except(x: Labelled, kept: set[Hashable], dtype: DType) -> Labelled:
    axes = tuple(k for k, label in enumerate(x.labels) if label not in kept)
    if not axes:
        return x
    return Labelled(
        as_ndarray(reduce(np.add, x.array, axes, dtype)), [k for k in x.labels if k in kept]
    )


def _contract_all(
    operands: list[Labelled], output: list[Hashable], sizes: dict[Hashable, Size], dtype: DType
) -> Labelled:
    def needed_beside(*taken: int) -> set[Hashable]:
        others = (x.labels for k, x in enumerate(operands) if k not in taken)
        return set(output).union(*others)

    def work(pair: tuple[int, int]) -> tuple[bool, int]:
        left, right = (set(operands[k].labels) for k in pair)
        lengths = (sizes[label] for label in left | right)
        return not left & right, math.prod(
            n if isinstance(n, int) else _TYPICAL_SIZE for n in lengths
        )

    operands = [_summed_except(x, needed_beside(k), dtype) for k, x in enumerate(operands)]
    while len(operands) > 1:
        pair = min(combinations(range(len(operands)), 2), key=work)
        x, y, needed = operands[pair[0]], operands[pair[1]], needed_beside(*pair)
        if output and output[-1] in x.labels and output[-1] not in y.labels:
            # The columns of the product are its fastest axis.
            x, y = y, x
        result = contract(x, y, [k for k in x.labels if k not in needed], dtype)
        operands = [*(z for k, z in enumerate(operands) if k not in pair), result]
    return operands[0]


@implements(np.einsum)
def einsum(
    *args: Any, out: Any = None, dtype: Any = None, casting: Any = "safe", optimize: Any = False
) -> Any:
    """The order of the products is always chosen here, whatever `optimize` says."""
    subscripts, given = _as_subscripts(args)
    arrays = [as_ndarray(x) for x in given]
    left, arrow, right = subscripts.partition("->")
    if len(terms := left.split(",")) != len(arrays):
        raise mirrored(
            ValueError, f"{subscripts!r} is for {len(terms)} operands, not {len(arrays)}"
        )
    inputs = [_labels(term, x.ndim, 0) for term, x in zip(terms, arrays, strict=True)]
    output = _output_labels(right if arrow else None, inputs)
    operands = list(map(_without_repeats, arrays, inputs))
    if len(operands) == 1 and len(output) == len(operands[0].labels) and out is None:
        # NumPy gives a view here, and so ignores the dtype.
        view = operands[0].ordered(output)
        return view.viewed(view.index_map) if output else TracedScalar(view.read())

    participants = [*arrays, *([] if out is None else [as_ndarray(out)])]
    common = np.result_type(*(x.dtype for x in participants)) if dtype is None else as_dtype(dtype)
    if is_bfloat16(common):
        way_out = "Convert the operands to float32, which copies nothing, or use np.tensordot."
        if optimize:
            raise unsupported("np.einsum of bfloat16", way_out)
        raise mirrored(TypeError, "invalid data type for einsum", way_out)
    labels = list(dict.fromkeys(label for labels in inputs for label in labels))
    aligned = [tuple(x.sizes.get(k, 1) for k in labels) for x in operands]
    shape = broadcast_shapes(aligned, shown=[x.dims for x in arrays])
    sizes = dict(zip(labels, shape, strict=True))
    for k, x in enumerate(operands):
        check_cast(x.array.dtype, common, casting)
        operands[k] = x._replace(
            array=stretched(x.array, tuple(sizes[label] for label in x.labels))
        )
    value = cast(_contract_all(operands, output, sizes, common).ordered(output).read(), common)
    return delivered(layout.c_ordered_if(value, certain=False), out, casting)
