"""Ctrl-C ends any endless loop, and the function works afterwards."""

import os
import signal
import threading

import numpy as np
import pytest

import graphkiln as gk
from support.alone import run_alone

FOREVER = 10**14


def scalar_while(x, n):
    total = x[0]
    while n > 0:
        total, n = total * 0.5 + 1, n - 1
    return total


def counted(x, n):
    total = x[0]
    for _ in range(n):
        total = total * 0.5 + 1
    return total


def counted_in_a_short_loop(x, n):
    total = x[0]
    for i in range(len(x)):
        for _ in range(n):
            total = total * 0.5 + x[i]
    return total


def around_threaded_kernels(x, n):
    big = np.tile(x, 10_000)
    for _ in range(n):
        big = np.cos(big)
    return big[:3]


def with_heap_memory(x, n):
    for i in range(n):
        x = x * 0.5 + x[x > i % 3].sum() / len(x) ** 2
    return x


def round_an_array(x, n):
    i, total = 0, x[0]
    while n > 0:
        i, n, total = (i + 1) % len(x), n - 1, total + x[i]
    return total


def counted_round_an_array(x, n):
    y = x.copy()
    for i in range(n):
        y[i % len(y)] = y[0] * 0.5 + x[1]
    return y


def along_an_array_now_and_then(x, n):
    total = x[0]
    for i in range(n):
        total = total * 0.5 + (x[i] if i < len(x) else 1.0)
    return total


def in_lanes_on_threads(x, n):
    y = np.zeros(20 * len(x))
    for i in range(len(y)):
        total, left = x[i % len(x)], n + i % 2
        while left > 0:
            total, left = total * 0.5 + 1, left - 1
        y[i] = total
    return y


PROGRAMS = [
    round_an_array,
    counted_round_an_array,
    along_an_array_now_and_then,
    in_lanes_on_threads,
    scalar_while,
    counted,
    counted_in_a_short_loop,
    around_threaded_kernels,
    with_heap_memory,
]


def interrupt_each():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x = np.linspace(0, 2, 100)
    for program in PROGRAMS:
        function = gk.function(program)
        # The first call takes the portable path, and later ones the native one.
        function(x, np.int64(1))
        for _ in range(2):
            try:
                threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
                function(x, np.int64(FOREVER))
            except KeyboardInterrupt:
                print(program.__name__)
            np.testing.assert_allclose(function(x, np.int64(5)), program(x, 5), rtol=1e-13)


@pytest.mark.slow
def test_ctrl_c_ends_an_endless_loop():
    expected = [program.__name__ for program in PROGRAMS for _ in range(2)]
    assert run_alone(interrupt_each).split() == expected


def test_a_counted_loop_makes_every_pass_between_its_polls():
    def count(n, stop):
        total = 0
        for i in range(n):
            total += i
            if i == stop:
                break
        return total

    function = gk.function(count)
    for n in 0, 1, 65_535, 65_536, 65_537, 131_073:
        for stop in -1, 65_535, 65_536:
            assert function(np.int64(n), np.int64(stop)) == count(n, stop)


def test_a_loop_that_counts_to_its_end_makes_every_pass_between_its_polls():
    def count(n):
        total = np.int64(1)
        for i in range(n):
            total = total % 1_000_003 * 3 + i
        return total

    function = gk.function(count)
    for n in -1, 0, 1, 9, 65_535, 65_536, 65_537, 131_072, 131_073:
        assert function(np.int64(n)) == count(n)


def test_only_a_body_of_little_work_is_copied_between_polls():
    def halved(x, n):
        y = x.copy()
        while n > 0:
            y *= 0.5
            y /= 3.0 + n
            n -= 1
        return y

    def copies(length):
        function = gk.function(halved).get_concrete_function(np.ones(length), np.int64(1))
        return function.dump("loops").count("arith.sitofp")

    assert copies(1) >= 4
    assert copies(31) == 1


def test_a_short_loop_can_end_or_fail_in_any_pass_between_its_polls():
    def walk(x, left):
        i = 0
        while left:
            x[i] += left
            i, left = i + 1 + left % 2, left - 1
        return i

    function = gk.function(
        walk, input_signature=[gk.TensorSpec([None], np.int64), gk.TensorSpec([], np.int64)]
    )
    for passes in range(20):
        expected, actual = np.zeros((2, 40), np.int64)
        end = walk(expected, np.int64(passes))
        assert function(actual, np.int64(passes)) == end
        np.testing.assert_array_equal(actual, expected)
    for length in range(1, 20):
        expected, actual = np.zeros((2, length), np.int64)
        for program, x in (walk, expected), (function, actual):
            with pytest.raises(IndexError):
                program(x, np.int64(100))
        np.testing.assert_array_equal(actual, expected)
