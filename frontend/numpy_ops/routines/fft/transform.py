"""The discrete Fourier transform of the columns of a matrix, for any length.

A length with small factors takes one Stockham stage for each. A stage's butterflies are one matrix
product, so every radix runs in the same tuned code, even one that is chosen at run time. Any other
length becomes a convolution of a length with small factors, by Bluestein's identity.

Complex numbers are held as real ones with a first axis of two, so that one kernel makes both parts.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.routines.common import as_numpy, zeros
from graphkiln.frontend.numpy_ops.routines.fft.roots import index_grid, root_parts
from graphkiln.frontend.numpy_ops.routines.loops import bit_length, each, either
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, TracedArray, as_size, from_size
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.loops import iterate
from graphkiln.frontend.values.terms import positions, reshaped, spread
from graphkiln.ir.graph import elementwise, indexing, reductions
from graphkiln.ir.sizes import Shape, Size, ceildiv
from graphkiln.ir.types import FLOAT64

# In order of preference. The last one divides every length, and means that no other does.
_RADICES = np.array([*range(16, 1, -1), *range(17, 128, 2), 1])
# A block of columns goes through all the stages while it is in the cache, and still fills vectors.
_BLOCK_ELEMENTS, _LANES = 2048, 8


def _array(term: Term, shape: Shape | None = None) -> Any:
    return TracedArray.of(term.value if shape is None else reshaped(term.value, shape))


def _as_size(number: Term) -> Size:
    known = active_trace().known(number.value)
    return active_trace().bind(number.value) if known is None else int(known)


def _times(x: Any, y: Any) -> Any:
    return x * y[0] + x[::-1] * (y[1] * as_numpy([-1, 1], x.dtype).reshape(2, *[1] * (x.ndim - 1)))


def _radix(length: Term) -> Term:
    radices = Term(active_trace().constant(_RADICES))
    quotients = length.cast(FLOAT64) / active_trace().constant(_RADICES, FLOAT64)
    divides = quotients.equals(quotients.apply(elementwise.floor)).cast(FLOAT64)
    return radices.apply(indexing.gather, divides.apply(reductions.argmax, axis=0))


def _known_radices(length: int) -> Iterator[int]:
    while (radix := int(_RADICES[np.argmax(length % _RADICES == 0)])) > 1:
        yield radix
        length //= radix


def _stage(x: Term, radix: Size, length: Size, columns: Size) -> Any:
    """Turn columns of `radix * length` elements into `radix` times as many of `length`."""
    part, k, source_part, p = index_grid(2, radix, 2, radix)
    butterflies = root_parts(k * p, radix, part - source_part, x.dtype)
    mixed = _array(butterflies, (2 * radix, 2 * radix)) @ _array(x, (2 * radix, length * columns))
    if length == 1:
        return mixed
    part, k, j = index_grid(2, radix, length)
    twiddles = _array(root_parts(k * j, radix * length, part, x.dtype))
    turned = _times(_array(Term(mixed.read()), (2, radix, length, columns)), twiddles[..., None])
    return turned.swapaxes(1, 2)


def _by_stages(x: Any) -> Any:
    _, length, columns = x.dims

    def flat(array: Any) -> Term:
        return Term(reshaped(array.read(), (2 * length * columns,)))

    def step(remaining: Term, count: Term, elements: Term) -> Sequence[Term]:
        radix = _radix(remaining)
        remaining //= radix
        # The minima change nothing, and tell an export how much room the stage needs.
        most = int(_RADICES.max()), length, length * columns
        sizes = zip((radix, remaining, count), map(Term.of_size, most), strict=True)
        staged = _stage(elements, *(_as_size(size.min(limit)) for size, limit in sizes))
        return remaining > 1, remaining, count * radix, flat(staged)

    if not isinstance(length, int):
        state = Term.of_size(length), Term.of_size(columns), flat(x)
        return _array(iterate(state[0] > 1, step, *state)[2], x.dims)
    elements, remaining, count = flat(x), length, columns
    for radix in _known_radices(length):
        remaining //= radix
        elements, count = flat(_stage(elements, radix, remaining, count)), count * radix
    return _array(elements, x.dims)


def _by_convolution(x: Any) -> Any:
    _, length, columns = x.dims
    # At least `2 * length - 1`, and a power of two times a factor of at most 16.
    shift = (bit_length(2 * length - 1) - 4).max(0)
    rounded = ((Term.of_size(2 * length - 2) >> shift) + 1) << shift
    # It is never more than that, which an export has to know.
    padded = _as_size(rounded.min(Term.of_size(3 * length)))
    index = positions((length,), 0)
    squares = Term(spread((index * index % (2 * length)).cast(FLOAT64).value, (2, length)))
    chirp = _array(root_parts(squares, 2 * length, index_grid(2, length)[0], x.dtype))[..., None]
    # The filter is the chirp's conjugate, mirrored about zero, and goes along as one more column.
    conjugate = chirp * as_numpy([[[1]], [[-1]]], x.dtype)
    both = zeros((2, from_size(padded), from_size(columns + 1)), x.dtype)
    cut(both, 1, 0, length)[..., :-1] = _times(x, chirp)
    cut(both, 1, 0, length)[..., -1:] = conjugate
    cut(both, 1, padded - 1, length - 1, -1)[..., -1:] = conjugate[:, 1:]
    spectra = _by_stages(both)
    # Exchanging the two parts before and after turns the transform into its inverse.
    convolved = _by_stages(_times(spectra[..., :-1], spectra[..., -1:])[::-1])[::-1]
    return _times(cut(convolved, 1, 0, length), chirp) / from_size(padded)


def _has_small_factors(length: Size) -> bool | Term:
    def divide(remaining: Term) -> Sequence[Term]:
        radix = _radix(remaining)
        return radix > 1, remaining // radix

    if not isinstance(length, int):
        return iterate(Term.of_size(length) > 1, divide, Term.of_size(length))[0].equals(1)
    return math.prod(_known_radices(length)) == length


def _forward(x: Any, is_direct: bool | Term) -> Any:
    if isinstance(is_direct, bool):
        return _by_stages(x) if is_direct else _by_convolution(x)
    arms = (lambda: Term(_by_stages(x).read())), (lambda: Term(_by_convolution(x).read()))
    return _array(either(is_direct, *arms))


def transform(z: Any, *, backward: bool) -> Any:
    """The sums over j of `z[j] * exp(-2j * pi * j * k / len(z))`, or with `+2j` if `backward`."""
    (length, columns), facts = z.dims, active_trace().facts
    is_direct, turn = _has_small_factors(length), slice(None, None, -1 if backward else 1)
    widest = max(_BLOCK_ELEMENTS // length, _LANES) if isinstance(length, int) else 2 * _LANES
    width, result = facts.minimum(columns, widest), np.empty_like(z)

    def transform_block(number: Any) -> None:
        # The last block overlaps the one before.
        start = facts.minimum(as_size(number) * widest, columns - width)
        source, target = (as_numpy(cut(array, 1, start, width)) for array in (z, result))
        parts = _forward(as_numpy([source.real, source.imag][turn]), is_direct)[turn]
        target.write(Term.from_parts(*(Term(part.read()) for part in parts)).value)

    each(from_size(ceildiv(columns, widest)), transform_block, as_ndarray(result))
    return result
