"""The op table, after saving and loading: a sample when `slow`, and every op when `full`."""

import numpy as np
import pytest
from targets.test_op_table import batch

import graphkiln as gk

BATCHES = 12


def differences(cases, folder):
    found = []
    for case in cases:
        gk.saved_model.save(case.function, folder)
        inputs = [x.copy() for x in case.inputs]
        try:
            outputs = gk.saved_model.load(folder).signatures["serving_default"](*inputs).values()
            expected = (*case.outputs, *case.inputs_afterwards)
            for ours, theirs in zip((*outputs, *inputs), expected, strict=True):
                case.compare(np.asarray(ours), theirs)
        except Exception as error:
            found.append(f"{case.label}: {type(error).__name__}: {error}")
    return found


@pytest.mark.slow
def test_sample(tmp_path):
    assert differences(batch(5, 23, thorough=False), tmp_path) == []


@pytest.mark.full
@pytest.mark.parametrize("number", range(BATCHES))
def test_every_op(number, tmp_path):
    assert differences(batch(number, BATCHES, thorough=False), tmp_path) == []
