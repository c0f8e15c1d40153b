"""Layers, optimizers and losses give Keras's numbers, eagerly and compiled."""

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.keras_cases import CASES, RECORDING, results


def check(name, actual):
    with np.load(RECORDING) as recording:
        expected = [recording[key] for key in recording if key.startswith(f"{name}/")]
    assert expected
    assert_same(actual, expected, rtol=2e-5, atol=1e-5, signed_zero=False)


@pytest.mark.parametrize("name", CASES)
def test_eagerly(name):
    check(name, results(name, gk))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_compiled(name):
    check(name, results(name, gk, gk.function))


@pytest.mark.full
def test_the_recording_is_what_keras_gives():
    tf = pytest.importorskip("tensorflow")
    for name in CASES:
        check(name, results(name, tf))
