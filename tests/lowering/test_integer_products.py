"""Products of bytes, on every kind of dot product, against NumPy's own integers."""

import shutil
import subprocess

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.executable import load
from graphkiln.codegen.targets import jit_target, named_target
from graphkiln.frontend.tensor.windows import convolve
from graphkiln.lowering.pipeline import lower
from support import boards
from support.graphs import compiled

RNG = np.random.default_rng(0)


def signed(*shape):
    return RNG.integers(-128, 128, shape, np.int8)


def unsigned(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def wide(x):
    return x.astype(np.int32)


def dense(terms, columns, make=signed, zero=0):
    weights, bias = (
        np.maximum(make(terms, columns), 1 - 128 * (make is signed)),
        wide(signed(columns)),
    )
    return lambda x: (wide(x) - 7) @ (wide(weights) - zero) + bias


def convolution(filter_, *arguments, zero=-3):
    return lambda x: convolve(wide(x) - zero, wide(filter_), *arguments)


def requantized(layer):
    return lambda x: np.clip(layer(x) >> 9, -128, 127).astype(np.int8)


def transposed(layer):
    return lambda x: layer(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def accumulated(total, a, b):
    total += wide(a) @ wide(b)
    return total[0] + 1


LEFT, ZEROS = signed(9, 40), wide(unsigned(11))
EXTREME = np.full((600, 4), -127, np.int8)
# A function, its arguments, and whether the first axis of the first is left open.
PROGRAMS = {
    "both_given": (lambda a, b: wide(a) @ wide(b), [signed(7, 37), signed(37, 21)], False),
    "stacks": (lambda a, b: wide(a) @ wide(b).mT, [unsigned(3, 5, 16), signed(3, 6, 16)], True),
    "int64": (lambda a, b: a.astype(int) @ b.astype(int), [signed(5, 9), unsigned(9, 5)], False),
    "wrapping": (lambda a, b: a @ b, [signed(6, 10), signed(10, 7)], False),
    "in_place": (accumulated, [wide(signed(5, 6)), signed(5, 8), signed(8, 6)], False),
    "given_zeros": (
        lambda a, b, za, zb: (wide(a) - wide(za)) @ (wide(b) - wide(zb)),
        [unsigned(6, 20), unsigned(20, 9), unsigned(), unsigned(9)],
        False,
    ),
    "one_row": (dense(132, 70), [signed(1, 132)], False),
    "one_unsigned_row": (dense(30, 5), [unsigned(30)], False),
    "any_rows": (requantized(dense(48, 35)), [signed(11, 48)], True),
    "one_column": (dense(20, 1), [signed(2, 3, 20)], False),
    "column_zeros": (dense(19, 11, unsigned, ZEROS), [unsigned(5, 19)], False),
    "largest_sums": (lambda x: wide(x) @ wide(EXTREME), [np.full((2, 600), -128, np.int8)], False),
    "weights_first": (lambda x: wide(LEFT) @ wide(x), [signed(40, 3)], False),
    "conv": (requantized(convolution(signed(3, 3, 8, 18), 1, "SAME")), [signed(2, 5, 7, 8)], True),
    "conv_rgb": (convolution(signed(3, 2, 3, 4), 2, "SAME", zero=9), [unsigned(1, 7, 9, 3)], False),
    "conv_1d": (convolution(signed(4, 5, 6), 1, [(5, 2)], 2), [signed(2, 9, 5)], False),
    "conv_groups": (convolution(signed(2, 2, 2, 9), 1, "SAME"), [signed(1, 4, 5, 6)], False),
    "channels_first": (
        transposed(convolution(signed(3, 3, 4, 5), 1, "SAME")),
        [signed(1, 4, 5, 6)],
        False,
    ),
    "given_padding": (
        lambda x, f, zero: convolve(wide(x) - wide(zero), wide(f), 1, "SAME"),
        [unsigned(1, 5, 5, 4), signed(3, 3, 4, 6), unsigned()],
        False,
    ),
    "depthwise": (convolution(signed(3, 3, 1, 21), 1, "SAME"), [signed(2, 4, 11, 21)], True),
    "multiplier": (
        convolution(unsigned(4, 3, 1, 6), 2, "SAME", zero=5),
        [unsigned(1, 9, 8, 3)],
        False,
    ),
    "one_window": (convolution(signed(3, 2, 1, 5)), [signed(2, 3, 2, 5)], False),
    "one_tap": (convolution(signed(1, 1, 1, 5), (1, 2)), [signed(1, 3, 4, 5)], False),
}


def concrete(name):
    function, arguments, is_open = PROGRAMS[name]
    specs = [gk.TensorSpec(x.shape, x.dtype) for x in arguments]
    if is_open:
        batched = 2 if name == "stacks" else 1
        specs[:batched] = [gk.TensorSpec(("n", *x.shape[1:]), x.dtype) for x in specs[:batched]]
    return gk.function(function).get_concrete_function(*specs)


def copies(name):
    return [np.array(x) for x in PROGRAMS[name][1]]


def expected(name):
    return np.ascontiguousarray(PROGRAMS[name][0](*copies(name)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_product_of_bytes_uses_the_integer_schedule_and_is_exact(name):
    kernels = lower(concrete(name).standalone_module(), jit_target(), "kernel")
    assert any("dot" in op.attrs for x in kernels.functions.values() for op in x.body.ops)
    result, *_ = compiled(kernels)(*copies(name))
    np.testing.assert_array_equal(result, expected(name), strict=True)


@pytest.mark.parametrize(
    "filter_", [signed(3, 3, 24, 70), signed(3, 3, 1, 24)], ids=["full", "depthwise"]
)
def test_open_sizes_on_several_threads(filter_):
    function, target = convolution(filter_, 1, "SAME"), jit_target()._replace(threads=2)
    graph = gk.function(function).get_concrete_function(gk.TensorSpec([None] * 3 + [24], np.int8))
    run = compiled(graph.standalone_module(), target)
    for x in signed(2, 23, 41, 24), signed(1, 1, 2, 24), signed(0, 3, 3, 24):
        np.testing.assert_array_equal(run(x)[0], function(x), strict=True)


def test_threads_share_the_columns_of_few_rows():
    function, x = dense(1000, 1111), signed(3, 1000)
    module = gk.function(function).get_concrete_function(x).standalone_module()
    (result,) = compiled(module, jit_target()._replace(threads=2))(x)
    np.testing.assert_array_equal(result, function(x), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["+dsp", "+mve", "+dotprod", "+avxvnni", "+simd128"])
def test_the_portable_body_of_each_dot_product_means_the_same(features):
    """Scheduled for a machine that has the instruction, and compiled for one that has not."""
    host = jit_target()._replace(threads=1)
    other = host._replace(
        triple="aarch64", features=features, vector_bytes=16 * (features != "+dsp")
    )
    lowered = lower(concrete("any_rows").standalone_module(), other)
    assert any("instruction" in x.attrs for x in lowered.functions.values())
    (result,) = load(lowered, host).run(copies("any_rows"))
    np.testing.assert_array_equal(result, expected("any_rows"), strict=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-22-tools")
@pytest.mark.parametrize(("name", "target"), [("conv", "cortex-m4"), ("multiplier", "x86-64-v3")])
def test_the_loops_are_real_mlir(name, target):
    text = concrete(name).dump("loops", target)
    done = subprocess.run(["mlir-opt-22"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]


INSTRUCTIONS = {
    "x86-64-v3": "vpmaddwd",
    "cortex-m4": "smlad",
    "cortex-m55": "vmlava.s8",
    "wasm32": "i32x4.dot_i16x8_s",
}


def run_everything(target, folder, **machine):
    functions = {name: concrete(name) for name in PROGRAMS}
    gk.export(functions, folder / "all.o", target=target, **machine)
    calls = []
    for name, (_, arguments, is_open) in PROGRAMS.items():
        arrays = [*copies(name), np.zeros_like(expected(name)), boards.Workspace(20_000)]
        calls.append(boards.Call(name, [len(arguments[0])] * is_open + arrays))
    results = boards.run(named_target(target, **machine), [folder / "all.o"], calls)
    for name, result in zip(PROGRAMS, results, strict=True):
        assert result.status == 0, name
        np.testing.assert_array_equal(result.arrays[-1], expected(name), name, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("target", boards.each_board(*INSTRUCTIONS))
def test_every_program_with_each_kind_of_dot_product(target, tmp_path):
    assert INSTRUCTIONS[target] in concrete("conv").dump("asm", target)
    run_everything(target, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("target", boards.each_board(*sorted({*boards.RUNNABLE} - {*INSTRUCTIONS})))
def test_every_program_on_the_other_targets(target, tmp_path):
    run_everything(target, tmp_path)


@pytest.mark.slow
@boards.on_board("aarch64")
def test_every_program_with_neons_dot_product(tmp_path):
    assert "sdot" in concrete("conv").dump("asm", named_target("aarch64", features="+dotprod"))
    run_everything("aarch64", tmp_path, features="+dotprod")


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["alderlake", "cascadelake"])
def test_vnni_is_used_where_the_cpu_has_it(cpu):
    assert "vpdpbusd" in concrete("conv").dump("asm", named_target("x86-64", cpu=cpu))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(150))
def test_a_random_convolution(seed):
    """The schedule is for a random target, and the portable bodies run it here."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rank, groups, inputs = pick(1, 2, 2, 3), pick(1, 1, 2, 5, 17), pick(1, 1, 2, 4, 7)
    window, strides, dilation = (rng.integers(1, top, rank).tolist() for top in (5, 4, 3))
    padding = pick("SAME", "VALID", rng.integers(0, 5, (rank, 2)).tolist())
    spans = [(k - 1) * gap + 1 for k, gap in zip(window, dilation, strict=True)]
    sizes = [span + pick(0, 0, 1, 4, 9) for span in spans]
    x = pick(signed, unsigned)(pick(1, 2), *sizes, groups * inputs)
    filter_ = pick(signed, unsigned)(*window, inputs, groups * pick(1, 1, 2, 5, 19))
    function = convolution(
        np.maximum(filter_, 1 - pick(0, 128) * (filter_.dtype == np.int8)),
        strides,
        padding,
        dilation,
        zero=pick(0, 7),
    )
    shape = [None if k < x.ndim - 1 and seed % 4 == 0 else n for k, n in enumerate(x.shape)]
    graph = gk.function(function).get_concrete_function(gk.TensorSpec(shape, x.dtype))
    host = jit_target()
    scalar = host._replace(triple="thumbv7em", features=pick("+dsp", "+mve", ""), vector_bytes=0)
    lowered = lower(graph.standalone_module(), pick(host, scalar))
    np.testing.assert_array_equal(compiled(lowered, host)(x)[0], function(x), strict=True)
