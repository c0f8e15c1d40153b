"""Compares functions with control flow against themselves, undecorated."""

import copy
import linecache

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same


def outcome(function, arguments):
    """What a call gives or raises, and what it leaves in copies of its arguments."""
    arguments = copy.deepcopy(arguments)
    try:
        result = function(*arguments)
    except Exception as error:
        if isinstance(error, gk.TraceError) and not hasattr(error, "kind"):
            raise
        return ("raised", getattr(error, "kind", type(error)).__name__), arguments
    returned = result if isinstance(result, tuple) else (result,)
    arrays = [x for x in arguments if isinstance(x, np.ndarray)]
    shared = [
        isinstance(x, np.ndarray) and np.shares_memory(x, y) for x in returned for y in arrays
    ]
    return result, arguments, shared


def agrees(*calls):
    """Turns a function into a test that it keeps the one law for each tuple of arguments."""

    def as_test(function):
        def test():
            compiled = gk.function(function)
            for arguments in calls:
                arguments = arguments if isinstance(arguments, tuple) else (arguments,)
                assert_same(outcome(compiled, arguments), outcome(function, arguments), ulps=16)

        return test

    return as_test


def refused(cause, *arguments):
    """Turns a function into a test that it is refused, at the line marked `# refused`."""

    def as_test(function):
        def test():
            with pytest.raises(gk.TraceError, match=cause) as caught:
                gk.function(function)(*copy.deepcopy(arguments))
            assert caught.value.way_out
            assert "# refused" in linecache.getline(*caught.value.location)

        return test

    return as_test


def graph_text(function, *arguments):
    return gk.function(function).get_concrete_function(*arguments).dump("graph")
