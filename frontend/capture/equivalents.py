"""The standard library's algorithms that are written in C, as Python that a trace can convert.

Each makes the comparisons that CPython's does, so they agree on unsorted input and on NaN too.
"""

from __future__ import annotations

import bisect
import heapq
import math
import operator
from collections.abc import Callable
from typing import Any


def _bounds(a: Any, lo: Any, hi: Any) -> tuple[Any, Any]:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    return operator.index(lo), len(a) if hi is None else operator.index(hi)


def _bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    lo, hi = _bounds(a, lo, hi)
    while lo < hi:
        middle = (lo + hi) // 2
        if x < (a[middle] if key is None else key(a[middle])):
            hi = middle
        else:
            lo = middle + 1
    return lo


def _bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    lo, hi = _bounds(a, lo, hi)
    while lo < hi:
        middle = (lo + hi) // 2
        if (a[middle] if key is None else key(a[middle])) < x:
            lo = middle + 1
        else:
            hi = middle
    return lo


def _rise(heap: Any, position: Any, item: Any) -> None:
    while position > 0:
        parent = heap[(position - 1) >> 1]
        if not item < parent:
            break
        heap[position] = parent
        position = (position - 1) >> 1
    heap[position] = item


def _heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, item)


def _heapreplace(heap: Any, item: Any, /) -> Any:
    smallest, position = heap[0], 0
    while 2 * position + 1 < len(heap):
        child = 2 * position + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[position] = heap[child]
        position = child
    _rise(heap, position, item)
    return smallest


def _heappop(heap: Any, /) -> Any:
    last = heap.pop()
    return _heapreplace(heap, last) if heap else last


def _factorial(n: Any, /) -> Any:
    if operator.index(n) < 0:
        raise ValueError("factorial() not defined for negative values")
    result = 1
    for factor in range(2, operator.index(n) + 1):
        result *= factor
    return result


def _comb(n: Any, k: Any, /) -> Any:
    n, k = operator.index(n), operator.index(k)
    if n < 0 or k < 0:
        raise ValueError("n and k must be non-negative integers")
    result = 1 if k <= n else 0
    for taken in range(1, min(k, n - k) + 1):
        # Dividing first keeps each step within 64 bits if the result is.
        common = math.gcd(result, taken)
        result = result // common * ((n - taken + 1) // (taken // common))
    return result


def _index(items: Any, value: Any, /) -> Any:
    for position, item in enumerate(items):
        if (item,) == (value,):
            return position
    raise ValueError("the value is not in the list")


def _count(items: Any, value: Any, /) -> Any:
    return sum(1 for item in items if (item,) == (value,))


def _remove(items: Any, value: Any, /) -> None:
    items.pop(_index(items, value))


LIST_METHODS: dict[str, Callable[..., Any]] = {"index": _index, "count": _count, "remove": _remove}
EQUIVALENTS: dict[Any, Callable[..., Any]] = {
    bisect.bisect_left: _bisect_left,
    bisect.bisect_right: _bisect_right,
    heapq.heappop: _heappop,
    heapq.heappush: _heappush,
    heapq.heapreplace: _heapreplace,
    math.comb: _comb,
    math.factorial: _factorial,
}
