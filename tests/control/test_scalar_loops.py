"""Loops over scalars whose branches and checks are rearranged for speed."""

import math

import numpy as np
import pytest

import graphkiln as gk
from support.flow import agrees

WAVE = np.sin(np.arange(67.0))
ODD = np.where(np.arange(67) % 9 == 4, [[np.nan], [np.inf], [-np.inf]], WAVE)
SAMPLES = WAVE, -abs(WAVE), np.zeros(67), *ODD


@agrees(*SAMPLES, WAVE.astype(np.float32))
def test_sums_that_take_some_terms(x):
    total, count = x.dtype.type(0), 0
    for value in x:
        if value > 0.5:
            total += value * value
            count += 1
        elif -math.inf < value < -0.75:
            total -= value
    return total, count


def test_a_sum_that_takes_no_term_keeps_its_sign_and_its_type():
    def function(x):
        total = -0.0
        for value in x:
            if value > 0:
                total += value
        return total

    assert repr(gk.function(function)(-abs(WAVE))) == "-0.0"


@agrees(*SAMPLES)
def test_the_place_of_the_largest_so_far(x):
    best, place = -math.inf, -1
    for i, value in enumerate(x):
        if value > best:
            best, place = value, i
    return place, best


@agrees(*(np.array([0, 2] * 20 + [last]) for last in (4, 5, -1, -5, -6, -(2**63), 2**63 - 1)))
def test_an_index_from_either_end_or_beyond(places):
    counts = np.zeros(5, np.int64)
    for place in places:
        counts[place] += 1
    return counts


@pytest.mark.parametrize("start, step", [(2**63 - 9, 1), (9 - 2**63, -1), (0, 2**59)])
def test_a_count_that_can_overflow_is_still_checked(start, step):
    def function(x):
        count = start
        for value in x:
            if value > 0:
                count += step
        return count

    with pytest.raises(OverflowError):
        gk.function(function)(WAVE)


def test_a_count_from_a_number_in_the_data_is_still_checked():
    def function(x, start):
        count = 0
        for value in x:
            count = int(start) if value == 0 else count + 1
        return count

    with pytest.raises(OverflowError):
        gk.function(function)(WAVE, np.int64(2**63 - 9))


@agrees(*((WAVE, np.int64(k)) for k in (3, -2)))
def test_one_index_is_checked_in_a_loop_and_again_after_it(x, k):
    total = 0.0
    for value in x:
        if value > 0.5:
            total += x[k]
    return total + x[k]
