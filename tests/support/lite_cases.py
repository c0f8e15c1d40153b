"""TFLite models of one operator each, with scales that keep their results off the limits."""

import math
from functools import partial

import numpy as np

from support.lite_models import RELU, RELU6, RELU_N1_TO_1, SAME, TANH, VALID, ModelBuilder


class Case(ModelBuilder):
    """The same recipe makes a model of int8 or of float32. Sizes of real numbers set the scales."""

    def __init__(self, dtype, seed):
        super().__init__()
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.is_quantized = dtype == np.int8

    def steps(self, size, zero=None):
        """A scale and a zero point for real numbers of up to about `size`."""
        if not self.is_quantized:
            return ()
        zero = int(self.rng.integers(-30, 30)) if zero is None else zero
        return np.float32(size / 128 * self.rng.uniform(0.9, 1.1)), zero

    def given(self, shape, steps=None):
        return self.input(shape, self.dtype, *(steps or self.steps(2)))

    def result(self, shape, steps):
        return self.tensor(shape, self.dtype, *steps)

    def scale_of(self, number):
        return self.tensors[number]["Quantization"][1]["Scale"]

    def weights(self, shape, axis, terms, *, per_channel=True):
        if not self.is_quantized:
            return self.constant((self.rng.normal(size=shape) / terms**0.5).astype(np.float32))
        scales = self.rng.uniform(0.5, 1.5, shape[axis] if per_channel else 1) / 74 / terms**0.5
        return self.constant(self.rng.integers(-127, 128, shape, np.int8), scales, axis=axis)

    def bias(self, count, x, weights):
        real = self.rng.normal(size=count) * 0.3
        if not self.is_quantized:
            return self.constant(real.astype(np.float32))
        scales = self.scale_of(x) * self.scale_of(weights)
        return self.constant(np.round(real / scales).astype(np.int32), scales)

    def activated(self, activation):
        return self.steps(2, -128) if activation == RELU else self.steps(8 if activation else 4)

    def random_inputs(self):
        shapes = [tuple(self.tensors[number]["Shape"]) for number in self.inputs]
        if self.is_quantized and "Quantization" in self.tensors[self.inputs[0]]:
            return [self.rng.integers(-128, 128, shape, np.int8) for shape in shapes]
        return [self.rng.uniform(-2, 2, shape).astype(np.float32) for shape in shapes]


def _placed(shape, window, strides, padding, dilation=(1, 1)):
    spans = [0 if padding == SAME else (k - 1) * d for k, d in zip(window, dilation, strict=True)]
    sizes = [-((span - n) // s) for n, span, s in zip(shape[1:3], spans, strides, strict=True)]
    return (shape[0], *sizes), {"Padding": padding, "StrideH": strides[0], "StrideW": strides[1]}


def convolution(
    m, shape, window, channels, strides=(1, 1), padding=SAME, dilation=(1, 1), activation=0, **kind
):
    """`kind` may give a depth `multiplier` in place of `channels`, or `groups`."""
    x, (outer, options) = m.given(shape), _placed(shape, window, strides, padding, dilation)
    options |= {"DilationHFactor": dilation[0], "DilationWFactor": dilation[1]}
    if multiplier := kind.get("multiplier"):
        name, table, channels = "DEPTHWISE_CONV_2D", "DepthwiseConv2D", shape[3] * multiplier
        weights = m.weights((1, *window, channels), 3, math.prod(window))
        options["DepthMultiplier"] = multiplier
    else:
        name, table, inputs = "CONV_2D", "Conv2D", shape[3] // kind.get("groups", 1)
        weights = m.weights((channels, *window, inputs), 0, math.prod(window) * inputs)
    y = m.result((*outer, channels), m.activated(activation))
    operands = [x, weights, m.bias(channels, x, weights)]
    m.operator(name, operands, y, table, FusedActivationFunction=activation, **options)


def transposed_convolution(m):
    x, weights, shape = m.given((2, 4, 5, 3)), m.weights((6, 3, 3, 3), 0, 9), [2, 8, 10, 6]
    operands = [m.constant(shape), weights, x, m.bias(6, x, weights)]
    y = m.result(shape, m.steps(4))
    m.operator("TRANSPOSE_CONV", operands, y, "TransposeConv", StrideH=2, StrideW=2, Padding=SAME)


def dense(m, shape, units, activation=0, *, per_channel=False, bias=True, keep=False):
    x, weights = (
        m.given(shape),
        m.weights((units, shape[-1]), 0, shape[-1], per_channel=per_channel),
    )
    outer = shape[:-1] if keep else (math.prod(shape[:-1]),)
    operands = [x, weights, m.bias(units, x, weights) if bias else None]
    y, options = m.result((*outer, units), m.activated(activation)), {"KeepNumDims": keep}
    options["FusedActivationFunction"] = activation
    m.operator("FULLY_CONNECTED", operands, y, "FullyConnected", **options)


def batch_matmul(m):
    operands, y = [m.given((3, 7, 10)), m.given((3, 9, 10))], m.result((3, 7, 9), m.steps(16))
    m.operator("BATCH_MATMUL", operands, y, "BatchMatMul", AdjY=True)


def pool(m, name, shape, window, strides, padding, activation=0):
    steps, (outer, options) = m.steps(2), _placed(shape, window, strides, padding)
    x, y = m.given(shape, steps), m.result((*outer, shape[3]), steps)
    options |= {"FilterHeight": window[0], "FilterWidth": window[1]}
    m.operator(name, [x], y, "Pool2D", FusedActivationFunction=activation, **options)


def binary(m, name, table, other=(2, 9, 11, 5), **options):
    operands = [m.given((2, 9, 11, 5)), m.given(other, m.steps(1.3))]
    size = 12 if name == "SQUARED_DIFFERENCE" else 4
    m.operator(name, operands, m.result((2, 9, 11, 5), m.steps(size)), table, **options)


def unary(m, name, table=None, size=6, fixed=None, shape=(8, 256), **options):
    """`fixed` is the output's scale and zero point, if the operator prescribes them."""
    x = m.given(shape, m.steps(size))
    y = m.result(shape, fixed if fixed and m.is_quantized else m.steps(size))
    m.operator(name, [x], y, table, **options)


def reciprocal_root(m):
    x = m.given((8, 256), m.steps(2, -128))
    m.operator("RSQRT", [x], m.result((8, 256), m.steps(4, -128)))


def prelu(m):
    slopes = m.weights((1, 1, 5), 2, 9, per_channel=False)
    m.operator("PRELU", [m.given((2, 9, 11, 5)), slopes], m.result((2, 9, 11, 5), m.steps(2)))


def reduction(m, name, axes, shape, size=None, keep=False):
    steps = m.steps(2)
    x, y = m.given((2, 5, 7, 12), steps), m.result(shape, m.steps(size) if size else steps)
    m.operator(name, [x, m.constant(axes)], y, "Reducer", KeepDims=keep)


def moving(m, name, given, parameters, made, table=None, **options):
    """All tensors have one scale. `given` and `made` are lists of shapes."""
    steps = m.steps(2)
    operands = [*(m.given(shape, steps) for shape in given), *map(m.constant, parameters)]
    operands = operands[::-1] if name == "SPLIT" else operands
    m.operator(name, operands, [m.result(shape, steps) for shape in made], table, **options)


def conversion(m, name, source, target):
    def tensor(make, dtype, size):
        return make((8, 256), dtype, *(() if dtype == np.float32 else m.steps(size)))

    m.operator(name, [tensor(m.input, source, 2)], tensor(m.tensor, target, 2.6))


def lstm(m, shape, units, *, time_major=False, clip=10.0, cell_bits=11):
    x, steps, batch = m.given(shape), m.steps(1), shape[time_major]
    weights = [m.weights((units, n), 0, n, per_channel=False) for n in [shape[2]] * 4 + [units] * 4]
    biases = [m.bias(units, x, w) for w in weights[:4]]
    hidden = m.tensor((batch, units), m.dtype, *steps, IsVariable=True)
    kind = (np.int16, 2.0**-cell_bits) if m.is_quantized else (np.float32,)
    cell = m.tensor((batch, units), *kind, IsVariable=True)
    operands = [x, *weights, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    options = {"FusedActivationFunction": TANH, "TimeMajor": time_major, "CellClip": clip}
    y = m.result((*shape[:2], units), steps)
    m.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, y, "UnidirectionalSequenceLSTM", **options)


def case(recipe, *args, **options):
    return lambda m: recipe(m, *args, **options)


conv, depthwise = partial(case, convolution), partial(case, convolution, channels=None)
move = partial(case, moving)
IMAGE, SHARES = (2, 4, 6, 8), (1 / 256, -128)

BOTH = {
    "conv": conv((2, 9, 11, 8), (3, 3), 21),
    "conv-strided-rgb": conv((1, 12, 13, 3), (3, 3), 8, (2, 2), activation=RELU),
    "conv-dilated": conv((1, 11, 10, 5), (3, 2), 7, (1, 2), VALID, (2, 3), RELU6),
    "conv-pointwise": conv((2, 5, 5, 16), (1, 1), 40, activation=RELU_N1_TO_1),
    "conv-one-channel": conv((1, 20, 6, 1), (10, 4), 1, (2, 2)),
    "conv-grouped": conv((1, 7, 7, 12), (3, 3), 15, groups=3),
    "depthwise": depthwise((2, 7, 13, 19), (3, 3), multiplier=1),
    "depthwise-strided": depthwise((1, 12, 12, 8), (3, 3), strides=(2, 2), multiplier=1),
    "depthwise-multiplier": depthwise((1, 9, 8, 5), (5, 3), dilation=(1, 2), multiplier=3),
    "depthwise-valid": depthwise(
        (3, 9, 4, 6), (2, 4), padding=VALID, multiplier=2, activation=RELU
    ),
    "depthwise-of-one": depthwise((1, 25, 20, 1), (10, 8), strides=(2, 2), multiplier=8),
    "transposed-conv": transposed_convolution,
    "dense": case(dense, (1, 200), 70),
    "dense-rows": case(dense, (7, 33), 10, RELU, per_channel=True),
    "dense-no-bias": case(dense, (2, 5, 16), 9, bias=False, keep=True),
    "batch-matmul": batch_matmul,
    "average": case(pool, "AVERAGE_POOL_2D", (2, 9, 8, 5), (3, 3), (2, 2), SAME),
    "average-valid": case(pool, "AVERAGE_POOL_2D", (1, 8, 8, 9), (2, 2), (2, 2), VALID, RELU),
    "average-global": case(pool, "AVERAGE_POOL_2D", (2, 5, 4, 64), (5, 4), (5, 4), VALID),
    "max-pool": case(pool, "MAX_POOL_2D", (2, 9, 8, 5), (3, 2), (2, 1), SAME, RELU_N1_TO_1),
    "add": case(binary, "ADD", "Add"),
    "add-broadcast": case(binary, "ADD", "Add", (11, 1), FusedActivationFunction=RELU),
    "sub": case(binary, "SUB", "Sub"),
    "mul": case(binary, "MUL", "Mul"),
    "mul-broadcast": case(binary, "MUL", "Mul", (2, 1, 1, 5), FusedActivationFunction=RELU6),
    "squared-difference": case(binary, "SQUARED_DIFFERENCE", "SquaredDifference"),
    "mean": case(reduction, "MEAN", [1, 2], (2, 1, 1, 12), 0.7, keep=True),
    "mean-same-scale": case(reduction, "MEAN", [-1], (2, 5, 7)),
    "sum": case(reduction, "SUM", [0, 2], (5, 12), 15),
    "reduce-max": case(reduction, "REDUCE_MAX", [1], (2, 7, 12)),
    "softmax": case(unary, "SOFTMAX", "Softmax", 3, SHARES, (60, 12), Beta=1.0),
    "softmax-sharp": case(unary, "SOFTMAX", "Softmax", 20, SHARES, (2, 90, 3), Beta=0.7),
    "logistic": case(unary, "LOGISTIC", fixed=SHARES),
    "logistic-wide": case(unary, "LOGISTIC", size=20, fixed=SHARES),
    "tanh": case(unary, "TANH", size=3, fixed=(1 / 128, 0)),
    "relu": case(unary, "RELU"),
    "relu6": case(unary, "RELU6", size=9),
    "leaky-relu": case(unary, "LEAKY_RELU", "LeakyRelu", Alpha=0.2),
    "hard-swish": case(unary, "HARD_SWISH"),
    "prelu": prelu,
    "abs": case(unary, "ABS"),
    "elu": case(unary, "ELU", size=3),
    "pad": move("PAD", [IMAGE], [[[0, 0], [1, 2], [3, 0], [0, 1]]], [(2, 7, 9, 9)]),
    "mirror-pad": move("MIRROR_PAD", [(4, 5)], [[[1, 2], [3, 0]]], [(7, 8)], "MirrorPad"),
    "concatenation": move(
        "CONCATENATION", [IMAGE, (2, 4, 3, 8)], [], [(2, 4, 9, 8)], "Concatenation", Axis=-2
    ),
    "reshape": move("RESHAPE", [IMAGE], [[-1, 48]], [(8, 48)]),
    "strided-slice": move(
        "STRIDED_SLICE",
        [IMAGE],
        [[1, 0, -1, 1], [2, 3, 0, 100], [1, 2, -2, 3]],
        [(2, 3, 3)],
        "StridedSlice",
        ShrinkAxisMask=1,
        EndMask=6,
    ),
    "slice": move("SLICE", [IMAGE], [[0, 1, 2, 3], [-1, 2, 3, 4]], [(2, 2, 3, 4)]),
    "transpose": move("TRANSPOSE", [IMAGE], [[0, 3, 1, 2]], [(2, 8, 4, 6)]),
    "squeeze": move("SQUEEZE", [(9, 1, 5, 1)], [], [(9, 5)], "Squeeze"),
    "expand-dims": move("EXPAND_DIMS", [(9, 5)], [1], [(9, 1, 5)]),
    "pack": move("PACK", [(4, 5)] * 3, [], [(4, 3, 5)], "Pack", Axis=1, ValuesCount=3),
    "unpack": move("UNPACK", [(9, 2, 5)], [], [(9, 5)] * 2, "Unpack", Axis=1, Num=2),
    "split": move("SPLIT", [IMAGE], [2], [(2, 4, 2, 8)] * 3, "Split", NumSplits=3),
    "split-v": move("SPLIT_V", [(9, 7)], [[3, 4], 1], [(9, 3), (9, 4)], "SplitV", NumSplits=2),
    "gather": move("GATHER", [IMAGE], [[5, 0, 5]], [(2, 4, 3, 8)], "Gather", Axis=2),
    "maximum": move("MAXIMUM", [IMAGE, IMAGE], [], [IMAGE]),
    "to-depth": move("SPACE_TO_DEPTH", [IMAGE], [], [(2, 2, 3, 32)], "SpaceToDepth", BlockSize=2),
    "from-depth": move("DEPTH_TO_SPACE", [IMAGE], [], [(2, 8, 12, 2)], "DepthToSpace", BlockSize=2),
    "to-batch": move("SPACE_TO_BATCH_ND", [IMAGE], [[2, 3], [[0, 0], [0, 0]]], [(12, 2, 2, 8)]),
    "from-batch": move("BATCH_TO_SPACE_ND", [IMAGE], [[2, 1], [[1, 0], [0, 2]]], [(1, 7, 4, 8)]),
    **{
        f"nearest-{option}": move(
            "RESIZE_NEAREST_NEIGHBOR",
            [IMAGE],
            [[7, 11]],
            [(2, 7, 11, 8)],
            "ResizeNearestNeighbor",
            AlignCorners=option == "corners",
        )
        for option in ("corners", "plain")
    },
    **{
        f"bilinear-{option}-{height}": move(
            "RESIZE_BILINEAR",
            [IMAGE],
            [[height, width]],
            [(2, height, width, 8)],
            "ResizeBilinear",
            AlignCorners=option == "corners",
            HalfPixelCenters=option == "centers",
        )
        for option in ("corners", "centers", "plain")
        for height, width in ((9, 17), (3, 1))
    },
    "lstm": case(lstm, (2, 9, 6), 10),
    "lstm-time-major": case(lstm, (7, 3, 5), 4, time_major=True, clip=0.5, cell_bits=13),
    "lstm-fine-cell": case(lstm, (1, 12, 8), 20, clip=0.0, cell_bits=12),
}
ONLY_INT8 = {
    "rsqrt": reciprocal_root,
    "quantize": case(conversion, "QUANTIZE", np.float32, np.int8),
    "requantize": case(conversion, "QUANTIZE", np.int8, np.int8),
    "dequantize": case(conversion, "DEQUANTIZE", np.int8, np.float32),
}
ONLY_FLOAT = {
    "add-n": move("ADD_N", [IMAGE] * 3, [], [IMAGE]),
    "div": case(binary, "DIV", "Div"),
    "l2-norm": case(unary, "L2_NORMALIZATION", "L2Norm"),
    **{name.lower(): case(unary, name) for name in ("EXP", "LOG_SOFTMAX", "ROUND")},
}
RECIPES = {np.int8: BOTH | ONLY_INT8, np.float32: BOTH | ONLY_FLOAT}


def built(name, dtype, seed=0):
    model = Case(dtype, seed)
    RECIPES[dtype][name](model)
    return model
