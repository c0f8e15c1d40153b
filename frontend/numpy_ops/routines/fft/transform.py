"""The discrete Fourier transform of the columns of a matrix, for any length.

A length with small factors takes one Stockham stage for each. A stage's butterflies are one matrix
product, so every radix runs in the same tuned code, even one that is chosen at run time. Any other
length becomes a convolution of a length with small factors, by Bluestein's identity.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.routines.common import zeros
from graphkiln.frontend.numpy_ops.routines.fft.roots import roots_of_unity, tabulated
from graphkiln.frontend.numpy_ops.routines.loops import bit_length, either
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, TracedArray, as_array, from_size
from graphkiln.frontend.values.loops import iterate
from graphkiln.frontend.values.terms import positions, reshaped, spread, transposed
from graphkiln.ir.graph import elementwise, indexing, reductions
from graphkiln.ir.sizes import Size
from graphkiln.ir.types import FLOAT64, DType

# In order of preference. The last one divides every length, and means that no other does.
_RADICES = np.array([*range(16, 1, -1), *range(17, 128, 2), 1])


def _radix(length: Term) -> Term:
    radices = Term(active_trace().constant(_RADICES))
    quotients = length.cast(FLOAT64) / radices.cast(FLOAT64)
    divides = quotients.equals(quotients.apply(elementwise.floor)).cast(FLOAT64)
    return radices.apply(indexing.gather, divides.apply(reductions.argmax, axis=0))


def _as_size(number: Term) -> Size:
    trace = active_trace()
    size = trace.size_of(number.value)
    return trace.bind(number.value) if size is None else size


def _butterflies(radix: Size, sign: int, dtype: DType) -> Term:
    """The transform of length `radix`, as a real matrix on the real and imaginary parts."""
    shape = (2, radix, 2, radix)
    part, k, source_part, p = (positions(shape, axis) for axis in range(4))
    # Each block is the one beside it, turned by a quarter.
    steps = k * p * (4 * sign) + (source_part - part) * radix
    cosine, _ = roots_of_unity(steps, 4 * radix, 1, dtype)
    return Term(reshaped(tabulated(cosine).value, (2 * radix, 2 * radix)))


def _stage(parts: Term, radix: Size, length: Size, columns: Size, sign: int) -> Term:
    """Turn columns of `radix * length` elements into `radix` times as many of `length`."""
    rows = reshaped(parts.value, (2 * radix, length * columns))
    mixed = _butterflies(radix, sign, parts.dtype).apply(reductions.matmul, rows)
    if length == 1:
        return mixed
    shape, grid = (2, radix, length, columns), (radix, length)
    steps = positions(grid, 0) * positions(grid, 1)
    cosine, sine = (
        Term(spread(tabulated(table).value, shape, (1, 2)))
        for table in roots_of_unity(steps, radix * length, sign, parts.dtype)
    )
    own = TracedArray.of(reshaped(mixed.value, shape))
    other, signs = cut(own, 0, 1, 2, -1), active_trace().constant([-1, 1], parts.dtype)
    turned = cosine * own.read() + sine * spread(signs, shape, (0,)) * other.read()
    return Term(transposed(turned.value, (0, 2, 1, 3)))


def _by_stages(x: Any, sign: int) -> Any:
    (length, columns), parts = x.dims, Term(as_array([x.real, x.imag]).read())
    flat = (2 * length * columns,)

    def step(remaining: Term, done: Term, parts: Term) -> Sequence[Term]:
        radix = _radix(remaining)
        remaining //= radix
        parts = _stage(parts, _as_size(radix), _as_size(remaining), _as_size(done) * columns, sign)
        return remaining > 1, remaining, done * radix, Term(reshaped(parts.value, flat))

    state: Sequence[Term] = Term.of_size(length), Term.of_size(1), Term(reshaped(parts.value, flat))
    if isinstance(length, int):
        while _as_size(state[0]) != 1:
            state = step(*state)[1:]
    else:
        state = iterate(state[0] > 1, step, *state)
    real, imaginary = TracedArray.of(reshaped(state[2].value, (2, length, columns)))
    return TracedArray.of(Term.from_parts(Term(real.read()), Term(imaginary.read())).value)


def _by_convolution(x: Any, sign: int) -> Any:
    (length, columns), facts = x.dims, active_trace().facts
    # At least `2 * length - 1`, and a power of two times a factor of at most 16.
    shift = (bit_length(2 * length - 1) - 4).max(0)
    padded = _as_size(((Term.of_size(2 * length - 2) >> shift) + 1) << shift)
    facts.assume(padded - 2 * length + 1)
    index = positions((length,), 0)
    roots = roots_of_unity(index * index % (2 * length), 2 * length, sign, x.real.dtype)
    chirp: Any = TracedArray.of(Term.from_parts(*map(tabulated, roots)).value)
    # The filter is transformed as one more column.
    both, n = zeros((from_size(padded), from_size(columns + 1)), x.dtype), x.shape[0]
    both[:n, :-1], both[:n, -1] = x * chirp[:, None], chirp.conj()
    both[::-1, -1][: n - 1] = chirp[1:].conj()
    spectra = _by_stages(both, -1)
    convolved = _by_stages(spectra[:, :-1] * spectra[:, -1:], 1)
    return cut(convolved, 0, 0, length) * (chirp * (1 / from_size(padded)))[:, None]


def _has_small_factors(length: Size) -> bool | Term:
    def divide(remaining: Term) -> Sequence[Term]:
        radix = _radix(remaining)
        return radix > 1, remaining // radix

    if not isinstance(length, int):
        return iterate(Term.of_size(length) > 1, divide, Term.of_size(length))[0].equals(1)
    while (radix := next(int(r) for r in _RADICES if length % r == 0)) > 1:
        length //= radix
    return length == 1


def transform(x: Any, sign: int) -> Any:
    """The sums over j of `x[j] * exp(sign * 2j * pi * j * k / len(x))`, for a complex matrix."""
    is_direct = _has_small_factors(x.dims[0])
    if isinstance(is_direct, bool):
        return (_by_stages if is_direct else _by_convolution)(x, sign)
    result = either(
        is_direct,
        lambda: Term(_by_stages(x, sign).read()),
        lambda: Term(_by_convolution(x, sign).read()),
    )
    return TracedArray.of(result.value)
