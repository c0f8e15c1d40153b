"""The primitives and each of their schedules, against direct loops. Inputs end at guard pages."""

from typing import NamedTuple

import numpy as np
import pytest

from graphkiln.codegen.targets import jit_target
from graphkiln.ir import kernel
from graphkiln.ir.graph import convolution, elementwise, reductions, views
from graphkiln.ir.graph.convolution import Geometry
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.signature import Signature
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.lowering.pipeline import lower
from support import windows as reference
from support.graphs import compiled, graph_of, tensor, whole_numbers

# Caches so small that these sizes take many blocks along each axis.
CRAMPED = {"l1_bytes": 2048, "l2_bytes": 16384, "threads": 3}
MACHINES = {
    "host": {},
    "cramped": CRAMPED,
    "narrow": {"vector_bytes": 16, "vector_registers": 16, **CRAMPED},
}


class Case(NamedTuple):
    x: tuple
    filter: tuple
    strides: tuple
    padding: tuple
    dilation: tuple

    @property
    def groups(self):
        return self.x[-1] // self.filter[-2]

    @property
    def y(self):
        sizes = reference.output_sizes(self.x[1:-1], self.filter[:-2], *self[2:])
        return (self.x[0], *sizes, self.filter[-1])

    def attrs(self, sizes):
        geometry = Geometry(self.strides, self.dilation, *zip(*self.padding, strict=True))
        return {"sizes": sizes, "groups": self.groups, **geometry._asdict()}


def case(x, filter_, strides=1, padding=(0, 0), dilation=1):
    rank = len(x) - 2
    strides, dilation = ((n,) * rank if isinstance(n, int) else n for n in (strides, dilation))
    padding = (padding,) * rank if isinstance(padding[0], int) else padding
    return Case(x, filter_, strides, padding, dilation)


CASES = {
    "same": case((2, 9, 11, 19), (3, 3, 19, 70), padding=(1, 1)),
    "strided": case((3, 10, 9, 17), (3, 2, 17, 21), (2, 3), ((0, 1), (2, 0))),
    "depthwise": case((2, 7, 8, 21), (3, 3, 1, 21), (1, 2), (1, 1)),
    "first layer": case((1, 23, 19, 3), (7, 7, 3, 64), 2, (3, 3)),
    "pointwise": case((2, 5, 7, 33), (1, 1, 33, 16)),
    "wider stride than window": case((2, 11, 11, 8), (1, 2, 8, 24), 3),
    "dilated and strided": case((2, 40, 9), (4, 9, 18), 4, (5, 2), 6),
    "grouped": case((2, 6, 7, 24), (2, 3, 8, 30), 1, (1, 0), (2, 1)),
    "small groups": case((2, 6, 5, 57), (3, 2, 3, 38), (2, 1), (1, 1)),
    "many multiplied": case((1, 5, 6, 17), (2, 2, 1, 34), padding=(1, 0)),
    "groups of one output": case((1, 9, 36), (3, 2, 18), padding=(1, 1)),
    "multiplier": case((1, 6, 6, 5), (2, 2, 1, 10), 2, (1, 1)),
    "one channel": case((1, 20, 37, 1), (5, 5, 1, 1), padding=(2, 2)),
    "volume": case((1, 5, 4, 6, 7), (2, 3, 2, 7, 9), (2, 1, 1), (1, 1)),
    "one position": case((1, 3, 3, 40), (3, 3, 40, 40)),
    "no batch": case((0, 5, 5, 8), (3, 3, 8, 16), padding=(1, 1)),
}
QUICK = [("same", "cramped"), ("strided", "host"), ("depthwise", "host"), ("grouped", "narrow")]


def all_three(case, dtype="f4", constant=False):
    x, filter_, y = (whole_numbers(*shape, dtype=dtype) for shape in (case.x, case.filter, case.y))

    def body(b, x, given, y):
        weights = b.constant(filter_) if constant else given
        return [
            b.emit(convolution.convolve, x, weights, **case.attrs(case.y[1:-1])),
            b.emit(convolution.convolve_transposed, y, weights, **case.attrs(case.x[1:-1])),
            b.emit(convolution.convolve_filter, x, y, **case.attrs(case.filter[:-2])),
        ]

    rest = (*case[2:], case.groups)
    expected = [
        reference.convolve(x, filter_, *rest),
        reference.convolve_transposed(y, filter_, case.x[1:-1], *rest),
        reference.convolve_filter(x, y, case.filter[:-2], *rest),
    ]
    arrays = [x, filter_, y]
    return graph_of(body, *(tensor(*z.shape, dtype=dtype) for z in arrays)), arrays, expected


def assert_all_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def contractions(module, target=None):
    kernels = lower(module, target or jit_target(), "kernel").functions.values()
    return [op for function in kernels for op in function.body.ops if op.kind is kernel.contract]


@pytest.mark.parametrize("name", CASES)
def test_the_meaning_in_numpy_survives_printing(name):
    module, arrays, expected = all_three(CASES[name])
    assert_all_equal(interpret(parse_module(print_module(module)), arrays), expected)


@pytest.mark.parametrize(
    ("name", "machine"),
    [
        pytest.param(name, machine, marks=() if (name, machine) in QUICK else pytest.mark.slow)
        for name in CASES
        for machine in MACHINES
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_compiled(name, machine, constant):
    module, arrays, expected = all_three(CASES[name], constant=constant)
    target = jit_target()._replace(**MACHINES[machine])
    assert_all_equal(compiled(module, target)(*arrays), expected)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "i1", "u2", "i4"])
def test_other_dtypes(dtype):
    module, arrays, expected = all_three(CASES["strided"], dtype)
    assert_all_equal(compiled(module)(*arrays), expected)


def test_no_result_depends_on_the_number_of_threads():
    module, arrays, _ = all_three(case((4, 18, 18, 32), (3, 3, 32, 96)), constant=True)
    arrays = [np.random.default_rng(1).standard_normal(x.shape, np.float32) for x in arrays]
    one, many = (compiled(module, jit_target()._replace(threads=n))(*arrays) for n in (1, 5))
    assert_all_equal(many, one)


def test_all_three_are_tiled_and_none_copies_its_windows():
    large = case((8, 30, 30, 32), (5, 5, 32, 32), padding=(2, 2))

    def body(b, x, filter_):
        y = b.emit(convolution.convolve, x, filter_, **large.attrs((30, 30)))
        return [
            b.emit(convolution.convolve_transposed, y, filter_, **large.attrs((30, 30))),
            b.emit(convolution.convolve_filter, x, y, **large.attrs((5, 5))),
        ]

    module = graph_of(body, tensor(*large.x), tensor(*large.filter))
    target = jit_target()._replace(threads=1)
    assert len(contractions(module, target)) == 3
    # All windows together are 25 times the input.
    assert Signature.of(lower(module, target).entry).workspace_bytes < 6 * 4 * np.prod(large.x)


def residual_layer(case, filter_):
    def body(b, x, skip):
        y = b.emit(convolution.convolve, x, b.constant(filter_), **case.attrs(case.y[1:-1]))
        return b.emit(elementwise.maximum, b.emit(elementwise.add, y, skip), b.constant(0, "f4"))

    return graph_of(body, tensor(*case.x), tensor(*case.y))


@pytest.mark.parametrize(
    ("x", "outputs", "padding", "machine"),
    [
        ((1, 7, 7, 32), 48, (1, 1), "host"),
        ((3, 13, 10, 48), 160, ((0, 2), (3, 0)), "cramped"),
        ((2, 8, 9, 32), 32, (0, 0), "narrow"),
    ],
)
def test_winograd_rounds_like_a_plain_sum(x, outputs, padding, machine):
    layer, rng = case(x, (3, 3, x[-1], outputs), padding=padding), np.random.default_rng(0)
    x, filter_, skip = (rng.standard_normal(n, np.float32) for n in (x, layer.filter, layer.y))
    module, target = residual_layer(layer, filter_), jit_target()._replace(**MACHINES[machine])
    (op,) = contractions(module, target)
    assert op.attrs["winograd"]
    exact = reference.convolve(x.astype("f8"), filter_.astype("f8"), *layer[2:]) + skip
    magnitude = reference.convolve(abs(x), abs(filter_), *layer[2:]).max()
    (result,) = compiled(module, target)(x, skip)
    assert abs(result - np.maximum(exact, 0)).max() < 2 * np.finfo("f4").eps * magnitude


def test_a_nan_reaches_only_the_windows_that_cover_it():
    layer = case((1, 8, 8, 32), (3, 3, 32, 32), padding=(1, 1))
    x, filter_, skip = (whole_numbers(*shape) for shape in (layer.x, layer.filter, layer.y))
    x[0, 0, 0, 3] = x[0, 4, 7, 0] = np.nan
    expected = np.maximum(reference.convolve(x, filter_, *layer[2:]) + skip, 0)
    assert_all_equal(compiled(residual_layer(layer, filter_))(x, skip), [expected])


@pytest.mark.parametrize(("outputs", "machine"), [(32, "host"), (176, "cramped"), (48, "narrow")])
def test_winograd_keeps_infinities(outputs, machine):
    layer = case((2, 9, 7, 32), (3, 3, 32, outputs), padding=((1, 2), (0, 1)))
    x, filter_, skip = (whole_numbers(*shape) for shape in (layer.x, layer.filter, layer.y))
    x[0, 0, 0, 3] = x[0, 4, 5, 0] = x[1, 8, 6, 31] = x[1, 2, 2, 7] = np.inf
    x[0, 5, 4, 9], x[1, 3, 3, 1] = -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = np.maximum(reference.convolve(x, filter_, *layer[2:]) + skip, 0)
    assert np.isinf(expected).any()
    module, target = residual_layer(layer, filter_), jit_target()._replace(**MACHINES[machine])
    assert contractions(module, target)[0].attrs["winograd"]
    assert_all_equal(compiled(module, target)(x, skip), [expected])


def test_constant_matrices_are_packed_once_and_kept_once():
    weights = whole_numbers(128, 70)

    def body(b, *lefts):
        right = b.emit(views.transpose, b.constant(weights), order=(1, 0))
        return [b.emit(reductions.matmul, left, right) for left in lefts]

    module = graph_of(body, tensor(9, 70), tensor("n", 70))
    lowered = lower(module, jit_target())
    assert [x.size for x in lowered.data.values()] == [weights.size]
    assert not any("pack" in name for name in lowered.functions)
    lefts = whole_numbers(9, 70), whole_numbers(31, 70)
    assert_all_equal(compiled(module)(*lefts), [x @ weights.T for x in lefts])


@pytest.mark.parametrize("channels", [3, 19])
@pytest.mark.parametrize(("combine", "reduce"), [("add", np.sum), ("maximum", np.max)])
def test_pooling(channels, combine, reduce):
    x, window = whole_numbers(2, 9, 8, channels) - 5, (3, 2)
    ways = [((2, 1), ((1, 1), (0, 1)), (1, 2)), ((3, 2), ((0, 0), (0, 0)), (1, 1))]

    def pool(b, x, strides, padding, dilation):
        sizes = reference.output_sizes((9, 8), window, strides, padding, dilation)
        geometry = Geometry(strides, dilation, *zip(*padding, strict=True))._asdict()
        return b.emit(convolution.pool, x, combine=combine, window=window, sizes=sizes, **geometry)

    module = graph_of(lambda b, x: [pool(b, x, *way) for way in ways], tensor(*x.shape))
    expected = [reference.pool(reduce, x, window, *way) for way in ways]
    assert_all_equal(interpret(module, [x]), expected)
    assert_all_equal(compiled(module)(x), expected)


def test_a_long_constant_column_needs_no_scratch():
    weights, x = whole_numbers(700, 600), whole_numbers(1, 700)
    module = graph_of(
        lambda b, x: b.emit(reductions.matmul, x, b.constant(weights)), tensor(1, 700)
    )
    assert Signature.of(lower(module, jit_target()).entry).workspace_bytes == 0
    assert_all_equal(compiled(module)(x), [x @ weights])
