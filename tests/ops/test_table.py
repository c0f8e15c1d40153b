"""Every op against NumPy: a fixed sample by default, and every dtype and size when `full`."""

import zlib

import pytest
from ml_dtypes import bfloat16
from ops.harness import Trial
from ops.operands import LAYOUTS, SIZES
from ops.table import ROWS

from graphkiln.frontend.numpy_ops.registry import covered, public_name


def name_of(op):
    return op if isinstance(op, str) else public_name(op)


CASES = [pytest.param(row, op, id=name_of(op)) for row in ROWS for op in row.ops]
SAMPLE = [pytest.param(row, op, id=name_of(op)) for row in ROWS for op in row.ops[: row.sampled]]
# These refuse bfloat16, or its scalars do not have them.
NOT_FOR_BFLOAT16 = (
    "np.histogram",
    "np.nanmedian",
    "np.nanquantile",
    "np.nanpercentile",
    ".is_integer",
    # NumPy rounds each of its partial sums. test_halves.py holds it to the exact sum.
    "np.trap",
)
BFLOAT16_CASES = [
    x for x in CASES if "f2" in x.values[0].dtypes and not x.id.startswith(NOT_FOR_BFLOAT16)
]


def test_every_op_has_a_row():
    assert set(covered()) - {name_of(op) for row in ROWS for op in row.ops} == set()


@pytest.mark.parametrize(("row", "op"), SAMPLE)
def test_sample(row, op):
    """The op's name picks the dtype, the layout and whether sizes are known."""
    seed = zlib.crc32(name_of(op).encode())
    start = seed % len(row.dtypes)
    dtypes = row.dtypes[start:] + row.dtypes[:start]
    trials = [Trial(row, op, dtype, unknown_sizes=bool(seed & 256)) for dtype in dtypes]
    trial = max(trials, key=lambda trial: len(trial.passing_calls(SIZES[0])))
    assert trial.passing_calls(SIZES[0]), "NumPy itself rejects every call of the row"
    trial.check(SIZES[0], list(LAYOUTS)[(seed >> 9) % len(LAYOUTS)])
    for sizes in SIZES[1:] if trial.signature else ():
        trial.check(sizes, may_compile=False)


@pytest.mark.full
@pytest.mark.parametrize(("row", "op"), CASES)
def test_every_dtype_size_and_layout(row, op):
    for number, dtype in enumerate(row.dtypes):
        fixed = Trial(row, op, dtype, unknown_sizes=False)
        fixed.check(SIZES[0], list(LAYOUTS)[number % len(LAYOUTS)])
        fixed.check(SIZES[1 + number % (len(SIZES) - 1)])
        general = Trial(row, op, dtype, unknown_sizes=True)
        for sizes in SIZES:
            general.check(sizes)


@pytest.mark.parametrize(("row", "op"), BFLOAT16_CASES[::24])
def test_sample_on_bfloat16(row, op):
    Trial(row, op, bfloat16, unknown_sizes=False).check(SIZES[0])


@pytest.mark.full
@pytest.mark.parametrize(("row", "op"), BFLOAT16_CASES)
def test_bfloat16(row, op):
    Trial(row, op, bfloat16, unknown_sizes=False).check(SIZES[0], "strided")
    general = Trial(row, op, bfloat16, unknown_sizes=True)
    for sizes in SIZES:
        general.check(sizes)
