"""Making shapes agree, with run-time checks where sizes are unknown."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import NumPyValue, TracedArray
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.view import Axis
from graphkiln.ir.core import Value
from graphkiln.ir.graph import elementwise
from graphkiln.ir.sizes import Call, Shape, Size, minimum, terms_of

_HINT = "Counting from the last axis, sizes must be equal or 1."


def _common_size(sizes: list[Size]) -> Size:
    """What sizes other than 1 broadcast to, provided that they do."""
    trace = active_trace()
    facts = trace.facts
    for size in sorted(sizes, key=lambda size: not isinstance(size, int)):
        if isinstance(size, int) or facts.proves(size - 2):
            return size
    if all(facts.proves_equal(sizes[0], size) for size in sizes):
        return sizes[0]
    # Working from the sizes that earlier results came from keeps the expression from growing.
    origins = {origin for size in sizes for origin in trace.recall(("origins", size)) or (size,)}
    ordered = sorted(origins, key=str)
    common: Size = reduce(facts.maximum, ordered) * reduce(facts.minimum, [1, *ordered])
    trace.remember(("origins", common), origins)
    return common


def _uncapped(sizes: list[Size]) -> Size | None:
    """The `n` of sizes that are `n` and `min(n, limit)`, as in `x + table[: len(x)]`.

    One is 1 only if the other is, so neither can be stretched.
    """
    for size, capped in (sizes, sizes[::-1]) if len(sizes) == 2 else ():
        for call in (factor for term, _ in terms_of(capped) for factor in term):
            for limit in call.arguments if isinstance(call, Call) else ():
                if isinstance(limit, int) and limit > 1 and capped == minimum(size, limit):
                    return size
    return None


def broadcast_shapes(
    shapes: Sequence[Shape], error: type[Exception] = ValueError, shown: Sequence[Shape] = ()
) -> Shape:
    """`shown` are the shapes for the error to name, if the user knows others than `shapes`."""
    distinct = list(dict.fromkeys(filter(None, shapes)))
    if len(distinct) < 2:
        return distinct[0] if distinct else ()
    result: list[Size] = []
    for axis in range(-max(map(len, distinct)), 0):
        along = (shape[axis] for shape in distinct if len(shape) >= -axis)
        sizes = [size for size in dict.fromkeys(along) if size != 1]
        if len(sizes) < 2:
            result.append(sizes[0] if sizes else 1)
            continue
        texts = " ".join(map(shape_text, shown or shapes))
        problem = f"operands could not be broadcast together with shapes {texts}"
        if (uncapped := _uncapped(sizes)) is not None:
            for size in sizes:
                check_equal(size, uncapped, problem, error)
        result.append(_common_size(sizes) if uncapped is None else uncapped)
        for size in sizes:
            _check_stretches(size, result[-1], problem, error)
    return tuple(result)


def _check_stretches(
    size: Size, target: Size, problem: str, error: type[Exception] = ValueError
) -> None:
    trace, key = active_trace(), ("stretches", size, target)
    if size == target or trace.recall(key):
        return
    chances = [trace.equal(size, target), trace.equal(size, 1)]
    if True not in chances:
        tests = [chance for chance in chances if isinstance(chance, Value)]
        if not tests:
            raise mirrored(error, problem, _HINT)
        ok = trace.emit(elementwise.bitwise_or, *tests) if len(tests) == 2 else tests[0]
        trace.check(ok, error, f"{problem}: a size of {{}} meets one of {{}}", size, target)
        if chances[1] is False:
            trace.facts.assume(size - target)
            trace.facts.assume(target - size)
    trace.remember(key, True)


def not_broadcastable(source: Shape, target: Shape) -> str:
    shapes = f"from shape {shape_text(source)} into shape {shape_text(target)}"
    return f"could not broadcast input array {shapes}"


def stretched(x: TracedArray, shape: Shape, problem: str = "") -> TracedArray:
    """A read-only view of `x` broadcast to `shape`, or `x` if that is its shape."""
    if x.dims == shape:
        return x
    added = len(shape) - x.ndim
    if added < 0:
        raise mirrored(ValueError, problem or not_broadcastable(x.dims, shape), _HINT)
    facts = active_trace().facts
    axes = [Axis(size) for size in shape[:added]]
    for axis, size in zip(x.index_map.axes, shape[added:], strict=True):
        if axis.size == size:
            axes.append(axis)
        elif axis.size == 1:
            axes.append(Axis(size))
        else:
            _check_stretches(axis.size, size, problem or not_broadcastable(x.dims, shape))
            # A step of 0 repeats the only element.
            scale = 1 if facts.proves_equal(axis.size, size) else facts.minimum(axis.size - 1, 1)
            axes.append(Axis(size, tuple((k, step * scale) for k, step in axis.moves)))
    return x.viewed(x.index_map.with_axes(axes), writeable=False)


def stretched_value(x: NumPyValue, shape: Shape, problem: str = "") -> Value:
    """The contents of `x` broadcast to `shape`, except that a scalar stays one."""
    if isinstance(x, TracedArray) and x.dims:
        return stretched(x, shape, problem).read()
    return x.read()


def check_equal(
    size: Size, expected: Size, problem: str, error: type[Exception] = ValueError
) -> None:
    trace = active_trace()
    if (ok := trace.equal(size, expected)) is not True:
        trace.check(ok, error, f"{problem}: size {{}} is different from {{}}", size, expected)
        trace.facts.assume(size - expected)
        trace.facts.assume(expected - size)


def resized(
    x: TracedArray, shape: Shape, problem: str, error: type[Exception] = ValueError
) -> TracedArray:
    """`x` with its sizes spelled as in `shape`, which they must equal."""
    if x.dims == shape:
        return x
    if x.ndim != len(shape):
        raise mirrored(error, problem)
    for size, expected in zip(x.dims, shape, strict=True):
        check_equal(size, expected, problem, error)
    axes = [axis._replace(size=size) for axis, size in zip(x.index_map.axes, shape, strict=True)]
    return x.viewed(x.index_map.with_axes(axes))


def replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
