"""If, Loop, Scan, sequences and functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphkiln as gk
from support.onnx_text import load, normal


def test_the_arms_of_an_if_may_differ_in_size():
    model = load("""
    g (bool c, float[n] x) => (float[?] y) {
        y = If(c) <
            then_branch = a () => (float[?] t) { t = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[?] e) { e = Neg(x) }>
    }""")
    x = normal(3)
    assert_array_equal(model(np.True_, x)["y"], [*x, *x])
    assert_array_equal(model(np.False_, x)["y"], -x)


def test_an_arm_that_cannot_run_fails_only_when_it_is_taken():
    model = load("""
    g (bool c, float[2] x, float[3] z) => (float[2] y) {
        y = If(c) <
            then_branch = a () => (float[2] t) { t = Add(x, z) },
            else_branch = b () => (float[2] e) { e = Neg(x) }>
    }""")
    assert_array_equal(model(False, normal(2), normal(3))["y"], -normal(2))
    with pytest.raises(ValueError, match="broadcast"):
        model(True, normal(2), normal(3))


def test_a_loop_with_a_condition_stacks_any_number_of_rows():
    model = load("""
    g (int64 most, float limit, float[2] x) => (float[2] y, float[?, 2] rows) {
        top = ReduceMax<keepdims = 0>(x)
        first = Less(top, limit)
        y, rows = Loop(most, first, x) <
            body = b (int64 i, bool c, float[2] v) => (bool again, float[2] w, float[2] row) {
                step = CastLike(i, v)
                w = Add(v, step)
                row = Identity(v)
                high = ReduceMax<keepdims = 0>(w)
                again = Less(high, limit)
            }>
    }""")
    for most, limit in [(2**63 - 1, 3000), (3, 3000), (0, 9), (-1, 9), (9, 0)]:
        x, rows = np.array([0, 1], np.float32), []
        while len(rows) < most and x.max() < limit:
            rows, x = [*rows, x], x + len(rows)
        result = model(most, limit, [0, 1])
        assert_array_equal(result["y"], x)
        assert_array_equal(result["rows"], np.reshape(rows, (-1, 2)))


def test_a_loop_that_stops_early_needs_no_room_for_its_trip_count():
    model = load("""
    g (int64 most, float[65536] x) => (float[?, 65536] rows) {
        yes = Constant<value = bool {1}>()
        one = Constant<value_int = 1>()
        rows = Loop(most, yes) <body = b (int64 i, bool c) => (bool again, float[65536] row) {
            again = Less(i, one)
            row = Identity(x)
        }>
    }""")
    assert_array_equal(model(2**62, normal(65536))["rows"], [normal(65536)] * 2)


def test_what_a_loop_carries_may_grow():
    model = load("""
    g (int64 n, float[1] x) => (float[?] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool again, float[?] w) {
            again = Identity(c)
            minus = Neg(v)
            w = Concat<axis = 0>(v, minus)
        }>
    }""")
    assert_array_equal(model(0, [1])["y"], [1])
    assert_array_equal(model(3, [1])["y"], [1, -1, -1, 1, -1, 1, 1, -1])


def test_a_loop_fills_a_sequence():
    model = load("""
    g (float[n, 2] x) => (float[?] y, float[2] last, int64 count) {
        shape = Shape(x)
        zero = Constant<value_int = 0>()
        n = Gather(shape, zero)
        empty = SequenceEmpty()
        items = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float[2]) s)
                => (bool again, seq(float[2]) longer) {
            again = Identity(c)
            row = Gather(x, i)
            square = Mul(row, row)
            longer = SequenceInsert(s, square)
        }>
        y = ConcatFromSequence<axis = 0>(items)
        minus = Constant<value_int = -1>()
        last = SequenceAt(items, minus)
        count = SequenceLength(items)
    }""")
    for x in (normal(1, 2), normal(40, 2)):
        result = model(x)
        assert_array_equal(result["y"], (x * x).ravel())
        assert_array_equal(result["last"], x[-1] * x[-1])
        assert result["count"] == len(x)


def test_sequences_of_known_length():
    model = load("""
    g (float[3, 2] x, int64 k) => (float[2] picked, float[2, 3] y) {
        rows = SplitToSequence<keepdims = 0>(x)
        picked = SequenceAt(rows, k)
        zero = Constant<value_int = 0>()
        fewer = SequenceErase(rows)
        more = SequenceInsert(fewer, picked, zero)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(more)
    }""")
    x = normal(3, 2)
    assert_array_equal(model(x, -1)["y"], x[[2, 0, 1]].T)
    with pytest.raises(IndexError):
        model(x, 3)


SCAN = """
g (float[2] start, float[2, n] x) => (float[2] total, float[2, n] sums) {
    total, sums = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[2] s, float[2] column) => (float[2] t, float[2] row) {
            t = Add(s, column)
            row = Identity(t)
        }>
}"""


def test_a_scan_runs_backward_along_any_axis():
    model, start = load(SCAN), normal(2)
    for x in (normal(2, 5), normal(2, 0)):
        result = model(start, x)
        assert_allclose(result["total"], start + x.sum(1), atol=1e-6)
        assert_allclose(result["sums"], start[:, None] + x[:, ::-1].cumsum(1)[:, ::-1], atol=1e-6)


def test_the_gradient_goes_through_a_scan():
    model = load(SCAN)
    gradient = gk.grad(lambda x: model(normal(2), x)["sums"].sum())(normal(2, 4))
    assert_array_equal(gradient, [[1, 2, 3, 4]] * 2)


def test_functions_of_the_model_pass_on_attributes_and_missing_inputs():
    model = load("""
    g (float[4] x, float top) => (float[4] y, float[4] z) {
        y = local.Outer<slope = 0.5>(x, top)
        z = local.Inner(x)
    }
    <domain: "local", opset_import: ["local" : 1]>
    Outer <slope> (x, top) => (y) { y = local.Inner<leak: float = @slope>(x, top) }
    <domain: "local", opset_import: ["" : 18]>
    Inner <leak: float = 0.25> (x, top) => (y) {
        t = LeakyRelu<alpha: float = @leak>(x)
        y = Clip(t, "", top)
    }""")
    result = model([-4, -2, 1, 9], 3)
    assert_array_equal(result["y"], [-2, -1, 1, 3])
    assert_array_equal(result["z"], [-1, -0.5, 1, 9])
