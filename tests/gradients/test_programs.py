"""The gradients of the test programs, against finite differences of the undecorated functions."""

import copy

import numpy as np
import pytest
from programs import applications, numerical, signals

import graphkiln as gk
from support.differences import slope, weighted_sum

QUICK = ("heat_equation_swapping_arguments", "gauss_seidel_with_tolerance", "kalman_filter")
EXEMPT = {
    "envelope_follower_object": "its function changes an object, so no two calls are alike",
    "rk4_pendulum": "it decorates a helper of the function too",
}


class FirstCallError(Exception):
    pass


def first_call(case):
    """The first function that the case would decorate and call, and its arguments."""

    def intercepted(function):
        def stop(*args, **kwargs):
            raise FirstCallError(function, args, kwargs)

        return stop

    try:
        case(intercepted)
    except FirstCallError as call:
        return call.args


def is_real(x):
    return type(x) is float or (type(x) is np.ndarray and x.dtype == np.float64)


CASES = [
    pytest.param(case, id=name, marks=() if name in QUICK else pytest.mark.full)
    for module in (applications, numerical, signals)
    for full_name, case in vars(module).items()
    if full_name.startswith("case_") and (name := full_name.removeprefix("case_")) not in EXEMPT
    if any(map(is_real, first_call(case)[1]))
]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_program(case):
    function, args, kwargs = first_call(case)
    rng = np.random.default_rng(0)
    reals = {k: np.nan_to_num(x, posinf=0) for k, x in enumerate(args) if is_real(x)}
    directions = {k: x * rng.uniform(-1, 1, np.shape(x)) for k, x in reals.items()}

    def loss(*args):
        result = function(*args, **kwargs)
        return weighted_sum([result, [x for x in args if is_real(x)]])

    def moved(t):
        fresh = copy.deepcopy(list(args))
        for k, direction in directions.items():
            fresh[k] += t * (direction if np.ndim(direction) else float(direction))
        return loss(*fresh)

    grads = gk.grad(loss, tuple(directions))(*copy.deepcopy(args))
    actual = sum(np.vdot(*pair) for pair in zip(grads, directions.values(), strict=True))
    assert actual == pytest.approx(slope(moved, 0.0, 1.0, 1e-6), rel=1e-4)
