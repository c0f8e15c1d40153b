"""The op table on every target that runs here: a sample when `slow`, and every op when `full`."""

import functools
import warnings
import zlib

import numpy as np
import pytest
from ops.harness import as_callable, assert_close, outcome
from ops.operands import SIZES
from ops.table import ROWS, elementwise
from targets.cross import failures, is_numeric, leaves_of, record

import graphkiln as gk
from graphkiln.frontend.numpy_ops.registry import public_name
from graphkiln.ir.graph import control
from support.boards import each_board

OPS = [(row, op) for row in ROWS for op in row.ops]
# Targets differ most in their scalar arithmetic, so these ops run on each kind of it.
ARITHMETIC = {op for row in elementwise.ROWS for op in row.ops if isinstance(op, np.ufunc)}
BATCHES = 24
_DRAWS = 30


def name_of(op):
    return op if isinstance(op, str) else public_name(op)


def _passing(row, function, dtype):
    """Arguments, and the calls that NumPy takes with them. Special scalars may need a few draws."""
    rng = np.random.default_rng(0)
    for _ in range(_DRAWS):
        args = [x.build(rng, SIZES[0], dtype, k) for k, x in enumerate(row.operands)]
        results = {call: outcome(call, function, *args) for call in row.calls}
        if results := {x: y for x, y in results.items() if not isinstance(y, Exception)}:
            break
    return args, results


def _recorded(label, function, calls, args, compare, specs=None):
    """None if there are no calls, or if the type of some result depends on values."""

    def all_calls(*args):
        return [call(function, *args) for call in calls]

    try:
        with warnings.catch_warnings(action="ignore"):
            return record(label, all_calls, args, compare, specs) if calls else None
    except gk.TraceError as error:
        if "type or length depends on values" not in str(error):
            raise
        return None


def case_of(row, op, dtype, *, unknown_sizes):
    """None if no call of the row gives numbers for this dtype."""
    function = as_callable(op)
    args, results = _passing(row, function, dtype)
    # A dtype or a string is settled while tracing, and cannot be returned in C.
    leaves = {call: [x for x in leaves_of(results[call]) if x is not None] for call in results}
    calls = [call for call, found in leaves.items() if found and all(map(is_numeric, found))]
    compare = functools.partial(assert_close, dtype=dtype, **row.tolerance)
    label = f"{name_of(op)} on {dtype}"
    if unknown_sizes:
        specs = [gk.TensorSpec(x.shape, x.dtype or dtype) for x in row.operands]
        case = _recorded(f"{label}, of unknown sizes", function, calls, args, compare, specs)
        # Sizes that are worked out from unknown ones may need a vast workspace.
        graph = case and case.function.standalone().module.entry.body
        if graph and not any(op.kind is control.bind for op in graph.walk()):
            return case
    if case := _recorded(label, function, calls, args, compare):
        return case
    calls = [call for call in calls if _recorded(label, function, [call], args, compare)]
    return _recorded(label, function, calls, args, compare)


def cases_of(row, op, *, thorough):
    """The op's name picks a dtype, and whether sizes are known. `thorough` adds more dtypes."""
    seed = zlib.crc32(name_of(op).encode())
    start = seed % len(row.dtypes)
    rotated = row.dtypes[start:] + row.dtypes[:start]
    tried = ((x, case_of(row, op, x, unknown_sizes=bool(seed & 256))) for x in rotated)
    first, case = next((pair for pair in tried if pair[1]), (None, None))
    wanted = ("f4", "f8", "i8", "i1") if op in ARITHMETIC else ("f4",)
    others = [x for x in wanted if thorough and x in row.dtypes and x != first]
    more = (case_of(row, op, dtype, unknown_sizes=not seed & 256) for dtype in others)
    return list(filter(None, [case, *more]))


@functools.lru_cache(maxsize=1)
def batch(start, step, *, thorough):
    return [case for pair in OPS[start::step] for case in cases_of(*pair, thorough=thorough)]


@pytest.mark.slow
@pytest.mark.parametrize("target", each_board())
def test_sample(target):
    """The target's name picks its share of the table."""
    step = 29
    cases = batch(zlib.crc32(target.encode()) % step, step, thorough=False)
    assert failures(cases, target, with_stack=True) == []


@pytest.mark.full
@pytest.mark.parametrize("target", each_board())
@pytest.mark.parametrize("number", range(BATCHES))
def test_every_op(number, target):
    assert failures(batch(number, BATCHES, thorough=True), target) == []
