"""The programs of the case files, on every target that runs here.

Each call that a case makes of a decorated function becomes an exported function of fixed sizes.
"""

import copy
import functools
import itertools
import warnings
import zlib

import numpy as np
import pytest
from programs.test_cases import cases
from targets.cross import failures, record

import graphkiln as gk
from graphkiln.frontend import structure
from support.boards import each_board
from support.compare import assert_same

CASES = {x.id: x.values[0] for x in cases() if x.id != "pickle_round_trip"}
BATCHES = 4
_CALLS_PER_CASE = 2
_compare = functools.partial(assert_same, ulps=64, rtol=1e-9, atol=1e-12)


def can_be_passed_in_c(args):
    arrays = [x for x in structure.flatten(args)[0] if isinstance(x, np.ndarray)]
    return not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))


def calls_of(name):
    """The first calls of a case that give a result, and need nothing of Python."""
    calls, found = [], []

    def recording(function, **_):
        def call(*args, **kwargs):
            # Once the case has run, these are only ever called by each other.
            if calls is None or not can_be_passed_in_c((args, kwargs)):
                return function(*args, **kwargs)
            given = copy.deepcopy((args, kwargs))
            result = function(*args, **kwargs)
            calls.append((function, *given))
            return result

        return call

    CASES[name](recording)
    made, calls = calls, None
    for function, args, kwargs in made:
        if len(found) == _CALLS_PER_CASE:
            break
        label = f"{name}, call {len(found)}"
        try:
            with warnings.catch_warnings(action="ignore"):
                found.append(record(label, _spread(function), [args, kwargs], _compare))
        except gk.TraceError:
            continue
    # The expected results of one that changes what it captures were made from other values.
    return [case for case in found if not case.function.standalone().variables]


def _spread(function):
    return lambda args, kwargs: function(*args, **kwargs)


@functools.lru_cache(maxsize=1)
def batch(start, step):
    return [call for name in list(CASES)[start::step] for call in calls_of(name)]


@pytest.mark.slow
@pytest.mark.parametrize("target", each_board())
def test_sample(target):
    step = 19
    calls = batch(zlib.crc32(target.encode()) % step, step)
    assert calls
    assert failures(calls, target, with_stack=True) == []


@pytest.mark.full
@pytest.mark.parametrize("target", each_board())
@pytest.mark.parametrize("number", range(BATCHES))
def test_every_program(number, target):
    assert failures(batch(number, BATCHES), target) == []
