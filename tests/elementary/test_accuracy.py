"""The elementary functions against a wider NumPy type, or against mpmath where NumPy has none."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
import pytest

from graphkiln.ir.loops import ops
from support.elementwise import TARGETS, assert_identical, run

WIDER = {np.float32: np.float64, np.float64: np.longdouble}

pytestmark = [
    pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name),
    pytest.mark.parametrize("dtype", WIDER),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def error_function(name):
    def precise(x):
        # Beyond this, the result is the limit in either format.
        if not 0 < abs(x) < 30:
            return getattr(math, name)(x)
        with mpmath.workprec(80):
            return np.longdouble(str(getattr(mpmath, name)(float(x))))

    return lambda x: np.vectorize(
        getattr(math, name) if x.dtype == np.float64 else precise, [x.dtype]
    )(x)


def special_values(dtype):
    info = np.finfo(dtype)
    limits = [info.smallest_subnormal, info.smallest_normal, info.eps, info.max, np.inf, np.nan]
    whole = 2.0**info.nmant
    ordinary = [0, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 3, 1000, whole - 0.5, whole + 1]
    values = np.array([*limits, *ordinary], dtype)
    return np.concatenate([values, -values])


def any_floats(rng, dtype, count):
    """Every bit pattern is as likely as any other."""
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def spread(rng, count, low, high):
    """Numbers of both signs, with exponents from `low` to `high`."""
    return rng.choice([-1, 1], count) * np.exp2(rng.uniform(low, high, count))


def numbers(rng, dtype, count):
    info = np.finfo(dtype)
    edges = np.log(np.array([info.max, info.smallest_normal, info.smallest_subnormal], float))
    parts = [
        any_floats(rng, dtype, count),
        spread(rng, count, -30, 11),
        spread(rng, count // 4, info.minexp - info.nmant, info.minexp + 2),
        rng.uniform(-1, 1, count),
        rng.uniform(-7, 7, count),
        rng.uniform(-30, 30, count),
        rng.choice([-1, 1], count) + spread(rng, count, -info.nmant, -1),
        rng.choice([*edges, *-edges, *edges / np.log(2)], count) + rng.uniform(-2, 2, count),
    ]
    return [np.concatenate(parts, dtype=dtype)]


def nearest_to_right_angles(dtype):
    """For each exponent, the floats that continued fractions put closest to multiples of pi/2."""
    info, angles = np.finfo(dtype), []
    with mpmath.workprec(info.maxexp + 300):
        for exponent in range(-info.nmant, info.maxexp - info.nmant - 1):
            numerator, denominator = int(mpmath.ldexp(2 / mpmath.pi, exponent + 250)), 2**250
            before, last = 1, 0
            while denominator and before < 2 ** (info.nmant + 1):
                whole, rest = divmod(numerator, denominator)
                before, last = last, whole * last + before
                numerator, denominator = denominator, rest
                if 2 ** (info.nmant - 4) < last < 2 ** (info.nmant + 1):
                    angles.append(math.ldexp(last, exponent))
    return angles


def angles(rng, dtype, count):
    multiples = np.rint(spread(rng, count, 0, 45)) * np.arccos(np.longdouble(0))
    parts = [*numbers(rng, dtype, count), spread(rng, count, 10, 45), multiples]
    return [np.concatenate([*parts, nearest_to_right_angles(dtype)], dtype=dtype)]


def points(rng, dtype, count):
    (x,) = numbers(rng, dtype, count)
    y = np.concatenate([rng.permutation(x), x * spread(rng, len(x), -3, 3)], dtype=dtype)
    return [y, np.tile(x, 2)]


def powers(rng, dtype, count):
    """Any pairs, and pairs whose power lies anywhere in range, however large the exponent."""
    (x,) = numbers(rng, dtype, count)
    info = np.finfo(dtype)
    y = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, len(x)) / np.log2(abs(x))
    exponents = np.concatenate([rng.permutation(x), y, np.rint(y)], dtype=dtype)
    return [np.concatenate([x, abs(x), x]), exponents]


class Case(NamedTuple):
    reference: Callable
    ulps: float
    samples: Callable = numbers


CASES = {
    "exp": Case(np.exp, 1.5),
    "exp2": Case(np.exp2, 1.5),
    "expm1": Case(np.expm1, 2.5),
    "log": Case(np.log, 1),
    "log2": Case(np.log2, 2),
    "log10": Case(np.log10, 2.5),
    "log1p": Case(np.log1p, 1.5),
    "cbrt": Case(np.cbrt, 0.6),
    "erf": Case(error_function("erf"), 3),
    "erfc": Case(error_function("erfc"), 3),
    "sin": Case(np.sin, 2, angles),
    "cos": Case(np.cos, 2, angles),
    "tan": Case(np.tan, 3.5, angles),
    "asin": Case(np.arcsin, 2.5),
    "acos": Case(np.arccos, 1.5),
    "atan": Case(np.arctan, 2),
    "sinh": Case(np.sinh, 2.5),
    "cosh": Case(np.cosh, 2.5),
    "tanh": Case(np.tanh, 3.5),
    "asinh": Case(np.arcsinh, 2),
    "acosh": Case(np.arccosh, 2.5),
    "atanh": Case(np.arctanh, 2),
    "atan2": Case(np.arctan2, 2, points),
    "powf": Case(np.power, 1, powers),
}


def errors_in_ulps(actual, exact):
    """Infinity counts as the float after the largest."""
    info = np.finfo(actual.dtype)
    beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
    actual, exact = (np.clip(x.astype(exact.dtype), -beyond, beyond) for x in (actual, exact))
    _, exponent = np.frexp(np.clip(abs(exact), info.smallest_normal, info.max))
    errors = np.ldexp(abs(actual - exact), info.nmant + 1 - exponent)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, np.nan_to_num(errors, nan=np.inf))


def check_accuracy(name, dtype, target, count):
    if np.finfo(WIDER[dtype]).nmant <= np.finfo(dtype).nmant:
        pytest.skip("NumPy has no wider float on this platform")
    case = CASES[name]
    if name.startswith("erf") and dtype is np.float64:
        count //= 20
    operands = case.samples(np.random.default_rng(0), dtype, count)
    actual = run(ops.ELEMENTARY[name], target, *operands)
    errors = errors_in_ulps(actual, case.reference(*[x.astype(WIDER[dtype]) for x in operands]))
    worst = errors.argmax()
    report = f"{errors[worst]:.2f} ULP at {[x[worst].item() for x in operands]}"
    assert errors[worst] <= case.ulps, report
    if name in ("sin", "cos", "tanh", "erf"):
        assert np.nanmax(abs(actual)) == 1
    return report


@pytest.mark.parametrize("name", ops.ELEMENTARY)
def test_error_is_within_its_bound(name, dtype, target):
    check_accuracy(name, dtype, target, 2_000)


@pytest.mark.full
@pytest.mark.parametrize("name", ops.ELEMENTARY)
def test_error_is_within_its_bound_on_a_dense_sweep(name, dtype, target):
    report = check_accuracy(name, dtype, target, 400_000)
    print(f"\n{name} {dtype.__name__} {target.name}: {report}")


@pytest.mark.parametrize("name", ops.ELEMENTARY)
def test_special_values_follow_c99(name, dtype, target):
    arity = 2 if name in ("atan2", "powf") else 1
    operands = np.array(list(itertools.product(special_values(dtype), repeat=arity))).T
    actual = run(ops.ELEMENTARY[name], target, *operands)
    expected = CASES[name].reference(*operands.astype(WIDER[dtype])).astype(dtype)
    # Zeros, infinities and NaNs, going in or coming out, leave no room for rounding.
    values = np.array([*operands, expected])
    special = ((values == 0) | ~np.isfinite(values)).any(axis=0)
    assert_identical(actual[special], expected[special], *operands[:, special])
    np.testing.assert_array_max_ulp(actual[~special], expected[~special], 4)


def exact_cases(dtype):
    """Rows of a function's name, its operands and the one result that users accept."""
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(-int(-np.log10(info.smallest_normal)), int(np.log10(info.max)) + 1)
    roots = np.arange(-(top := int(2 ** ((info.nmant + 1) / 3))), top + 1)
    bases, exponents = np.array(
        [
            (base, exponent)
            for base in range(-300, 300)
            for exponent in range(60)
            if abs(base**exponent) < 2 ** (info.nmant + 1)
        ]
    ).T
    anything = any_floats(np.random.default_rng(0), dtype, 20_000)
    yield "exp2", [twos], np.ldexp(1.0, twos)
    yield "log2", [np.ldexp(1.0, twos)], twos
    yield "log10", [[float(f"1e{n}") for n in tens]], tens
    yield "log", [[1]], [0]
    if dtype is np.float64:
        yield "log", [[np.e]], [1]
    yield "exp", [[0]], [1]
    yield "cbrt", [roots**3], roots
    yield "powf", [bases, exponents], bases**exponents
    yield "powf", [np.full(len(twos), 2), twos], np.ldexp(1.0, twos)
    yield "powf", [roots**2, np.full(len(roots), 0.5)], abs(roots)
    yield "powf", [anything, np.ones_like(anything)], anything
    yield "sin", [[np.pi / 2, -np.pi / 2]], [1, -1]
    yield "cos", [[0, 1e-9, np.pi, 2 * np.pi]], [1, 1, -1, 1]
    yield "asin", [[1, -1]], [np.pi / 2, -np.pi / 2]
    yield "acos", [[1, 0, -1]], [0, np.pi / 2, np.pi]
    yield "atan", [[1]], [np.pi / 4]
    yield "atan2", [[5, 5], [5, -5]], [np.pi / 4, 3 * np.pi / 4]
    yield "tanh", [[20, -1000]], [1, -1]
    yield "erf", [[6, -1000]], [1, -1]


def test_results_that_users_expect_to_be_exact(dtype, target):
    for name, operands, expected in exact_cases(dtype):
        operands = [np.array(x, dtype) for x in operands]
        actual = run(ops.ELEMENTARY[name], target, *operands)
        assert_identical(actual, np.array(expected, dtype), *operands)


def test_remainder_is_exact(dtype, target):
    rng = np.random.default_rng(0)
    (y,) = numbers(rng, dtype, 3_000)
    quotients = spread(rng, len(y), -2, 60)
    pairs = [
        np.array(list(itertools.product(special_values(dtype), repeat=2))).T,
        [rng.permutation(y), y],
        [y * quotients, y],
        [y * np.rint(quotients), y],
    ]
    x, y = np.concatenate(pairs, axis=1, dtype=dtype)
    assert_identical(run(ops.remf, target, x, y), np.fmod(x, y), x, y)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [(ops.floor, np.floor), (ops.ceil, np.ceil), (ops.trunc, np.trunc), (ops.roundeven, np.rint)],
    ids=lambda x: getattr(x, "name", ""),
)
def test_rounding_is_exact(kind, reference, dtype, target):
    rng = np.random.default_rng(0)
    ties = np.rint(spread(rng, 2_000, -2, 55)) / 2
    x = np.concatenate([special_values(dtype), *numbers(rng, dtype, 2_000), ties], dtype=dtype)
    assert_identical(run(kind, target, x), reference(x), x)


EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


def test_every_float16_widens_exactly(dtype, target):
    actual = run(ops.extf, target, EVERY_HALF, result=dtype)
    assert_identical(actual, EVERY_HALF.astype(dtype), EVERY_HALF)


def test_narrowing_to_float16_rounds_once(dtype, target):
    halves = EVERY_HALF.astype(dtype)
    ties = np.append((halves[1:] + halves[:-1]) / 2, dtype(65520))
    beside = [np.nextafter(ties, dtype(side)) for side in (-np.inf, np.inf)]
    others = numbers(np.random.default_rng(0), dtype, 2_000)
    x = np.concatenate([halves, ties, *beside, special_values(dtype), *others])
    assert_identical(run(ops.truncf, target, x, result=np.float16), x.astype(np.float16), x)
