"""Singular values and the pseudo-inverse of one matrix, by one-sided Jacobi rotations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from graphkiln.frontend.numpy_ops.routines.common import (
    arange,
    as_numpy,
    empty,
    require,
    zeros,
)
from graphkiln.frontend.numpy_ops.routines.loops import each, with_backward
from graphkiln.frontend.numpy_ops.statistics import squared
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import from_size
from graphkiln.ir.types import FLOAT64

_EPSILON = float(np.finfo(FLOAT64).eps)
# Convergence is quadratic, and takes about ten.
_MOST_SWEEPS = 60
# Singular values that are relatively closer than this count as equal.
_LEAST_GAP = 1e-9
_REPEATED = "a derivative of this order needs singular values or eigenvalues that are distinct"


def _transposed_if(condition: Any, x: Any, shape: tuple[Any, Any]) -> Any:
    """`x.T` or `x`, whichever has `shape`."""
    if type(condition) is bool:
        return x.T if condition else x
    i, j = arange(shape[0])[:, None], arange(shape[1])
    return x[np.where(condition, j, i), np.where(condition, i, j)]


def _orthogonalise(rows: Any, length: Any) -> None:
    """Rotate pairs of rows until their first `length` elements are orthogonal.

    The rows meet as the players of a tournament do, so that a round's rotations are independent.
    """
    half = rows.shape[0] // 2
    count, seats = 2 * half, arange(2 * half)
    # The first keeps its seat and the others move on by one. Partners sit at opposite ends.
    next_seats = np.where(seats > 0, seats % (count - 1) + 1, 0)
    tolerance, has_turned = _EPSILON * np.sqrt(as_numpy(length, FLOAT64)), as_numpy(True)
    cosine, sine = empty(half, FLOAT64), empty(half, rows.dtype)

    def play_round(_: Any) -> None:
        top, bottom = rows[:half], rows[::-1][:half]
        x, y = top[:, :length], bottom[:, :length]
        a, b, inner = squared(x).sum(1), squared(y).sum(1), (x * y.conj()).sum(1)
        overlap, gap = squared(inner), b - a
        # The largest element is near 1, so a row of rounding errors is left as it is.
        counts = np.minimum(a, b) > _EPSILON**3
        is_skew = counts & (overlap > tolerance * tolerance * a * b)
        has_turned[...] |= is_skew.any()
        # Rows that are orthogonal already turn by nothing, which still has a slope.
        turns = is_skew | (counts & (abs(gap) > _LEAST_GAP * (a + b)))
        tangent = 2 * inner / (gap + np.copysign(np.sqrt(gap * gap + 4 * overlap), gap))
        cosine[...] = np.where(turns, 1 / np.sqrt(1 + squared(tangent)), 1)
        sine[...] = np.where(turns, cosine * tangent, 0)
        c, s = cosine[:, None], sine[:, None]
        turned = np.concatenate([c * top - s * bottom, (c * bottom + s.conj() * top)[::-1]])
        rows[...] = turned[next_seats]

    def sweep(_: Any) -> None:
        rounds = np.where(has_turned & (count > 0), count - 1, 0)[()]
        has_turned[...] = False
        each(rounds, play_round, rows, has_turned, cosine, sine)

    each(_MOST_SWEEPS, sweep, rows, has_turned, cosine, sine)
    require(~has_turned, LinAlgError, "SVD did not converge")


class Decomposition(NamedTuple):
    """`rotation @ wide == scale * rows`, where `wide` is the matrix or its transpose."""

    matrix: Any
    rows: Any
    rotation: Any
    scale: Any
    # Of the rows, which are orthogonal.
    lengths: Any

    @property
    def singular_values(self) -> Any:
        lengths = self.lengths

        def backward(grad: Any) -> Any:
            ones = self._checked(np.ones_like(lengths), lengths, grad != 0, np.zeros_like)
            return grad * ones

        return np.sort(with_backward(lengths, lengths, backward))[::-1] * self.scale

    def _checked(self, result: Any, operand: Any, used: Any, backward: Callable[[Any], Any]) -> Any:
        """`with_backward`, refused if a `used` row is as long as another, as they did not turn."""

        def checking(grad: Any) -> Any:
            x = self.lengths
            equals = (abs(x[:, None] - x) <= 2 * _LEAST_GAP * x).sum(1)
            require(~(used & (equals > 1)), LinAlgError, _REPEATED)
            return backward(grad)

        return with_backward(result, operand, checking)

    def kept(self, cutoff: Any) -> Any:
        """Which singular values are more than `cutoff` times the largest."""
        return self.lengths > cutoff * self.lengths.max(initial=0)

    def pseudo_inverse(self, cutoff: Any) -> Any:
        weights = np.where(self.kept(cutoff), 1 / (self.lengths * self.lengths), 0)
        inverse = self.rows.T.conj() @ (weights[:, None] * self.rotation) / self.scale
        height, width = self.matrix.shape
        a, x = self.matrix, _transposed_if(height > width, inverse, (width, height))

        def backward(x: Any, grad: Any) -> Any:
            adjoint, other = x.T.conj(), grad.T.conj()
            left, right = other @ x @ adjoint, adjoint @ x @ other
            return left - a @ (x @ left) + right - right @ x @ a - adjoint @ grad @ adjoint

        # The formula needs no distinct singular values. Each use of it serves one more order.
        x = self._checked(x, x, self.kept(cutoff), lambda grad: grad)
        for _ in range(2):
            x = with_backward(x, a, partial(backward, x))
        return x


def decomposed(matrix: Any, *, with_rotation: bool = False) -> Decomposition:
    facts = active_trace().facts
    count: Any = from_size(facts.minimum(*matrix.dims))
    length: Any = from_size(facts.maximum(*matrix.dims))
    largest = abs(matrix).max(initial=0)
    require(~np.isnan(largest), LinAlgError, "SVD did not converge")
    scale = np.where(largest > 0, largest, 1)
    # A row of zeros makes their number even. An identity beside them records the rotation.
    rows = zeros((2 * ((count + 1) // 2), length + count * with_rotation), matrix.dtype)
    is_tall = matrix.shape[0] > matrix.shape[1]
    rows[:count, :length] = _transposed_if(is_tall, matrix, (count, length)) / scale
    if with_rotation:
        rows[:count, length:] = arange(count)[:, None] == arange(count)
    _orthogonalise(rows, length)
    orthogonal = rows[:count, :length]
    lengths = np.sqrt(squared(orthogonal).sum(1))
    return Decomposition(matrix, orthogonal, rows[:count, length:], scale, lengths)
