"""Python numbers that are run-time values keep Python's meaning."""

import itertools
import math
import operator

import numpy as np
import pytest
from ops.harness import outcome

import graphkiln as gk
from support.compare import assert_same

INTS = [0, 1, -1, 2, -7, 3, 63, 64, 2**31, 3037000500, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.1, 1.0, -2.5, 3.0, 2.0**53, 2.0**63, 1e308, math.inf, -math.inf, math.nan]
BOOLS = [False, True]
NAMES = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le eq ne gt ge"
BINARY = [getattr(operator, name) for name in NAMES.split()]


def in_64_bits(function, *numbers):
    """What Python gives, but for the two limits of compiled code."""
    if function in (operator.pow, operator.lshift) and not any(type(x) is float for x in numbers):
        base, count = numbers
        if function is operator.pow and count < 0:
            return gk.TraceError("")
        if count > 64 and abs(base) > (function is operator.pow):
            return OverflowError()
    result = outcome(function, *numbers)
    if function is operator.pow and numbers[0] < 0 < numbers[1] % 1 and numbers[0] > -math.inf:
        return gk.TraceError("")
    too_large = type(result) is int and not -(2**63) <= result < 2**63
    return OverflowError() if too_large else result


def assert_agrees(compiled, arguments, expected, ulps=0):
    if isinstance(expected, Exception):
        with pytest.raises(type(expected)):
            compiled(*arguments)
    else:
        assert_same(compiled(*arguments), expected, ulps=ulps, path=f"the result for {arguments}")


@pytest.mark.parametrize("function", BINARY, ids=NAMES.split())
def test_operator_on_two_run_time_numbers(function):
    compiled = gk.function(lambda x, y: function(x.item(), y.item()))
    ulps = {operator.pow: 4, operator.truediv: 1}.get(function, 0)
    for left, right in ((INTS, INTS), (FLOATS, FLOATS), (INTS, FLOATS), (BOOLS, BOOLS)):
        for pair in itertools.product(left, right):
            assert_agrees(compiled, list(map(np.array, pair)), in_64_bits(function, *pair), ulps)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.floordiv])
@pytest.mark.parametrize("constant", [3, -1])
def test_operator_with_a_constant_overflows_at_the_exact_limit(function, constant):
    limits = [end // 3 + step for end in (2**63, -(2**63)) for step in (0, 1)]
    compiled = gk.function(lambda x: function(x.item(), constant))
    for number in (*INTS, *limits, 2**63 - 4, 2**63 - 3, 2 - 2**63, 3 - 2**63):
        assert_agrees(compiled, [np.array(number)], in_64_bits(function, number, constant))


@pytest.mark.parametrize("function", [operator.neg, operator.invert, abs, int, round, math.floor])
def test_unary_operator(function):
    compiled = gk.function(lambda x: function(x.item()))
    for number in (*INTS, *FLOATS, *BOOLS):
        assert_agrees(compiled, [np.array(number)], in_64_bits(function, number))


def test_round_to_digits_rounds_the_decimal_value():
    compiled = gk.function(lambda x: round(x.item(), 2))
    for number in (2.675, 1.005, 0.125, 0.375, -0.001, 8.345, *FLOATS):
        assert_same(compiled(np.array(number)), round(number, 2))


def test_arithmetic_on_sizes_does_not_wrap():
    compiled = gk.function(lambda x: len(x) ** 4 + 1, input_signature=[gk.TensorSpec([None], "?")])
    assert compiled(np.zeros(55_000, bool)) == 55_000**4 + 1
    with pytest.raises(OverflowError):
        compiled(np.zeros(56_000, bool))


def test_a_run_time_int_is_weak_and_must_fit():
    compiled = gk.function(lambda x, n: (x < n.item(), x + n.item() // 2))
    small = np.array([100, 250], np.uint8)
    assert_same(compiled(small, np.array(300)), (small < 300, small + 150))
    for number in (600, -2):
        with pytest.raises(OverflowError, match="out of bounds for uint8"):
            compiled(small, np.array(number))


@pytest.mark.parametrize("value", [-1.5, 1.5])
def test_max_gives_one_of_its_arguments_with_its_type(value):
    def clipped(x):
        return max(0, x), min(x, 0.0) * np.float16(3)

    assert_same(gk.function(clipped)(np.float32(value)), clipped(np.float32(value)))


def test_a_mask_of_64_bits_works_on_numbers_that_fit():
    compiled = gk.function(lambda x: (x.item() & 0xFFFFFFFFFFFFFF0F, x.item() % 2**64))
    assert compiled(np.array(2**63 - 1)) == (2**63 - 1 - 0xF0, 2**63 - 1)
    with pytest.raises(OverflowError):
        compiled(np.array(-1))
