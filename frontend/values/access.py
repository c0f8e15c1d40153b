"""Reading and writing through a view, as ops on the value of its storage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values.terms import Term, inverse, positions, reshaped, spread, transposed
from graphkiln.frontend.values.view import Axis, Link, View
from graphkiln.ir.core import Value
from graphkiln.ir.graph import indexing, views
from graphkiln.ir.sizes import Shape, Size, contiguous_strides

Coordinate: TypeAlias = Term | Size


class _Window(NamedTuple):
    """A link as a `slice` of its source, whose axes become the link's axes `targets`."""

    attrs: dict[str, Any]
    targets: list[int]
    is_whole: bool


def _window(link: Link) -> _Window | None:
    """None for a link that pairs its axes with those of the source other than one to one."""
    steps: list[Size] = [1] * len(link.source)
    sizes = steps.copy()
    targets: dict[int, int] = {}
    for position, axis in enumerate(link.axes):
        for moved, step in axis.moves:
            if len(axis.moves) > 1 or moved in targets:
                return None
            steps[moved], sizes[moved], targets[moved] = step, axis.size, position
    attrs = {
        "starts": link.starts,
        "steps": tuple(steps),
        "sizes": tuple(sizes),
        "dropped": tuple([k for k in range(len(sizes)) if k not in targets]),
    }
    plain = link.starts.count(0) == steps.count(1) == len(targets) == len(sizes)
    return _Window(
        attrs, [targets[k] for k in sorted(targets)], plain and attrs["sizes"] == link.source
    )


def _advanced(origin: Coordinate, index: Coordinate, step: Size) -> Coordinate:
    """`origin + index * step`, with no op that would change nothing."""
    offset = index if step == 1 else index * step
    if isinstance(offset, Term):
        return offset if origin == 0 else offset + origin
    return origin if offset == 0 else origin + offset


def _in_source(link: Link, index: Sequence[Coordinate]) -> list[Coordinate]:
    found: list[Coordinate] = list(link.starts)
    for axis, along in zip(link.axes, index, strict=True):
        for moved, step in axis.moves:
            found[moved] = _advanced(found[moved], along, step)
    return found


def _before_reshape(index: Sequence[Coordinate], shape: Shape, original: Shape) -> list[Coordinate]:
    if shape == original:
        return list(index)
    flat: Coordinate = 0
    for along, stride in zip(index, contiguous_strides(shape), strict=True):
        flat = _advanced(flat, along, stride)
    found: list[Coordinate] = []
    for size in reversed(original[1:]):
        found.append(flat % size)
        flat = flat // size
    return [flat, *reversed(found)] if original else []


def _locate(view: View, index: Sequence[Coordinate]) -> list[Coordinate]:
    """Where the element `index` of the view is in the source of its first link."""
    found = _in_source(view.links[-1], index)
    for later, link in zip(view.links[:0:-1], view.links[-2::-1], strict=True):
        found = _in_source(link, _before_reshape(found, later.source, link.shape))
    return found


def _index_arrays(coordinates: Sequence[Coordinate], shape: Shape) -> list[Value]:
    terms = [x if isinstance(x, Term) else Term.of_size(x) for x in coordinates]
    return [spread(term.value, shape) for term in terms]


def _all_positions(shape: Shape) -> list[Coordinate]:
    return [0 if size == 1 else positions(shape, axis) for axis, size in enumerate(shape)]


def _shortened(view: View) -> View:
    """A view of one element needs only one link."""
    if len(view.links) == 1 or any(size != 1 for size in view.shape):
        return view
    starts: Any = tuple(_locate(view, [0] * len(view.axes)))
    return View(view.base, (Link(view.links[0].source, starts, (Axis(1),) * len(view.axes)),))


def first_offset(view: View) -> Size:
    """Where the first element of the view is in its storage, counted in C order."""
    index: Any = _locate(view, [0] * len(view.axes))
    return views.flat_offset(tuple(index), view.links[0].source)


def read(value: Value, view: View) -> Value:
    trace = active_trace()
    if view.part:
        value = getattr(Term(value), view.part).value
    for link in _shortened(view).links:
        value, shape = reshaped(value, link.source), link.shape
        window = _window(link)
        if window is None:
            indices = _index_arrays(_in_source(link, _all_positions(shape)), shape)
            value = trace.emit(indexing.gather, value, *indices)
            continue
        if not window.is_whole:
            value = trace.emit(views.slice_, value, **window.attrs)
        value = spread(transposed(value, inverse(window.targets)), shape, sorted(window.targets))
    return value


def _changing_part(target: Value, view: View, change: Callable[[Value, View], Value]) -> Value:
    parts = {"real": Term(target).real, "imag": Term(target).imag}
    assert view.part
    parts[view.part] = Term(change(parts[view.part].value, view._replace(part=None)))
    return Term.from_parts(**parts).value


def write(target: Value, view: View, value: Value, *, in_place: bool) -> Value:
    """`target` with the elements of `view` replaced by `value`, which may be a scalar.

    With `in_place` the result is an update of `target` even if nothing of it is left, which tells
    lowering when the caller's memory changes.
    """
    if view.part:
        changed = _changing_part(target, view, partial(write, value=value, in_place=False))
        return _as_update(target, changed) if in_place else changed
    view = _shortened(view)
    link = view.links[-1]
    window = _window(link)
    # A new axis is no part of a window, but may have been cut to nothing.
    may_be_empty = any(axis.size != 1 and not axis.moves for axis in link.axes)
    if window is None or may_be_empty or (len(view.links) > 1 and not window.is_whole):
        return scatter(target, view, _all_positions(link.shape), link.shape, value, "assign")
    if value.shape:
        in_order = sorted(window.targets)
        value = reshaped(value, tuple([value.shape[k] for k in in_order]))
        value = transposed(value, [in_order.index(k) for k in window.targets])
    if not window.is_whole or (in_place and len(view.links) == 1):
        source = reshaped(target, link.source)
        return reshaped(
            active_trace().emit(indexing.update, source, value, **window.attrs), view.base
        )
    if len(view.links) == 1:
        return reshaped(value, view.base) if value.shape else spread(value, view.base)
    outer = View(view.base, view.links[:-1])
    value = reshaped(value, outer.shape) if value.shape else value
    return write(target, outer, value, in_place=in_place)


def scatter(
    target: Value, view: View, index: Sequence[Coordinate], shape: Shape, value: Value, combine: str
) -> Value:
    """`target` with `value` combined into the elements of `view` at `index`.

    The coordinates have the shape `shape`, and are for the view's leading axes.
    """
    if view.part:
        change = partial(scatter, index=index, shape=shape, value=value, combine=combine)
        return _as_update(target, _changing_part(target, view, change))
    if not view.is_whole:
        trailing = view.shape[len(index) :]
        leading, shape = range(len(shape)), shape + trailing
        index = [Term(spread(x.value, shape, leading)) if isinstance(x, Term) else x for x in index]
        index = _locate(
            view, [*index, *(positions(shape, k) for k in range(len(leading), len(shape)))]
        )
        target = reshaped(target, view.links[0].source)
    if not index:
        # A scalar storage has no axis to index.
        target, index = reshaped(target, (1,)), [0]
    indices = _index_arrays(index, shape)
    if combine == "assign":
        result = active_trace().emit(indexing.scatter, target, value, *indices, combine=combine)
    else:
        result = Term(target).apply(indexing.scatter, value, *indices, combine=combine).value
        result = _as_update(target, result)
    return reshaped(result, view.base)


def _as_update(target: Value, changed: Value) -> Value:
    """Complex values that were changed part by part, as a write that can be made in place."""
    if target.dtype.kind != "c":
        return changed
    return write(target, View.whole(target.shape), changed, in_place=True)
