"""Derives every coefficient of the elementary functions, and writes `coefficients.py`.

Run `python tools/fit_polynomials.py` after changing a fit. It needs mpmath, and prints the error of
each polynomial in units of its format's rounding error.
"""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

OUTPUT = Path(__file__).parent.parent / "codegen" / "elementary" / "coefficients.py"
PRECISION = {32: 24, 64: 53}
GRID_POINTS = 500
REFITS = 6
mp.mp.prec = 256


class Fit(NamedTuple):
    """The polynomial P that minimises the largest `weight(x) * |P(x) - function(x)|`."""

    name: str
    meaning: str
    function: Callable
    weight: Callable
    # By the width of the format: the number of coefficients, and the ends of the interval.
    shapes: dict[int, tuple[int, float, float]]


def both(single: int, double: int, low: float, high: float) -> dict:
    return {32: (single, low, high), 64: (double, low, high)}


def odd_fit(name: str, function: Callable, single: int, double: int, limit: float) -> Fit:
    """An odd function with slope one at zero, to a relative error."""
    return Fit(
        name.upper(),
        f"{name}(x) = x + x^3 P(x^2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        both(single, double, 0, limit**2),
    )


def exp_rest(x):
    return (mp.expm1(x) - x) / x**2


def log_rest(z):
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def scaled_erfc(a):
    return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a)


def erfc_argument(t):
    return 4 * (0.5 + t) / (0.5 - t)


# Each interval is a little wider than its reduction needs, since the reduction rounds.
HALF_LN2 = 0.3467
QUARTER_PI = 0.795
LOG_RANGE = 0.1716**2

FITS = [
    Fit(
        "EXP",
        "exp(x) = 1 + x + x^2 P(x)",
        exp_rest,
        lambda x: x * x / mp.exp(x),
        both(5, 10, -HALF_LN2, HALF_LN2),
    ),
    Fit(
        "EXPM1",
        "expm1(x) = x + x^2 P(x)",
        exp_rest,
        lambda x: x * x / mp.expm1(x),
        both(5, 11, -HALF_LN2, HALF_LN2),
    ),
    Fit(
        "COTH",
        "x / tanh(x) = 1 + x^2 P(x^2)",
        lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        both(2, 5, 0, (HALF_LN2 / 2) ** 2),
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
        log_rest,
        lambda z: z / 2,
        both(3, 7, 0, LOG_RANGE),
    ),
    Fit(
        "POW_LOG",
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        lambda z: (log_rest(z) - mp.mpf(2) / 3) / z,
        lambda z: z * z / 2,
        both(3, 7, 0, LOG_RANGE),
    ),
    Fit(
        "CBRT_GUESS",
        "cbrt(x) = P(x), roughly",
        mp.cbrt,
        lambda x: 1 / mp.cbrt(x),
        both(5, 5, 0.35, 2.83),
    ),
    Fit(
        "CBRT",
        "cbrt(1 + x) = 1 + x P(x)",
        lambda x: (mp.cbrt(1 + x) - 1) / x,
        lambda x: x,
        {32: (4, -0.02, 0.045), 64: (8, -0.02, 0.02)},
    ),
    odd_fit("sin", mp.sin, 3, 6, QUARTER_PI),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 P(x^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        both(4, 7, 0, QUARTER_PI**2),
    ),
    odd_fit("tan", mp.tan, 7, 15, QUARTER_PI),
    odd_fit("asin", mp.asin, 5, 12, 0.5),
    odd_fit("atan", mp.atan, 8, 20, 1),
    Fit(
        "ERF",
        "erf(x) = 1 - exp(-x - x P(x))",
        lambda a: -mp.log(mp.erfc(a)) / a - 1,
        lambda a: a * mp.erfc(a) / mp.erf(a),
        {32: (8, 0, 4), 64: (23, 0, 6)},
    ),
    Fit(
        "ERFC",
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + u P(u - 1/2), where u = x / (x + 4)",
        lambda t: (scaled_erfc(erfc_argument(t)) - 1) / (t + 0.5),
        lambda t: (t + 0.5) / scaled_erfc(erfc_argument(t)),
        {32: (10, -0.5, 0.225), 64: (22, -0.5, 0.375)},
    ),
]

# Constants as sums: a name, a meaning, the value, and by format the bits that each part keeps.
SUMS = [
    ("LN2", "log(2)", mp.ln2, {32: (15, 24), 64: (41, 53)}),
    ("LOG10_2", "log10(2)", mp.log10(2), {32: (15, 24), 64: (41, 53)}),
    ("LOG2_E", "log2(e)", 1 / mp.ln2, {32: (24, 24), 64: (53, 53)}),
    ("LOG10_E", "log10(e)", 1 / mp.ln10, {32: (24, 24), 64: (53, 53)}),
    ("TWO_THIRDS", "2/3", mp.mpf(2) / 3, {32: (24, 24), 64: (53, 53)}),
    ("HALF_PI", "pi/2", mp.pi / 2, {32: (24, 24, 24), 64: (53, 53, 53)}),
    ("HALF_PI_SHORT", "pi/2", mp.pi / 2, {32: (15, 15, 15, 24), 64: (33, 33, 33, 53)}),
    ("HALF_PI_HALVES", "pi/2", mp.pi / 2, {64: (26, 53)}),
]


def rounded(value, bits: int, rounding: str = "n"):
    return mp.fadd(value, 0, prec=bits, rounding=rounding)


def evaluate(coefficients, x):
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def errors_of(coefficients, samples):
    return [weight * (evaluate(coefficients, x) - y) for x, y, weight in samples]


def alternating_peaks(errors, least, count: int) -> list[int]:
    """Where `errors` peaks above `least` with alternating signs, the largest peak included."""
    high = [i for i, error in enumerate(errors) if abs(error) > least]
    runs = groupby(high, key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(samples, terms: int):
    """The best polynomial over `samples` of (x, y, weight), by Remez's exchange."""
    reference = [(2 * i + 1) * len(samples) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(100):
        chosen = [samples[i] for i in reference]
        rows = [
            [x**power for power in range(terms)] + [(-1) ** i / weight]
            for i, (x, _, weight) in enumerate(chosen)
        ]
        *coefficients, level = mp.lu_solve(rows, [y for _, y, _ in chosen])
        errors = errors_of(coefficients, samples)
        if max(map(abs, errors)) <= 1.01 * abs(level):
            return coefficients
        reference = alternating_peaks(errors, 0.999 * abs(level), terms + 1)
    raise ArithmeticError("the exchange does not converge")


def solve(fit: Fit, width: int) -> list[float]:
    """Round the leading coefficients one by one, and let the rest make up for each rounding."""
    terms, low, high = fit.shapes[width]
    nodes = (mp.cospi(mp.mpf(2 * i + 1) / (2 * GRID_POINTS)) for i in range(GRID_POINTS))
    grid = [low + (high - low) * (1 - node) / 2 for node in nodes]
    samples = remaining = [(x, fit.function(x), abs(fit.weight(x))) for x in grid]
    coefficients = []
    for count in range(terms, 0, -1):
        if len(coefficients) <= REFITS:
            exact = remez(remaining, count)
        first = rounded(exact.pop(0), PRECISION[width])
        coefficients.append(first)
        remaining = [(x, (y - first) / x, weight * abs(x)) for x, y, weight in remaining]
    error = max(map(abs, errors_of(coefficients, samples))) * 2 ** PRECISION[width]
    print(f"{fit.name:12} float{width}  {terms:2} terms  error {float(error):.3g}")
    return [float(coefficient) for coefficient in coefficients]


def split(value, widths: tuple[int, ...]) -> list[float]:
    """Parts that add up to `value`. Short ones are rounded down, so what follows is positive."""
    parts = []
    for bits in widths:
        parts.append(rounded(value, bits, "n" if bits in PRECISION.values() else "d"))
        value -= parts[-1]
    return [float(part) for part in parts]


def table(name: str, meaning: str, rows: dict[int, list[float]]) -> str:
    lines = [f"# {meaning}", f"{name}: Table = {{"]
    for width, row in rows.items():
        lines += [f"    {width}: (", *(f"        {x!r}," for x in row), "    ),"]
    return "\n".join([*lines, "}"])


def two_over_pi(bits: int = 1280) -> str:
    with mp.workprec(bits + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, bits)):x}"
    lines = [f'    "{digits[i : i + 80]}"' for i in range(0, len(digits), 80)]
    return "\n".join(["# The hexadecimal digits of 2/pi", "TWO_OVER_PI = (", *lines, ")"])


def main() -> None:
    sections = [
        '"""Written by tools/fit_polynomials.py. Do not edit."""',
        "# By the width of the format: coefficients from the constant term up, or parts of a sum.\n"
        "Table = dict[int, tuple[float, ...]]",
    ]
    for fit in FITS:
        rows = {width: solve(fit, width) for width in fit.shapes}
        sections.append(table(fit.name, fit.meaning, rows))
    for name, meaning, value, layouts in SUMS:
        rows = {width: split(+value, layout) for width, layout in layouts.items()}
        sections.append(table(name, meaning, rows))
    OUTPUT.write_text("\n\n".join([*sections, two_over_pi()]) + "\n")


if __name__ == "__main__":
    main()
