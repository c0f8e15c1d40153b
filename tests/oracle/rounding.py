"""A running error analysis, which says how far a correct compiler may be from NumPy.

A program is run with `Watch` in the place of `np` and `gk`. What the law leaves to the compiler,
the order of a sum and the last bits of an elementary function, then gives a `Ball`: NumPy's value
and a radius for each element. Everything else stays a plain array, and must match bit for bit.
"""

import functools
import itertools
import types

import numpy as np

import graphkiln as gk

# Four for our functions, four for NumPy's, and two for working out the radius itself.
ELEMENTARY_ULPS = 10
MONOTONIC = (np.exp, np.exp2, np.expm1, np.log, np.log2, np.log1p, np.tanh, np.sinh, np.arctan)
ELEMENTARY = (*MONOTONIC, np.sin, np.cos, np.tan, np.cbrt, np.arctan2, np.hypot, np.power)
_MOVES = {
    *("transpose", "swapaxes", "reshape", "ravel", "flip", "roll", "tile", "repeat", "pad", "copy"),
    *("broadcast_to", "expand_dims", "take", "tril", "triu", "diagonal", "array"),
}
_CHOICES = {"maximum", "minimum", "fmax", "fmin", "clip", "max", "min", "sort", "unique"}
_SUMS = {"sum": 1, "cumsum": 1, "mean": 1, "trace": 1, "matmul": 2, "convolve": 2}


class UndecidedError(Exception):
    """Correct compilers may differ by more than rounding, so the program cannot judge one."""


def _undecided(*_):
    raise UndecidedError


class Ball(np.lib.mixins.NDArrayOperatorsMixin):
    """An infinite radius allows anything. A ball cannot be compared, stored or written to."""

    def __init__(self, value, radius):
        self.value, self.radius = value, np.broadcast_to(radius, value.shape)
        self.shape, self.dtype, self.ndim = value.shape, value.dtype, value.ndim

    __array__ = __bool__ = __float__ = __int__ = __index__ = __setitem__ = _undecided

    def __len__(self):
        return len(self.value)

    def __getitem__(self, index):
        return Ball(self.value[index], self.radius[index])

    def __array_ufunc__(self, ufunc, method, *operands, **options):
        return (
            _elementwise(ufunc, *operands) if method == "__call__" and not options else _undecided()
        )


def value_of(x):
    return x.value if isinstance(x, Ball) else x


def radius_of(x):
    return x.radius if isinstance(x, Ball) else np.zeros(np.shape(x))


def _has_ball(operands):
    return any(isinstance(x, Ball) for x in operands)


def _is_float(x):
    return np.asarray(value_of(x)).dtype.kind == "f"


def _rounded(value, spread, ulps=0):
    """`spread` is what the operands' errors cause. Equal operands round alike, but for `ulps`."""
    info, size = np.finfo(value.dtype), np.abs(value).astype(np.float64) + spread
    units = np.where(spread == 0, ulps, max(ulps, 2))
    radius = spread + units * (float(info.eps) * size + float(info.smallest_subnormal))
    radius = np.where(size + radius < float(info.max), radius, np.inf)
    return Ball(value, np.where((spread == 0) & ~(np.isfinite(value) & (ulps > 0)), 0, radius))


def _times(size, radius):
    return np.where(radius == 0, 0, np.abs(size) * radius)


def _elementwise(ufunc, *operands):
    value = ufunc(*map(value_of, operands))
    ulps = ELEMENTARY_ULPS * (ufunc in ELEMENTARY)
    if not _has_ball(operands):
        return _rounded(value, 0.0, ulps) if _is_float(value) else value
    x, y = (np.asarray(value_of(operands[k]), np.float64) for k in (0, -1))
    r, s = radius_of(operands[0]), radius_of(operands[-1])
    if ufunc in (np.add, np.subtract):
        spread = r + s
    elif ufunc in (np.negative, np.absolute, np.maximum, np.minimum, np.sin, np.cos):
        spread = np.maximum(r, s)
    elif ufunc in (np.multiply, np.square):
        spread = _times(x, s) + _times(y, r) + _times(r, s)
    elif ufunc is np.divide:
        spread = np.where(np.abs(y) > 2 * s, (r + _times(x / y, s)) / (np.abs(y) - s), np.inf)
    elif ufunc in (*MONOTONIC, np.sqrt):
        spread = np.where(r == 0, 0, np.abs(ufunc(x + r) - ufunc(x - r)))
    else:
        raise UndecidedError
    # A spread that is lost in float64 must still count as one.
    spread = np.where(r + s > 0, spread + 5e-324, spread)
    return _rounded(value, np.where(np.isfinite(r + s), spread, np.inf), ulps)


def _sum(function, *operands, terms=None, divides=False):
    """`function` adds up products of one element of each operand, at most `terms` at a time."""
    value = function(*map(value_of, operands))
    if not _is_float(value):
        return value
    info = np.finfo(value.dtype)
    sizes = [np.abs(np.asarray(value_of(x), np.float64)) for x in operands]
    sizes = [np.where(np.isfinite(x), x, 0) for x in sizes]
    total = function(*sizes)
    if not (divides or _has_ball(operands)):
        # If each partial sum can be held, every order gives the same bits. The two that are spared
        # are for Winograd's transforms.
        quanta = (next((q for q in (1, 16) if not (x * q % 1).any()), np.inf) for x in sizes)
        if np.prod([*quanta]) * max(np.max(total, initial=0), 1) < 2.0 ** (info.nmant - 1):
            return value
    radii, spread = [radius_of(x) for x in operands], 0
    for k, x in enumerate(operands):
        if isinstance(x, Ball):
            wider = [size + radius for size, radius in zip(sizes, radii, strict=True)]
            spread = spread + function(*wider[:k], radii[k], *wider[k + 1 :])
    terms = 2 + (terms or np.max(function(*map(np.ones_like, sizes)), initial=0))
    # Each side is within Higham's gamma of the true sum, in any order and with or without FMA.
    gamma = np.expm1(terms * float(info.eps) / 2)
    radius = spread + 2 * gamma * (total + spread) + terms * float(info.smallest_subnormal)
    is_safe = (total + radius) * (terms if divides else 1) < float(info.max)
    is_sure = is_safe & (np.isfinite(value) | (not _has_ball(operands)))
    return Ball(value, np.where(is_sure, np.where(np.isfinite(value), radius, 0), np.inf))


class Watch:
    """Stands for `np`, and its member `gk` for graphkiln."""

    def __init__(self):
        # Whether a choice between 0.0 and -0.0 has been made, which may go either way.
        self.zero_signs_open = False
        self.add = functools.partial(np.add)
        self.add.at = self._add_at
        names = ("conv1d", "conv2d", "depthwise_conv2d", "conv2d_transpose")
        nn = {name: functools.partial(self._convolution, getattr(gk.nn, name)) for name in names}
        self.gk = types.SimpleNamespace(nn=types.SimpleNamespace(**nn, max_pool2d=self._max_pool))

    def __getattr__(self, name):
        function = getattr(np, name)
        if name in _SUMS:
            return functools.partial(self._summed, function, _SUMS[name])
        if name in _MOVES:
            return functools.partial(self._moved, function)
        if name in _CHOICES:
            chosen = functools.partial(self._chosen, function)
            chosen.accumulate = lambda x, axis: self._chosen(function.accumulate, x, axis=axis)
            chosen.at = getattr(function, "at", None)
            return chosen
        if name in ("divide", "floor_divide", "copysign", "signbit", "arctan2", "power"):
            return functools.partial(self._reading_signs, function)
        return functools.partial(_elementwise, function) if function in ELEMENTARY else function

    def _summed(self, function, count, *arguments, **options):
        def bound(*operands):
            return function(*operands, *arguments[count:], **options)

        if function is not np.mean:
            return _sum(bound, *arguments[:count])
        terms = np.size(value_of(arguments[0])) // max(np.size(bound(radius_of(arguments[0]))), 1)
        return _sum(bound, arguments[0], terms=terms, divides=True)

    def tensordot(self, left, right, axes):
        # NumPy has BLAS scale by a single element, and BLAS may skip that if it is zero.
        for x, other in itertools.permutations(map(value_of, (left, right))):
            if np.size(x) == 1 and not np.any(x) and not np.isfinite(other).all():
                raise UndecidedError
        return self._summed(np.tensordot, 2, left, right, axes)

    def einsum(self, subscripts, *operands):
        # It sums an axis that only one operand has first or last, which matters to infinities.
        if not all(np.isfinite(value_of(x)).all() for x in operands):
            raise UndecidedError
        self.zero_signs_open = True
        return _sum(functools.partial(np.einsum, subscripts), *operands)

    def _convolution(self, function, x, filters, *arguments, **options):
        def bound(*operands):
            return np.array(function(*operands, *arguments, **options))

        result = _sum(bound, x, filters)
        # docs/convolution.md allows more in these two cases.
        may_be_winograd = filters.shape[:2] == (3, 3) and filters.shape[2] >= 32
        if not np.isfinite(value_of(filters)).all() or (may_be_winograd and _has_ball([result])):
            raise UndecidedError
        return result

    def _max_pool(self, x, *arguments):
        return self._chosen(lambda x: np.array(gk.nn.max_pool2d(x, *arguments)), x)

    def _add_at(self, target, index, values):
        def added(target, values):
            np.add.at(target := target.copy(), index, values)
            return target

        target[...] = _sum(added, target, values)

    def _moved(self, function, x, *arguments, **options):
        if not isinstance(x, Ball):
            return function(x, *arguments, **options)
        return Ball(*(function(part, *arguments, **options) for part in (x.value, x.radius)))

    def _joined(self, function, parts, **options):
        value = function([value_of(x) for x in parts], **options)
        radii = [radius_of(x) for x in parts]
        return Ball(value, function(radii, **options)) if _has_ball(parts) else value

    concatenate = functools.partialmethod(_joined, np.concatenate)
    stack = functools.partialmethod(_joined, np.stack)

    def where(self, condition, *parts):
        value = np.where(condition, *map(value_of, parts))
        radii = map(radius_of, parts)
        return Ball(value, np.where(condition, *radii)) if _has_ball(parts) else value

    def _chosen(self, function, *operands, **options):
        floats = [np.asarray(value_of(x)) for x in operands if _is_float(x)]
        self.zero_signs_open |= any(np.signbit(x[x == 0]).any() for x in floats)
        if function in (np.max, np.min) and _has_ball(operands):
            (x,) = operands
            return Ball(function(x.value, **options), np.max(x.radius, **options))
        return function(*operands, **options)

    def _reading_signs(self, function, *operands):
        read = operands if function in (np.arctan2, np.power) else operands[-1:]
        for x in map(value_of, filter(_is_float, read)):
            if self.zero_signs_open and np.any(x == 0):
                raise UndecidedError
            if function in (np.copysign, np.signbit) and np.isnan(x).any():
                raise UndecidedError
        return _elementwise(function, *operands) if function in ELEMENTARY else function(*operands)

    def astype(self, x, dtype):
        if isinstance(x, Ball):
            return (
                _rounded(x.value.astype(dtype), x.radius)
                if np.dtype(dtype).kind == "f"
                else _undecided()
            )
        if _is_float(x) and np.dtype(dtype).kind in "iu":
            wide, info = np.asarray(x, np.float64), np.iinfo(dtype)
            if not ((wide > info.min - 1) & (wide < info.max)).all():
                raise UndecidedError
        return np.astype(x, dtype)
