"""The gradient of each call in the op table, against finite differences of NumPy's own results.

A new row is covered without more ado, unless `EXEMPT` says why it is not.
"""

import zlib

import numpy as np
import pytest
from ops.harness import as_callable, outcome
from ops.table import ROWS
from ops.test_table import name_of

import graphkiln as gk
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.verifier import verify
from support.differences import slope, weighted_sum

SIZES = {"n": 4, "m": 5, "k": 3, "w": 9}
EXEMPT = {
    ".view()": "the bits of a float, read as another dtype, have no gradient",
}
CASES = [
    pytest.param(row, op, dtype, id=f"{name_of(op)}-{dtype}")
    for row in ROWS
    for op in row.ops
    for dtype in ("f8", "c16")
    if dtype in row.dtypes and name_of(op) not in EXEMPT
]


def one_in(count):
    return [case for case in CASES if zlib.crc32(case.id.encode()) % count == 0]


def noise(rng, like):
    parts = rng.uniform(-1, 1, (2, *like.shape))
    return parts[0] + 1j * parts[1] if like.dtype.kind == "c" else parts[0]


def ordinary(rng, array, *, above_one):
    """Near `array`, but away from special values and ties, where there is no derivative."""
    if array.dtype not in ("f8", "c16"):
        return array
    near = np.where(abs(array) < 10, array, 0.6) + 0.1 * noise(rng, array)
    return np.asarray(1 + abs(near) if above_one else near, array.dtype)


def smooth_draw(row, dtype, loss):
    """Arguments, a direction for each that varies, and the slope. None if NumPy takes none."""
    is_rejected = True
    for seed in range(8):
        rng = np.random.default_rng(seed)
        built = (x.build(rng, SIZES, dtype, k) for k, x in enumerate(row.operands))
        args = [ordinary(rng, x, above_one=seed == 7) for x in built]
        directions = {k: noise(rng, x) for k, x in enumerate(args) if x.dtype in ("f8", "c16")}

        def moved(t, args=args, directions=directions):
            shifts = {k: t * direction for k, direction in directions.items()}
            return loss(
                *(np.array(x + shifts[k] if k in shifts else x) for k, x in enumerate(args))
            )

        slopes = [outcome(slope, moved, 0.0, 1.0, step) for step in (1e-4, 3e-5)]
        if directions and not any(isinstance(x, Exception) for x in slopes):
            is_rejected = False
            if np.isclose(*slopes, rtol=1e-7, atol=1e-7):
                return args, directions, slopes[0]
    assert is_rejected, "finite differences find no derivative"
    return None


def interpreted(gradient, args):
    """By the reference interpreter, to which complex numbers are pairs of floats."""
    module = gk.function(gradient).get_concrete_function(*args).standalone_module()
    verify(module)
    pairs = [x[..., None].view("f8") if x.dtype.kind == "c" else x for x in args]
    return interpret(module, pairs)


def check(row, op, dtype, *, compiled):
    function = as_callable(op)
    for call in row.calls:

        def loss(*args, call=call):
            return weighted_sum(call(function, *args))

        if draw := smooth_draw(row, dtype, loss):
            args, directions, expected = draw
            gradient = gk.grad(loss, tuple(directions))
            if compiled:
                specs = [
                    gk.TensorSpec(x.shape, y.dtype) for x, y in zip(row.operands, args, strict=True)
                ]
                grads = gk.function(gradient, input_signature=specs)(*args)
            else:
                grads = interpreted(gradient, args)
            pairs = zip(grads, directions.values(), strict=True)
            actual = sum(np.ravel(x).view("f8") @ np.ravel(y).view("f8") for x, y in pairs)
            where = f"{call.__code__.co_filename}:{call.__code__.co_firstlineno}"
            assert actual == pytest.approx(expected, rel=1e-5, abs=1e-6), where


@pytest.mark.parametrize(("row", "op", "dtype"), one_in(20))
def test_sample(row, op, dtype):
    check(row, op, dtype, compiled=False)


def by_compile_time(case):
    is_large = case.id.startswith(("np.linalg", "np.fft")) or case.id.endswith("c16")
    return pytest.param(*case.values, id=case.id, marks=pytest.mark.full if is_large else ())


@pytest.mark.slow
@pytest.mark.parametrize(("row", "op", "dtype"), [*map(by_compile_time, one_in(13))])
def test_sample_compiled_for_any_sizes(row, op, dtype):
    check(row, op, dtype, compiled=True)


@pytest.mark.full
@pytest.mark.parametrize(("row", "op", "dtype"), CASES)
def test_every_row(row, op, dtype):
    check(row, op, dtype, compiled=False)
