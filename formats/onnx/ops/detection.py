"""Non-maximum suppression."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.formats.onnx.ops.common import least, most, only, scalar, with_shape
from graphkiln.formats.onnx.ops.registry import Ints, Tensor, op
from graphkiln.frontend.control.loop import loop
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.values import as_array, as_size, from_size, truth
from graphkiln.ir.types import INT64


def _overlaps(low: Tensor, high: Tensor, chosen: Any) -> Tensor:
    """The intersection over the union of one box with each."""
    areas = (high - low).prod(1)
    sides = np.minimum(high, high[chosen]) - np.maximum(low, low[chosen])
    shared = np.maximum(sides, 0).prod(1)
    return np.where(shared > 0, shared / (areas + areas[chosen] - shared), 0)


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most_per_class: Ints | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    batch, classes, count = scores.shape
    first, second = np.split(with_shape(boxes, (batch, count, 4), "boxes"), 2, 2)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    limit = most(least(only(most_per_class or [0], "the most boxes"), count), 0)
    allowed = 0 if iou_threshold is None else scalar(iou_threshold)
    eligible = scores > (-np.inf if score_threshold is None else scalar(score_threshold))
    selected = xp.empty((batch * classes * limit, 3), INT64)

    def one_class(number: Any, used: Tensor) -> tuple[bool, Tensor]:
        image, label = divmod(from_size(number), most(classes, 1))

        def goes_on(total: Tensor, remaining: Tensor) -> Any:
            return truth((total < used + limit) & remaining.any())

        def one_box(_: None, carried: Any) -> tuple[Any, Any]:
            total, remaining = carried
            best = np.where(remaining, scores[image, label], -np.inf).argmax()
            selected[total] = [image, label, best]
            remaining = remaining & ~(_overlaps(low[image], high[image], best) > allowed)
            remaining[best] = False
            return goes_on(total + 1, remaining), (total + 1, remaining)

        start = used, eligible[image, label].copy()
        return True, loop(goes_on(*start), one_box, start, [selected])[0]

    if 0 in scores.dims:
        return selected
    none = as_array(INT64.type(0))
    return selected[: loop(True, one_class, none, [selected], count=as_size(batch * classes))]
