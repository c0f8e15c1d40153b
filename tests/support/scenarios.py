"""Runs a scenario with and without the decorator, and checks refusals."""

import inspect
from contextlib import contextmanager

import pytest

import graphkiln as gk
from graphkiln.frontend.errors import is_refusal
from support.compare import assert_same


def agrees(scenario):
    """Make a test of `scenario(jit)`, whose result must not depend on `jit` being the decorator."""

    def test():
        expected = scenario(lambda function: function)
        assert_same(scenario(gk.function), expected, rtol=1e-12)

    test.__name__ = scenario.__name__
    return test


@contextmanager
def refused(words):
    """The refusal must hold `words`, offer a way out, and name a line marked `# refused`."""
    with pytest.raises(gk.TraceError, match=words) as caught:
        yield
    error = caught.value
    assert is_refusal(error)
    assert error.way_out
    assert error.location.file == inspect.stack(0)[2].filename
    assert "# refused" in str(error), str(error)
