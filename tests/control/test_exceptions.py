"""Exceptions are raised when they are reached, and no handler is skipped."""

# ruff: noqa: E722

import contextlib

import numpy as np
import pytest

import graphkiln as gk
from support.flow import agrees, refused

UP, DOWN = np.array([1.0, 2.0, 3.0]), np.array([-1.0, -5.0, 2.0])
LONG = np.sin(np.arange(20.0))
COUNTS = np.int64(0), np.int64(1), np.int64(7)


class RangeError(Exception):
    def __init__(self, value, limit):
        super().__init__("out of range", value)
        self.limit = limit


def formatted(x):
    if x[0] < 0:
        raise ValueError(f"{{x}} starts with {x[0]:.2f} and ends with {x[-1]}")


def bare(x):
    if x[0] < 0:
        raise StopIteration


def custom(x):
    for value in x:
        if value < 0:
            raise RangeError(value, limit=(0, 9))


def missing_key(x):
    return {"a": 1}["b"] if x[0] < 0 else None


@pytest.mark.parametrize("function", [formatted, bare, custom, missing_key])
def test_exception_keeps_its_type_and_arguments(function):
    compiled = gk.function(function)
    assert compiled(UP) is None
    errors = []
    for each in (compiled, function):
        with pytest.raises(Exception) as caught:
            each(DOWN)
        errors.append((type(caught.value), caught.value.args, getattr(caught.value, "limit", None)))
    assert errors[0] == errors[1]


def test_assert_keeps_its_message():
    def checked(x):
        assert x[0] > 0, f"got {x[0]}"

    compiled = gk.function(checked)
    assert compiled(UP) is None
    with pytest.raises(AssertionError) as caught:
        compiled(DOWN)
    assert caught.value.args == ("got -1.0",)


@agrees(UP, DOWN)
def test_each_arm_raises_its_own(x):
    if x[0] > 0:
        raise ValueError("up")
    raise TypeError("down")


@agrees(UP, DOWN)
def test_shape_error_in_an_arm_waits_for_that_arm(x):
    return x if x[0] > 0 else x + np.ones(2)


@agrees(UP, DOWN)
def test_handler_for_an_error_while_tracing(x):
    try:
        scale = {}["scale"]
    except KeyError:
        scale = 2 if x[0] > 0 else 3
    return x * scale


@agrees(UP, DOWN)
def test_handler_for_something_else_is_no_obstacle(x):
    try:
        if x[0] > 0:
            return x[int(x[2])]
    except KeyError:
        return None
    else:
        x[0] = 8
    return x[0]


@agrees(LONG, LONG + 5)
def test_finally_runs_on_every_way_out(x):
    passes = 0
    for value in x:
        try:
            if value < -0.9:
                break
            if value < 0:
                continue
        finally:
            passes += 1
    return passes


@contextlib.contextmanager
def tidy(log):
    try:
        yield 2
    finally:
        log.append("closed")


@agrees(UP, DOWN)
def test_with_that_swallows_nothing(x):
    log = []
    with np.errstate(all="ignore"), tidy(log) as scale:
        if x[0] > 0:
            return x[int(x[1])] * scale
    return log


@refused("would have to catch IndexError", UP, np.int64(5))
def test_handler_for_a_run_time_failure_is_refused(x, i):
    try:  # refused
        return x[i]
    except LookupError:
        return 0.0


@refused("would have to catch ValueError", DOWN)
def test_suppressed_run_time_failure_is_refused(x):
    with contextlib.suppress(ValueError):  # refused
        formatted(x)
    return x


@refused("`finally` changes", UP)
def test_finally_that_a_failure_would_skip_is_refused(x):
    try:  # refused
        return x[int(x[0] * 9)]
    finally:
        x[0] = 5


@refused("as a key", UP)
def test_handler_does_not_swallow_a_refusal(x):
    try:
        with contextlib.suppress(Exception):
            return {x[0]: 1}  # refused
    except:
        return None


@refused("floating-point errors", UP)
def test_raising_errstate_is_refused(x):
    with np.errstate(divide="raise"):  # refused
        return 1 / x


WAVE = np.arange(6.0) + 1j


@agrees((WAVE, np.int64(2)), (WAVE, np.int64(9)), (WAVE.astype(np.complex64)[::-1], np.int64(9)))
def test_writes_to_a_complex_argument_outlast_a_failure(z, k):
    z[0] = 5j
    z[[1, 3]] = z[[3, 1]]
    z.reshape(2, 3)[1] *= 2j
    z.imag[:2] = 7
    z.real[[0, 5]] = 8
    np.add.at(z, [2, 2], 1 - 1j)
    if z[1].real > 0:
        z[4:] = 0
    z[1] = z[k]
    z[2] = -1


@agrees((WAVE, np.int64(3)), (WAVE, np.int64(40)))
def test_a_loop_leaves_a_complex_argument_as_it_was_at_the_failure(z, n):
    for i in range(n):
        z[::-1] += z * 1j
        z[i] = i
    return z.sum()
