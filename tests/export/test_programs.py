"""The programs of the case files that make arrays whose sizes depend on values, without a heap."""

import contextlib
import copy
import ctypes
import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from programs.test_cases import cases

import graphkiln as gk
from graphkiln.codegen.targets import named_target
from graphkiln.frontend import structure
from graphkiln.frontend.function.exporting import lower_library
from support.c_programs import concrete
from support.compare import assert_same
from support.tools import needs

CAPACITY = 5000


def arrays_in(value):
    return [x for x in structure.flatten(value)[0] if isinstance(x, np.ndarray | np.generic)]


def calls_with_rooms():
    """The first call of each case that can be exported, if it checks some array's room."""
    for case in cases():
        calls = []

        def record(function, calls=calls):
            def call(*given):
                calls.append((function, copy.deepcopy(given)))
                return function(*given)

            return call

        # Cases that use more of the decorator than a plain call, or need Python, are left out.
        with contextlib.suppress(AttributeError, IndexError, TypeError, gk.TraceError):
            case.values[0](record)
            function, args = calls[0]
            traced = concrete(function, *args)
            library = lower_library({"f": traced}, named_target("host"), None, CAPACITY)
            (interface,) = library.functions
            has_room = any(error.macro == "F_ERROR_CAPACITY" for error in interface.errors)
            if has_room and not interface.takes_context:
                yield case.id, function, traced, interface, args


@pytest.mark.full
@needs("cc")
def test_programs_with_sizes_that_depend_on_values():
    checked = 0
    for label, function, traced, interface, args in calls_with_rooms():
        path = Path(f"lib{label}.so")
        gk.export(traced, path, name="f", capacity=CAPACITY)
        inputs = [np.array(x, order="C") for x in arrays_in(args)]
        outputs = [
            (np.zeros(CAPACITY, x.type.dtype), np.zeros(x.type.rank, np.int64))
            if x.capacity
            else (np.zeros(*x.type),)
            for x in interface.arrays[len(inputs) :]
        ]
        room = np.full(interface.workspace_bytes + 64, 0xA5, np.uint8)
        pointers = [
            ctypes.c_void_p(x.ctypes.data) for x in (*inputs, *itertools.chain(*outputs), room)
        ]
        assert ctypes.CDLL(os.path.abspath(path)).f(*pointers) == 0, label
        assert set(room[-64:]) == {0xA5}, label
        expected = [x for x in structure.flatten(function(*args))[0] if x is not None]
        for (data, *shape), wanted in zip(outputs, expected, strict=True):
            result = data[: shape[0].prod()].reshape(shape[0]) if shape else data
            assert_same(result, np.asarray(wanted, result.dtype), ulps=64, rtol=1e-9, atol=1e-12)
        checked += 1
    assert checked >= 10
