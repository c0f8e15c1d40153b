"""Chooses the instruction and the register tile of a product, and lays the weights out for them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphkiln.ir.core import Array, Attrs, Value
from graphkiln.ir.graph import indexing, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.loops.integer_dots import DEPTHS, widest
from graphkiln.ir.recipes import repeatable
from graphkiln.ir.sizes import Size, product
from graphkiln.ir.target import Target

# The values of a contraction's `dot` that ask for ordinary instructions.
PLAIN, DEPTHWISE = "plain", "depthwise"

# Telling twins apart costs as much as they save on shorter sums.
_SHORTEST_SUM_OF_TWINS = 16


class Tile(NamedTuple):
    """Each of up to `rows` rows has `vectors` registers of sums, with `lanes` columns in each.

    With `twins`, two columns share int16 weights `first + 256 * second`. Only the first's have to
    be widened, and the second's sum is what the shared weights give beyond the first's sum.
    """

    dot: str
    lanes: int
    rows: int
    vectors: int
    twins: bool = False

    @staticmethod
    def of(attrs: Attrs) -> Tile:
        return Tile(attrs["dot"], *attrs["tile"])

    def to_attrs(self) -> Attrs:
        return {"dot": self.dot, "tile": self[1:]}

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors

    @property
    def in_words(self) -> bool:
        """Whether pairs of int16 are multiplied in ordinary registers, as Arm's SMLAD does."""
        return self.dot == "pairs" and self.lanes == 1

    @property
    def depth(self) -> int:
        """How many terms of each sum one step takes."""
        return 4 if self.in_words else DEPTHS.get(self.dot, 1)

    @property
    def widens(self) -> bool:
        """Whether rows are copied as int16. One row in words is widened as it is read."""
        return self.dot == "pairs" and not (self.in_words and self.rows == 1)

    @property
    def is_unsigned(self) -> bool:
        return self.dot == "mixed_quads"


def is_baseline_arm(target: Target) -> bool:
    """Such a core computes in only eight registers, and cannot move a word that is not aligned."""
    return target.triple.startswith(("thumbv6m", "thumbv8m.base"))


def choose_tile(rows: Size, columns: int, weights: Array | None, target: Target) -> Tile:
    """`rows` is how many rows there are side by side. `weights` are None unless constant."""
    found = (x for x in ("mixed_quads", "quads", "sixteen", "pairs") if widest(x, target))
    dot = next(found, PLAIN)
    lanes = widest(dot, target) or target.lanes(4)
    if lanes > 1:
        most_rows, most_vectors = (1, 4) if rows == 1 else (4, 2)
    elif target.architecture != "arm":
        most_rows, most_vectors = (1, 4) if rows == 1 else (4, 4)
    elif is_baseline_arm(target):
        most_rows, most_vectors = (1, 3) if rows == 1 else (2, 2)
    elif rows == 1:
        most_rows, most_vectors = 1, 4
    else:
        most_rows, most_vectors = (2, 2) if dot == "pairs" else (2, 3)
    twins = dot == "pairs" and lanes == 1 and weights is not None and _can_be_twins(weights)
    needed = -(-columns // lanes)
    panels = -(-needed // most_vectors)
    most_rows = min(most_rows, rows) if isinstance(rows, int) else most_rows
    return Tile(dot, lanes, most_rows, padded_to(-(-needed // panels), 1 + twins), twins)


def _can_be_twins(weights: Array) -> bool:
    """The shared weights must fit an int16, and 256 times any sum an int32."""
    matrix = weights.reshape(-1, weights.shape[-1]).astype(np.int64)
    is_safe = matrix.min() > -128 and abs(matrix).sum(0).max() * 128 < 2**23
    return bool(is_safe and len(matrix) >= _SHORTEST_SUM_OF_TWINS)


@repeatable
def as_twins(panels: Array) -> Array:
    """From `packed` weights. Of each four terms, the even ones fill the first word."""
    first, second = np.moveaxis(panels.reshape(-1, 2, 4).astype(np.int16), 1, 0)
    shared: Array = (first + 256 * second)[:, [0, 2, 1, 3]].astype("<i2", order="C")
    return shared.view(np.int8).reshape(panels.shape)


def padded_to(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def packed(b: GraphBuilder, weights: Value, batch_axes: int, groups: int, tile: Tile) -> Value:
    """For each group, panels of `tile.columns` columns. A panel has their terms step by step."""
    batch, (*summed, columns) = weights.shape[:batch_axes], weights.shape[batch_axes:]
    x = b.emit(views.reshape, weights, shape=(*batch, product(summed), groups, columns // groups))
    for axis, multiple in (batch_axes, tile.depth), (batch_axes + 2, tile.columns):
        if missing := -x.shape[axis] % multiple:
            shape = (*x.shape[:axis], missing, *x.shape[axis + 1 :])
            zeros = b.emit(views.broadcast, b.constant(0, x.dtype), shape=shape, axes=())
            x = b.emit(indexing.concatenate, x, zeros, axis=axis)
    steps, panels = x.shape[-3] // tile.depth, groups * x.shape[-1] // tile.columns
    x = b.emit(views.reshape, x, shape=(*batch, steps, tile.depth, panels, tile.columns))
    order = (*range(batch_axes), *(batch_axes + axis for axis in (2, 0, 3, 1)))
    x = b.emit(views.transpose, x, order=order)
    return b.emit(views.reshape, x, shape=(*batch, product(x.shape[batch_axes:])))
