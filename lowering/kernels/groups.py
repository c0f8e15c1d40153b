"""A convolution with many small groups, whose channels would leave most lanes of a vector idle.

With the channels reordered so that the group changes fastest, a vector runs along the groups.
"""

from __future__ import annotations

from graphkiln.ir.core import Value
from graphkiln.ir.graph import views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.sizes import Size
from graphkiln.lowering.kernels.contractions import Contraction, axes, remap

# A tile is faster once a group's outputs fill more of a vector than one part in this many.
_EMPTIEST_VECTOR = 4


def has_small_groups(form: Contraction, lanes: int) -> bool:
    """`form` is that of a `convolve`. A plain depthwise one has its groups last already."""
    (groups, outputs), inputs = form.shape[-2:], form.summed[-1]
    if not isinstance(groups, int) or not isinstance(outputs, int) or inputs * outputs == 1:
        return False
    return 0 < outputs * _EMPTIEST_VECTOR <= lanes <= groups


def with_groups_last(b: GraphBuilder, x: Value, groups: Size) -> Value:
    *others, channels = x.shape
    split, rank = b.reshape(x, (*others, groups, channels // groups)), len(others)
    turned = b.emit(views.transpose, split, order=(*range(rank), rank + 1, rank))
    # Merging axes is what puts the elements in this order in memory.
    return b.reshape(turned, x.shape)


def along_groups(form: Contraction) -> Contraction:
    """`form` for operands `with_groups_last`. The result's last two axes change places too."""
    *places, groups, outputs = form.shape
    output, group, *_, term = axes(len(form.shape + form.summed))[len(places) :]
    return form._replace(
        shape=(*places, outputs, groups),
        left_index=(*form.left_index[:-1], term * groups + group),
        right_index=(*form.right_index[:-1], output * groups + group),
    )


def with_groups_first(b: GraphBuilder, sums: Value) -> Value:
    """Turns the result back, once it has been computed in its own order."""
    *places, outputs, groups = sums.shape
    *at, group, output = axes(sums.type.rank)
    merged = b.reshape(sums, (*places, outputs * groups))
    return b.emit(
        remap, merged, shape=(*places, groups, outputs), index=(*at, output * groups + group)
    )
