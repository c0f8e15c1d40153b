"""Where a small target computes differently from a host: in software, or in 32 bits."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from elementary.test_accuracy import CASES, WIDER, any_floats, errors_in_ulps
from targets.cross import failures, record

import graphkiln as gk
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.targets import named_target
from support import boards
from support.boards import Call, Workspace, each_board
from support.compare import assert_same
from support.halves import HALVES, chains, conversions, every_value, operands_of_conversions

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ON_32_BITS = each_board("cortex-m4", "riscv32", "wasm32")


def run(target, function, specs, calls, **options):
    """The header of `function`, and the result of each list of C arguments before the workspace."""
    concrete = gk.function(function).get_concrete_function(*specs)
    with tempfile.TemporaryDirectory() as folder:
        code, header = gk.export(concrete, Path(folder, "f.o"), target=target, name="f", **options)
        calls = [Call("f", [*arguments, Workspace(1 << 12)]) for arguments in calls]
        return header.read_text(), boards.run(target, [code], calls)


def mapped(target, function, *operands):
    _, (result,) = run(target, function, operands, [[*operands, np.zeros_like(operands[0])]])
    return result.arrays[-1]


@pytest.mark.slow
@pytest.mark.parametrize("target", each_board("cortex-m3", "cortex-m4"))
@pytest.mark.parametrize(
    ("name", "function"), [("sin", np.sin), ("cos", np.cos), ("tan", np.tan), ("powf", np.power)]
)
def test_float32_functions_are_accurate_without_float64(target, name, function):
    case = CASES[name]
    operands = [x[::3].copy() for x in case.samples(np.random.default_rng(0), np.float32, 9000)]
    exact = case.reference(*[x.astype(WIDER[np.float32]) for x in operands])
    assert errors_in_ulps(mapped(target, function, *operands), exact).max() <= 4


@pytest.mark.slow
@pytest.mark.parametrize("target", each_board("cortex-m3"))
@pytest.mark.parametrize("dtype", WIDER)
def test_roots_and_remainders_in_software_are_exact(target, dtype):
    x, y = any_floats(np.random.default_rng(0), dtype, 20_000).reshape(2, -1)
    squares = np.arange(1, 1001, dtype=dtype) ** 2
    roots = np.concatenate([x, squares, np.nextafter(squares, 0), np.nextafter(squares, np.inf)])
    assert_same(mapped(target, np.sqrt, roots), np.sqrt(roots))
    assert_same(mapped(target, np.fmod, x, y), np.fmod(x, y))


@pytest.mark.slow
@pytest.mark.parametrize("target", each_board("cortex-m4", "cortex-m55"))
def test_a_long_float32_sum_stays_accurate(target):
    def total(x):
        return x.sum()

    x = np.full(400_000, 0.1, np.float32)
    calls = [[x, np.zeros((), np.float32)], [np.where(np.arange(x.size) == 5, np.inf, x), x[:1]]]
    _, (finite, infinite) = run(target, total, [x], calls)
    np.testing.assert_allclose(finite.arrays[1], x.sum(dtype=np.float64), rtol=1e-6)
    assert infinite.arrays[1] == np.inf


@pytest.mark.slow
@boards.on_board("cortex-m55")
def test_helium_flushes_subnormals_only_in_sums_of_products():
    def both(x, w):
        return x * x[::-1] + x, np.maximum(x, 0), x.sum(), x @ w

    x, w = np.full(16, 1e-40, np.float32), np.ones((16, 8), np.float32)
    expected = list(map(np.asarray, both(x, w)))
    call = [x, w, *map(np.ones_like, expected)]
    _, (usual,) = run("cortex-m55", both, [x, w], [call])
    assert_same(usual.arrays[2:], [*expected[:3], np.zeros(8, np.float32)])
    _, (strict,) = run("cortex-m55", both, [x, w], [call], features="-mve.fp")
    assert_same(strict.arrays[2:], expected)


def code_of(header, kind):
    return int(header.partition(f"#define F_ERROR_{kind} ")[2].split()[0])


@pytest.mark.slow
@pytest.mark.parametrize("target", ON_32_BITS)
def test_sizes_that_32_bits_cannot_hold_are_refused(target):
    def pairs(x, y):
        return (x[:, None] > y).ravel()[::3].sum() + np.arange(len(x) * len(y)).sum()

    def count(x, y):
        return np.arange(len(x) * len(y)).sum()

    specs = [gk.TensorSpec([name], np.int8) for name in "nm"]
    x, out = np.arange(4, dtype=np.int8), np.zeros((), np.int64)
    sizes = [(4, 4), (2**32 + 4, 4), (-(2**32) + 4, 4), (2**16, 2**16 + 1)]
    for function, kind in (pairs, "SIZE"), (count, "MEMORY"):
        header, results = run(target, function, specs, [[*pair, x, x, out] for pair in sizes])
        too_large = [code_of(header, "SIZE")] * 2 + [code_of(header, kind)]
        assert [result.status for result in results] == [0, *too_large]
        assert results[0].arrays[2] == function(x, x)


@pytest.mark.slow
@pytest.mark.parametrize("target", ON_32_BITS)
def test_python_integers_keep_64_bits_where_sizes_have_32(target):
    def scaled(x):
        return len(x) * 3_000_000_000, np.arange(len(x)) * 2**40, min(len(x) * 2**32, 7)

    def first_above(x, limit):
        for i in range(limit):
            if x[i] > 2:
                return i * 2**33 + limit
        return limit

    def head(x, stop):
        return x[:stop].sum(), x[stop // 2**31 :].sum()

    x, specs = np.arange(9, dtype=np.int32), [gk.TensorSpec([None], np.int32)]
    cases = [record("scaled", scaled, [x], assert_same, specs)]
    for function in (first_above, head):
        cases.append(record(function.__name__, function, [x, np.int64(2**32 + 1)], assert_same))
    assert failures(cases, target) == []


@pytest.mark.slow
@pytest.mark.parametrize("target", ON_32_BITS)
def test_an_index_is_checked_before_it_is_narrowed(target):
    x, out = np.arange(4, dtype=np.float32), np.zeros(1, np.float32)
    calls = [[x, np.array([index]), out] for index in (1, 2**32 + 1)]
    header, results = run(target, lambda x, at: x[at], calls[0][:2], calls)
    assert [result.status for result in results] == [0, code_of(header, "INDEX")]


@pytest.mark.parametrize(
    ("function", "size"), [(np.negative, 2**29), (lambda x: np.arange(2**32 + 1).sum() + x, 1)]
)
def test_fixed_sizes_beyond_32_bits_are_refused_at_export(function, size, tmp_path):
    concrete = gk.function(function).get_concrete_function(gk.TensorSpec([size], np.float32))
    with pytest.raises(CodegenError, match="cortex-m4"):
        gk.export(concrete, tmp_path / "f.o", target="cortex-m4", name="f")


@pytest.mark.slow
@boards.on_board("cortex-m4")
def test_the_harness_notices_a_wrong_result():
    case = record("negative", np.negative, [np.ones(3)], functools.partial(assert_same, ulps=8))
    (problem,) = failures([case._replace(outputs=[np.ones(3)])], "cortex-m4")
    assert "differs in 3 of 3" in problem


def half_cases(half, step):
    def products(x, w):
        return np.dot(x, w), x[0].astype(np.float32) @ w, w.sum(0)

    x, compare = every_value(half)[::step], functools.partial(assert_same, signed_zero=False)
    operands = [x[:: step if x.size > 2000 else 1] for x in operands_of_conversions(half)]
    matrices = [
        (np.arange(n * m).reshape(n, m) % 5 - 2).astype(half) for n, m in [(9, 40), (40, 33)]
    ]
    return [
        record("conversions", conversions, operands, assert_same),
        record("chains", chains, [x, np.random.default_rng(0).permutation(x)], compare),
        record("products", products, matrices, compare),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("target", each_board("cortex-m4", "aarch64", "wasm32"))
def test_a_sample_of_bfloat16(target):
    assert failures(half_cases(gk.bfloat16, 31), target) == []


@pytest.mark.full
@pytest.mark.parametrize("target", each_board())
@HALVES
def test_halves(target, half):
    """A board has no room for every value."""
    step = 31 if named_target(target).bare_metal else 1
    assert failures(half_cases(half, step), target) == []
