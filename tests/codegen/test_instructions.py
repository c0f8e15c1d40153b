"""Each op of the `loops` stage against NumPy, on every level of instructions that runs here."""

import numpy as np
import pytest

from graphkiln.codegen.executable import load
from graphkiln.codegen.targets import TARGET_NAMES, can_run, named_target
from graphkiln.ir.attributes import Number
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import symbol
from graphkiln.ir.types import F16, F32, F64, I16, I32, I64, INDEX, MemRefType, register_type
from support.loops_modules import build_module, elementwise_module, tensor

TARGETS = [target for target in map(named_target, TARGET_NAMES) if can_run(target)]
N = symbol("n")
LEFT = np.array([0, 1, -1, 7, -7, 100, -128, 127, 3, 64, -2])
RIGHT = np.array([1, 3, 2, 2, 2, 7, 1, 5, 3, 6, 4])
REALS = np.array([0.0, -0.0, 0.5, -1.5, 2.5, 1e-7, 70000.0, -3.75, np.inf, np.nan, 6e-8])


INTEGER_RULES = [
    (lambda x, y: (x + y) * x - y, lambda x, y: (x + y) * x - y),
    (lambda x, y: (x & y) ^ (x | 9), lambda x, y: (x & y) ^ (x | 9)),
    (lambda x, y: x << y, np.left_shift),
    (lambda x, y: x >> y, np.right_shift),
    (Num.min, np.minimum),
    (Num.max, np.maximum),
    (Num.quotient, lambda x, y: (x - np.fmod(x, y)) // y),
    (Num.remainder, np.fmod),
    (lambda x, y: (x < y).where(x, y + 1), lambda x, y: np.where(x < y, x, y + 1)),
]
FLOAT_RULES = [
    (lambda x, y: -(x * y - x) / y + x, lambda x, y: -(x * y - x) / y + x),
    (lambda x, y: abs(x).apply(ops.sqrt), lambda x, y: np.sqrt(abs(x))),
    (lambda x, y: y.apply(ops.copysign, -x), lambda x, y: np.copysign(y, -x)),
    (lambda x, y: x.apply(ops.floor), lambda x, y: np.floor(x)),
    (lambda x, y: x.apply(ops.ceil), lambda x, y: np.ceil(x)),
    (lambda x, y: x.apply(ops.trunc), lambda x, y: np.trunc(x)),
    (lambda x, y: x.apply(ops.roundeven), lambda x, y: np.rint(x)),
    (lambda x, y: (x.is_nan() | (x >= y)).where(y, x), lambda x, y: np.where(x < y, x, y)),
]


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def check_rules(rules, x, y, target, lanes):
    def body(b, left, right, *outputs):
        def step(i):
            mask = None if lanes == 1 else b.lane_numbers(lanes) + i < len(x)
            p, q = (
                b.load(m, i, lanes, mask).as_unsigned(x.dtype.kind == "u") for m in (left, right)
            )
            q = q if mask is None else mask.where(q, 1)
            for (rule, _), out in zip(rules, outputs, strict=False):
                b.store(rule(p, q), out, i, mask)

        b.loop(0, len(x), lanes, step)

    type_ = tensor(x.dtype, len(x))
    module = build_module(body, [type_] * 2, [type_] * len(rules), target=target)
    for actual, (_, reference) in zip(load(module, target).run([x, y]), rules, strict=True):
        with np.errstate(all="ignore"):
            assert_identical(actual, np.asarray(reference(x, y)).astype(x.dtype))


@pytest.fixture(params=TARGETS, ids=lambda target: target.name)
def target(request):
    return request.param


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", ["i1", "u4", "i8"])
def test_integer_ops(target, dtype, lanes):
    check_rules(INTEGER_RULES, LEFT.astype(dtype), RIGHT.astype(dtype), target, lanes)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_float_ops(target, dtype, lanes):
    check_rules(FLOAT_RULES, REALS.astype(dtype), RIGHT.astype(dtype), target, lanes)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[("f2", "f4"), ("f2", "f8"), ("f4", "f2"), ("f8", "f2"), ("f8", "f4")],
        *[("i1", "i8"), ("u1", "i4"), ("i8", "i2"), ("u8", "f4"), ("i4", "f8")],
    ],
)
def test_conversions(target, old, new):
    with np.errstate(over="ignore"):
        x = (REALS if old[0] == "f" else LEFT).astype(old)
        expected = x.astype(new)
    element = register_type(np.dtype(new))
    module = elementwise_module(lambda v: v.convert(element), [old], new, N, 4, target=target)
    assert_identical(load(module, target).run([x])[0], expected)


@pytest.mark.parametrize(
    ("element", "bits"),
    [(F16, 0x7C01), (F32, 0x7F800001), (F32, 0xFFC00123), (F32, 1), (F64, 1 << 63), (F64, 1)],
)
def test_constants_keep_their_bits(element, bits):
    target = named_target("host")

    def body(b, out, _):
        b.store(Num(b, b.pure(ops.constant, (), element, {"value": Number(bits, element)})), out, 0)

    size = element.bits // 8
    (result,) = load(build_module(body, [], [tensor(f"f{size}", 1)]), target).run([])
    assert result.view(f"u{size}")[0] == bits


def test_lanes_are_moved_gathered_and_scattered(target):
    def body(b, x, order, out, _):
        offsets, vector = b.load(order, 0, 4), b.load(x, 1, 4)
        b.prefetch(x, 1 << 40)
        b.store(b.gather(x, offsets, offsets.differs(5)), out, 0)
        b.scatter(vector, out, offsets.convert(INDEX).min(3) + 4)
        b.store(vector.shuffle([3, 4, 0, 7], -vector), out, 8)
        some, none = (b.load(x, 0, 4) > limit for limit in (12, 13))
        flags = [mask.any().convert(F32) for mask in (some, none)]
        b.store(b.vector_of([vector.lane(2), b.load(x, 0), *flags]), out, 12)

    module = build_module(body, [tensor("f4", 6), tensor("i4", 4)], [tensor("f4", 16)])
    x, order = np.arange(10, 16, dtype="f4"), np.array([2, 5, 0, 1], "i4")
    (result,) = load(module, target).run([x, order])
    assert result.tolist() == [12, 0, 10, 11, 13, 14, 11, 12, 14, -11, 11, -14, 13, 10, 1, 0]


@pytest.mark.parametrize("start", [1, 6, 27])
def test_nested_control_flow(start):
    def body(b, x, out, _):
        def collatz(n, steps):
            (following,) = b.branch((n & 1).equals(0), lambda: [n >> 1], lambda: [n * 3 + 1])
            return [following, steps + 1]

        def add_steps(n, total):
            return b.loop_while(lambda n, _: n.differs(1), collatz, [n.convert(I64), total])[1:]

        (total,) = b.loop(1, b.load(x, 0).convert(INDEX), 1, add_steps, [b.constant(0, I64)])
        b.store(total, out, 0)

    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    module = build_module(body, [tensor("i8")], [tensor("i8")])
    (result,) = load(module, named_target("host")).run([np.int64(start)])
    assert result == sum(map(steps, range(1, start)))


def test_private_functions_may_alias_and_return_several_values():
    def body(b, x, out, _):
        inner = LoopBuilder(b.module, b.target, "exp", [x.type, x.type])
        written, read = inner.arguments
        before = inner.load(read, 0)
        inner.store(before + 1, written, 0)
        results = b.call(inner.finish(before, inner.load(read, 0).convert(I16)), x, x)
        for position, result in enumerate(results):
            b.store(Num(b, result).convert(I32), out, position)

    module = build_module(body, [tensor("i4", 1)], [tensor("i4", 2)], written=[0])
    assert load(module, named_target("host")).run([np.array([5], "i4")])[0].tolist() == [5, 6]


def test_the_workspace_is_viewed_at_an_offset():
    def body(b, out, workspace):
        b.store(b.constant(0x0201, I16), b.view(workspace, 2, 1, MemRefType(I16)), 0)
        b.store(b.load(workspace, 2, 2), out, 0)

    module = build_module(body, [], [tensor("i1", 2)], workspace_bytes=4)
    assert load(module, named_target("host")).run([])[0].tolist() == [1, 2]
