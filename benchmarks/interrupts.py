"""What polling for Ctrl-C costs tight loops: each is compiled with and without its polls.

Run `python benchmarks/interrupts.py`. It prints Markdown.
"""

import os
import timeit
from unittest import mock

import numpy as np

os.environ["GRAPHKILN_CACHE"] = "0"

from report import duration, heading, row

import graphkiln as gk
from graphkiln.lowering.loops.program import ProgramEmitter

ROUNDS = 200


def collatz(limit):
    steps = 0
    for start in range(1, limit):
        n = start
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
    return steps


def logistic_map(count):
    x = 0.3
    for _ in range(count):
        x = 3.9 * x * (1 - x)
    return x


def xorshift(state):
    while state >> 45:
        state ^= state << 13
        state ^= state >> 7
        state ^= state << 17
    return state


def count_bits(limit):
    total = 0
    for start in range(limit):
        n = start
        while n:
            total += n & 1
            n >>= 1
    return total


def clear_bits(limit):
    total = 0
    for start in range(limit):
        n = start
        while n:
            n &= n - 1
            total += 1
    return total


def sum_digits(limit):
    total = 0
    for start in range(limit):
        n = start
        while n > 0:
            total += n % 10
            n //= 10
    return total


def escape_times(count):
    total = 0
    for i in range(count):
        x = y = 0.0
        steps = 0
        while x * x + y * y < 4 and steps < 100:
            x, y = x * x - y * y + 2.3 * i / count - 2, 2 * x * y + 0.3
            steps += 1
        total += steps
    return total


def bisections(x):
    total = 0
    for wanted in x:
        low, high = 0, len(x)
        while low < high:
            middle = (low + high) // 2
            if x[middle] < wanted:
                low = middle + 1
            else:
                high = middle
        total += low
    return total


def search(x):
    i = 0
    while x[i] >= 0:
        i += 1
    return i


def windows(x, width):
    y = np.zeros_like(x)
    for i in range(len(x) - width):
        for j in range(width):
            y[i + j] += x[i]
    return y


def power_sums(x, order):
    total = 0.0
    for value in x:
        power = 1.0
        for _ in range(order):
            power *= value
        total += power
    return total


WORKLOADS = {
    collatz: [np.int64(5_000)],
    logistic_map: [np.int64(300_000)],
    xorshift: [np.uint64(88172645463325252)],
    count_bits: [np.int64(30_000)],
    clear_bits: [np.int64(30_000)],
    sum_digits: [np.int64(50_000)],
    escape_times: [np.int64(2_000)],
    bisections: [np.arange(8_000.0)],
    search: [np.append(np.ones(300_000, np.int8), np.int8(-1))],
    windows: [np.ones(4_000), np.int64(200)],
    power_sums: [np.linspace(0.5, 1, 20_000), np.int64(20)],
}


def compiled(program, arguments):
    function = gk.function(program)
    np.testing.assert_equal(function(*arguments), program(*arguments))
    return timeit.Timer(lambda: function(*arguments))


def main():
    note = f"Goal: under 2%. A time is the lowest of {ROUNDS} interleaved calls."
    heading("Polling for Ctrl-C", note, "Loop", "With", "Without", "Cost")
    for program, arguments in WORKLOADS.items():
        timers = [compiled(program, arguments)]
        with mock.patch.object(ProgramEmitter, "polling", lambda _, __, step, **___: step):
            timers.append(compiled(program, arguments))
        times = np.min([[timer.timeit(1) for timer in timers] for _ in range(ROUNDS)], axis=0)
        row(program.__name__, *map(duration, times), f"{times[0] / times[1] - 1:+.1%}")


if __name__ == "__main__":
    main()
