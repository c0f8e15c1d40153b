"""Runs the calls of a row with NumPy and compiled, and compares what they give or raise."""

import warnings
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from ops.operands import ALL, COMPLEX, LAYOUTS

import graphkiln as gk
from support.compare import assert_same, kind_of

_SCALAR_DRAWS = 30


class Row(NamedTuple):
    """Each of `calls` takes one of `ops` and then the operands.

    An op is a callable, or a string: ".name()" for a method and ".name" for an attribute.
    """

    ops: tuple
    operands: tuple
    calls: tuple
    dtypes: tuple
    tolerance: dict
    sampled: int | None


def row(ops, operands, *calls, dtypes=ALL, sampled=None, **tolerance):
    """`tolerance` is passed to `assert_same`, except that `epsilons` is relative to the dtype.

    With `sampled`, the default run has only that many of the ops.
    """
    ops = tuple(ops) if isinstance(ops, list) else (ops,)
    calls = calls or (lambda f, *args: f(*args),)
    return Row(ops, tuple(operands), calls, dtypes, tolerance, sampled)


def also_on_complex(rows):
    return [x._replace(dtypes=(*ALL, *COMPLEX)) if x.dtypes == ALL else x for x in rows]


def as_callable(op):
    if not isinstance(op, str):
        return op
    name = op.strip(".()")
    if op.endswith("()"):
        return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)
    return lambda x: getattr(x, name)


def outcome(function, *args):
    """What `function` gives, or the exception that it raises."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*args)
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            return error


def public_type(error):
    return next(kind for kind in type(error).__mro__ if "._" not in kind.__module__)


def compile_calls(op, calls, signature):
    def all_calls(*args):
        return [call(op, *args) for call in calls]

    return gk.function(all_calls, input_signature=signature)


def assert_close(actual, expected, dtype, epsilons=0, **tolerance):
    if epsilons and type(expected) in (tuple, list) and type(actual) is type(expected):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, dtype, epsilons, **tolerance)
        return
    if epsilons:
        dtypes = (np.dtype(dtype), getattr(expected, "dtype", np.dtype("f8")), np.dtype("f8"))
        error = epsilons * max(float(ml_dtypes.finfo(x).eps) for x in dtypes if kind_of(x) in "fc")
        tolerance |= {"rtol": error, "atol": error}
    assert_same(actual, expected, **tolerance)


class Trial:
    """One op of a row on one dtype, compiled for fixed sizes or once for all of them."""

    def __init__(self, row, op, dtype, *, unknown_sizes):
        self.row, self.op, self.dtype = row, as_callable(op), dtype
        specs = [gk.TensorSpec(x.shape, x.dtype or dtype) for x in row.operands]
        self.signature = specs if unknown_sizes else None
        self.compiled = {}

    def _function(self, calls):
        if calls not in self.compiled:
            self.compiled[calls] = compile_calls(self.op, calls, self.signature)
        return self.compiled[calls]

    def _draws(self, sizes, layout):
        """Lists of arguments. A row that takes scalars needs many to meet the special values."""
        rng = np.random.default_rng(sum(sizes.values()))
        for _ in range(1 if any(x.shape for x in self.row.operands) else _SCALAR_DRAWS):
            built = (x.build(rng, sizes, self.dtype, k) for k, x in enumerate(self.row.operands))
            yield [LAYOUTS[layout](x) for x in built]

    def passing_calls(self, sizes):
        return {
            call
            for args in self._draws(sizes, "contiguous")
            for call in self.row.calls
            if not isinstance(outcome(call, self.op, *args), Exception)
        }

    def check(self, sizes, layout="contiguous", *, may_compile=True):
        for args in self._draws(sizes, layout):
            shown = sizes if any(x.ndim for x in args) else args
            self._check(args, f"on {self.dtype}, {layout}, {shown}", may_compile)

    def _check(self, args, where, may_compile):
        expected = {call: outcome(call, self.op, *args) for call in self.row.calls}
        passing = tuple(c for c, result in expected.items() if not isinstance(result, Exception))
        if not may_compile and passing not in self.compiled:
            return
        for call, error in expected.items():
            if call not in passing and (may_compile or (call,) in self.compiled):
                raised = outcome(self._function((call,)), *args)
                if not isinstance(raised, public_type(error)):
                    pytest.fail(f"{_line(call)} {where} gives {raised!r}, not {error!r}")
        results = outcome(self._function(passing), *args) if passing else []
        if isinstance(results, Exception):
            raise results
        for call, actual in zip(passing, results, strict=True):
            try:
                assert_close(actual, expected[call], self.dtype, **self.row.tolerance)
            except AssertionError as difference:
                pytest.fail(f"{_line(call)} {where}: {difference}")


def _line(call):
    return f"the call at {call.__code__.co_filename}:{call.__code__.co_firstlineno}"
