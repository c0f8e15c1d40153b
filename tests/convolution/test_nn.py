"""The convolutions and pooling of `gk.nn`, eager and compiled."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.graph import views
from graphkiln.lowering.pipeline import lower
from support import windows as reference
from support.graphs import whole_numbers

X, W = whole_numbers(2, 7, 8, 4), whole_numbers(3, 2, 4, 6)
NONE, ONES = [(0, 0), (0, 0)], (1, 1)
# What "SAME" means for X and W with strides of 2: an odd width's extra element comes last.
SAME = [(1, 1), (0, 0)]


def assert_gives(expected, function, *arrays):
    for result in function(*arrays), gk.function(function)(*arrays):
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


def first(x):
    return np.moveaxis(x, -1, 1)


@pytest.mark.parametrize("strides", [2, [2], (2, 2), [1, 2, 2, 1], np.array([2, 2])])
def test_every_spelling_of_strides(strides):
    result = gk.nn.conv2d(X, W, strides, "SAME")
    assert isinstance(result, gk.Tensor)
    np.testing.assert_array_equal(result, reference.convolve(X, W, (2, 2), SAME, ONES))


def test_same_padding_with_dilation():
    expected = reference.convolve(X, W, ONES, [(2, 2), (1, 2)], (2, 3))
    assert_gives(expected, lambda x, w: gk.nn.conv2d(x, w, 1, "SAME", dilations=[2, 3]), X, W)


def test_channels_first_with_explicit_padding():
    padding = [[0, 0], [0, 0], [2, 0], [1, 3]]
    expected = first(reference.convolve(X, W, (1, 3), padding[2:], ONES))
    assert_gives(
        expected, lambda x, w: gk.nn.conv2d(x, w, [1, 1, 1, 3], padding, "NCHW"), first(X), W
    )


def test_groups_follow_from_the_filter_and_there_may_be_more_batch_axes():
    expected = reference.convolve(X, W[:, :, :2], ONES, NONE, ONES, groups=2)[:, None]
    assert_gives(expected, lambda x, w: gk.nn.convolution(x, w), X[:, None], W[:, :, :2])


def test_one_and_three_spatial_axes():
    expected = reference.convolve(X[0], W[0], (3,), [(0, 0)], (1,))
    assert_gives(expected, lambda x, w: gk.nn.conv1d(x, w, stride=3, padding="VALID"), X[0], W[0])
    expected = reference.convolve(X[None], W[None], (1, 2, 2), [(0, 0), *SAME], (1, 1, 1))
    np.testing.assert_array_equal(gk.nn.conv3d(X[None], W[None], [1, 1, 2, 2, 1], "SAME"), expected)


def test_depthwise_and_separable():
    spread = np.concatenate(
        [reference.convolve(X[..., [c]], W[:, :, [c]], (2, 2), SAME, ONES) for c in range(4)], -1
    )
    assert_gives(spread, lambda x, w: gk.nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"), X, W)
    mix = whole_numbers(1, 1, 24, 5)
    np.testing.assert_array_equal(gk.nn.separable_conv2d(X, W, mix, 2, "SAME"), spread @ mix[0, 0])


def test_transposed():
    y = whole_numbers(2, 4, 4, 6)
    expected = reference.convolve_transposed(y, W, (7, 8), (2, 2), SAME, ONES)
    assert_gives(expected, lambda y, w: gk.nn.conv2d_transpose(y, w, [2, 7, 8, 4], 2), y, W)


def test_padding_counts_in_neither_pool():
    x = X - 5
    for pool, reduce in (gk.nn.max_pool2d, np.max), (gk.nn.avg_pool, np.mean):
        expected = reference.pool(reduce, x, (3, 2), (2, 2), SAME, ONES)
        assert_gives(expected, lambda x, pool=pool: pool(x, [3, 2], 2, "SAME"), x)


def test_float16_is_summed_in_float32():
    x, w = np.ones((1, 4096, 1), "f2"), np.ones((4096, 1, 1), "f2")
    assert_gives(np.full((1, 1, 1), 4096, "f2"), lambda x, w: gk.nn.conv1d(x, w, 1, "VALID"), x, w)


@pytest.mark.slow
def test_one_trace_serves_every_size_and_so_does_its_gradient():
    w = whole_numbers(3, 3, 8, 16, dtype="f8")

    def network(x):
        y = gk.nn.max_pool2d(gk.nn.conv2d(x, w, 2, "SAME"), 3, 2, "SAME")
        return gk.reduce_sum(gk.nn.avg_pool2d(y, 2, 1, "SAME") ** 2)

    signature = [gk.TensorSpec([None, None, None, 8], np.float64)]
    compiled = gk.function(lambda x: gk.value_and_grad(network)(x), input_signature=signature)
    for shape in (1, 1, 1), (2, 9, 12), (0, 4, 4), (3, 40, 7):
        x = whole_numbers(*shape, 8, dtype="f8")
        value, gradient = compiled(x)
        np.testing.assert_allclose(value, network(x), rtol=1e-13)
        np.testing.assert_allclose(gradient, gk.grad(network)(x), rtol=1e-13)
    with pytest.raises(ValueError, match="a spatial axis is empty"):
        compiled(np.zeros((1, 0, 3, 8)))


BAD = {
    "input's channels must be": lambda x: gk.nn.conv2d(x, W[:, :, :3], 1, "SAME"),
    "multiple of the 4 groups": lambda x: gk.nn.conv2d(x, W[:, :, :1], 1, "SAME"),
    "the window spans 9 elements": lambda x: gk.nn.conv2d(x, W, 1, "VALID", dilations=4),
    "strides must be 2 positive": lambda x: gk.nn.conv2d(x, W, 0, "SAME"),
    "strides must be 1 for the batch": lambda x: gk.nn.conv2d(x, W, [2, 1, 1, 1], "SAME"),
    "strides must have 2 or 4 entries": lambda x: gk.nn.conv2d(x, W, [1, 1, 1], "SAME"),
    "padding must be 'SAME'": lambda x: gk.nn.conv2d(x, W, 1, "FULL"),
    "padding cannot be negative": lambda x: gk.nn.conv2d(x, W, 1, [(0, -1), (0, 0)]),
    "data_format must be": lambda x: gk.nn.conv2d(x, W, 1, "SAME", "HWNC"),
    "the input needs a batch axis": lambda x: gk.nn.conv2d(x[0], W, 1, "SAME"),
    "the filter needs 2 spatial axes": lambda x: gk.nn.conv2d(x, W[0], 1, "SAME"),
    "depthwise filter's third size": lambda x: gk.nn.depthwise_conv2d(x, W[:, :, :2], 1, "SAME"),
    "which need an input of shape": lambda x: gk.nn.conv2d_transpose(
        x, W[..., :4], (2, 9, 8, 4), 1
    ),
    "cannot pool an input of shape": lambda x: gk.nn.max_pool2d(x, 8, 1, "VALID"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_arguments_are_named(message):
    for function in BAD[message], gk.function(BAD[message]):
        with pytest.raises(ValueError, match=message):
            function(X)


@pytest.mark.full
def test_tensorflow_agrees():
    tf = pytest.importorskip("tensorflow")
    y = whole_numbers(2, 3, 3, 6)
    calls = [
        lambda nn: nn.conv2d(X, W, [3, 2], "SAME"),
        lambda nn: nn.conv2d(X, W, 1, [[0, 0], [1, 2], [0, 3], [0, 0]], dilations=2),
        lambda nn: nn.conv1d(X[0], W[0], 2, "SAME"),
        lambda nn: nn.conv3d(X[None], W[None], [1, 1, 2, 3, 1], "SAME"),
        lambda nn: nn.depthwise_conv2d(X, W, [1, 1, 1, 1], "SAME", dilations=[2, 2]),
        lambda nn: nn.conv2d_transpose(y, W, [2, 7, 9, 4], 3),
        lambda nn: nn.conv2d_transpose(y, W, [2, 8, 7, 4], 2, "VALID"),
        lambda nn: nn.max_pool(X, 4, 3, "SAME"),
        lambda nn: nn.avg_pool2d(X, 2, [1, 2, 3, 1], "SAME"),
        lambda nn: nn.pool(X, [2, 2], "MAX", dilations=[2, 2]),
    ]
    for call in calls:
        np.testing.assert_array_equal(call(gk.nn).numpy(), call(tf.nn).numpy(), strict=True)
    x = tf.Variable(X)
    with tf.GradientTape() as tape:
        pooled = tf.nn.max_pool2d(x, 3, 2, "SAME")
    ours = gk.grad(lambda x: gk.reduce_sum(gk.nn.max_pool2d(x, 3, 2, "SAME")))(X)
    np.testing.assert_array_equal(ours, tape.gradient(pooled, x))


def test_a_model_with_its_channels_first_runs_with_them_last():
    w, scale = whole_numbers(1, 1, 8, 4), whole_numbers(4, 1, 1)

    def model(x):
        a = np.asarray(gk.nn.conv2d(x, w[:, :, :4], 1, "SAME", "NCHW"))
        both = np.concatenate([np.maximum(a * scale, 0), a], axis=1)[:, :, 1:].repeat(2, axis=3)
        padded = np.pad(both, [(0, 0), (0, 0), (1, 0), (0, 2)])
        return gk.nn.conv2d(padded, w, 1, "SAME", "NCHW")

    assert_gives(model(first(X)).numpy(), model, first(X))
    graph = gk.function(model).get_concrete_function(first(X)).standalone().module
    ops = lower(graph, jit_target(), "optimized").entry.body.ops
    images = [op for op in ops if op.kind is views.transpose and op.result.shape[0] == len(X)]
    assert len(images) == 2, "only the input and the result are transposed"
