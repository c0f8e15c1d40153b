"""What is timed, on which inputs, and how much work it is."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16
from peers import UNKNOWN_SIZES
from programs import arrays, loops, models, networks, steps

F16, BF16, F32, F64 = map(np.dtype, (np.float16, bfloat16, np.float32, np.float64))

# The error that is allowed, as a share of the largest value. Sums may be reordered.
TOLERANCES = {F16: 2e-3, BF16: 1.6e-2, F32: 2e-5, F64: 1e-11}
# A step's result is a small difference of float32 weights, and a gradient jumps where rounding
# takes an activation across zero.
STEP_TOLERANCE = 1e-3

NO_HALVES = {"numba": "Numba has no 16-bit floats on a CPU"}
NO_LIBRARY = {
    "numba": "Numba has no convolution, attention or gradients, and would call NumPy's BLAS"
}
SCALAR_STEPS = dict.fromkeys(
    ("tf", "torch", "torch.compile"),
    "It dispatches each step of a scalar recurrence, which takes seconds",
)
NOT_A_MODEL = {"onnxruntime": "ONNX Runtime is timed on whole models"}
FIXED = {UNKNOWN_SIZES: "It has no size that would vary"}


class Workload(NamedTuple):
    name: str
    program: Callable | steps.Task
    # Gives the arguments, from a random generator.
    build: Callable
    # Of each argument, or None. A size that is a name is left open in the run with unknown sizes.
    shapes: tuple
    # An elementary function counts as one.
    flops: float
    dtype: np.dtype = F32
    # The bytes that must be read or written, if not just the arguments and the result once each.
    traffic: float | None = None
    # The peers that do not apply, and why.
    absent: dict[str, str] = NOT_A_MODEL
    tolerance: float | None = None

    def without(self, absent):
        return self._replace(absent=self.absent | absent)


def normals(rng, dtype, shape, scale=1):
    return (scale * rng.standard_normal(shape, F64 if dtype == F64 else F32)).astype(dtype)


def on_normals(program, dtype, shapes, flops, **sizes):
    """`program` on normally distributed arrays, whose `shapes` are like "n 3, m 3"."""
    named = [[int(x) if x.isdigit() else x for x in shape.split()] for shape in shapes.split(",")]
    actual = [tuple(sizes.get(x, x) for x in shape) for shape in named]
    label = ", ".join("x".join(map(str, shape)) for shape in dict.fromkeys(actual))
    workload = Workload(
        f"{program.__name__} {dtype} {label}",
        program,
        lambda rng: [normals(rng, dtype, shape) for shape in actual],
        tuple(named),
        flops,
        dtype,
    )
    return workload.without((NO_HALVES if dtype.itemsize == 2 else {}) | ({} if sizes else FIXED))


def product(dtype, m, k, n, program=arrays.product):
    """A size of None makes a vector."""
    shapes = {
        arrays.product_left_transposed: "k m, k n",
        arrays.product_right_transposed: "m k, n k",
    }.get(program, f"{'m' * bool(m)} k, k {'n' * bool(n)}")
    return on_normals(program, dtype, shapes, 2 * (m or 1) * k * (n or 1), m=m, k=k, n=n)


def attention(program, batch, heads, tokens, share=1):
    shapes, flops = ", ".join([f"b {heads} t 64"] * 3), share * 4 * batch * heads * tokens**2 * 64
    return on_normals(program, F32, shapes, flops, b=batch, t=tokens).without(NO_LIBRARY)


def convolution(program, images, filters, stride=1):
    def build(rng):
        layer = {"filters": normals(rng, F32, filters), "bias": normals(rng, F32, filters[-1:])}
        return [normals(rng, F32, images), layer]

    name = (
        f"{program.__name__} float32 {', '.join('x'.join(map(str, x)) for x in (images, filters))}"
    )
    flops = 2 * prod(images[:3]) * prod(filters) / stride**2
    return Workload(name, program, build, (["batch", "height", "width", images[3]], None), flops)


def training(name, network, optimizer, flops, inputs, *shapes):
    """A network with weights of `shapes`, followed by a dense layer for ten classes."""
    return Workload(
        f"{name}, batch {inputs[0]}, {optimizer}",
        steps.Task(network, optimizer),
        partial(steps.build, inputs, [*shapes, (10,)]),
        (),
        flops * inputs[0],
        tolerance=STEP_TOLERANCE,
    ).without(NO_LIBRARY)


def model(name, program, flops, traffic=None):
    build, shapes = getattr(models, program.__name__), (["tokens"], None)
    return Workload(name, program, build, shapes, flops, F32, traffic, NO_LIBRARY, 1e-4)


def embedding_bags(rng):
    return [normals(rng, F32, (100_000, 64)), rng.integers(100_000, size=(2048, 40))]


def two_towers(rng):
    left, right = ([normals(rng, F32, (64, 64), 1 / 8) for _ in range(12)] for _ in range(2))
    return [normals(rng, F32, (32, 64)), left, right]


def iir_filter(rng):
    return [rng.standard_normal(200_003), np.array([0.2, 0.4, 0.2]), np.array([-0.37, 0.2])]


def edit_distances(rng):
    return [rng.integers(4, size=n) for n in (500, 601)]


def mandelbrot(_):
    return [np.linspace(-2, 0.6, 400), np.linspace(-1.2, 1.2, 300)]


def nbody(rng):
    return [*rng.standard_normal((2, 3, 500)), rng.random(500)]


def kalman(rng):
    track = rng.standard_normal((2_000, 2)).cumsum(axis=0)
    motion = np.eye(4) + 0.1 * np.eye(4, k=2)
    return [track, motion, np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2)]


def loop(name, build, shapes, flops):
    return Workload(name, getattr(loops, build.__name__), build, shapes, flops, F64)


TINY = [
    on_normals(arrays.add, F32, "n, n", 4, n=4),
    on_normals(arrays.read_two_globals, F64, "4", 8),
    on_normals(arrays.dense, F32, "n 16, 16 8, 8", 272, n=1),
]

FUSED = [
    on_normals(arrays.gelu, F32, "n m", 9 * 1024**2, n=1024, m=1024),
    on_normals(arrays.gelu_erf, F32, "n m", 5 * 907 * 1103, n=907, m=1103),
    on_normals(arrays.softmax, F32, "n m", 5 * 907 * 1103, n=907, m=1103),
    on_normals(arrays.layer_norm, F32, "n m, m, m", 7 * 2048 * 768, n=2048, m=768),
    on_normals(arrays.arc_distance, F64, "n, n, n, n", 18e6, n=1_000_000),
    on_normals(arrays.nearest, F32, "n 3, m 3", 9 * 2000 * 1103, n=2000, m=1103),
    on_normals(arrays.standardise_columns, F32, "n m", 5 * 10_000 * 200, n=10_000, m=200),
    on_normals(arrays.max_over_time, F32, "n t m", 64 * 200 * 300, n=64, t=200, m=300),
    on_normals(arrays.symmetrise, F32, "n n", 2 * 1500**2, n=1500),
    on_normals(arrays.channels_last, F32, "n c h w", 0, n=8, c=64, h=56, w=56),
    on_normals(arrays.triad, F64, "n, n", 16e6, n=8_000_000),
    Workload(
        "embedding_bags float32 100000x64, 2048x40",
        arrays.embedding_bags,
        embedding_bags,
        (None, ["bags", "ids"]),
        2048 * 40 * 64,
        traffic=2048 * (41 * 64 * 4 + 40 * 8),
    ),
    on_normals(arrays.rms_norm, BF16, "n m, m", 4 * 1024 * 2048, n=1024, m=2048),
    on_normals(arrays.column_means, F16, "n m", 4096 * 1000, n=4096, m=1000),
]

CONTRACTIONS = [
    product(F32, 127, 127, 127),
    product(F32, 1024, 1024, 1024),
    product(F64, 1000, 700, 900),
    product(F32, 301, 1777, 95, arrays.product_left_transposed),
    product(F32, None, 2048, 2048),
    product(F16, 4096, 4096, None, arrays.half_product),
    on_normals(arrays.batched_product, F32, "b n n, b n n", 2 * 512 * 32**3, b=512, n=32),
    attention(arrays.attention, 8, 12, 128),
    attention(arrays.causal_attention, 1, 4, 2048, share=0.5),
    convolution(arrays.convolution, (8, 56, 56, 64), (3, 3, 64, 64)).without(NO_LIBRARY),
    convolution(arrays.strided_convolution, (4, 224, 224, 3), (7, 7, 3, 64), 2).without(NO_LIBRARY),
    convolution(arrays.depthwise_convolution, (4, 56, 56, 144), (3, 3, 1, 144)),
    Workload(
        "two_towers float32 32x64, 12 layers",
        arrays.two_towers,
        two_towers,
        (["batch", 64], None, None),
        24 * 2 * 32 * 64 * 64,
    ),
]

LOOPS = [
    loop("iir_filter 200003", iir_filter, (["n"], None, None), 9 * 200_003).without(SCALAR_STEPS),
    loop("edit_distances 500x601", edit_distances, (["n"], ["m"]), 6 * 500 * 601),
    # A point takes 29 steps on average.
    loop("mandelbrot 300x400", mandelbrot, (["n"], ["m"]), 8 * 29 * 300 * 400),
    on_normals(loops.heat, F64, "n m", 4 * loops.HEAT_STEPS * 510**2, n=512, m=512),
    loop("nbody 500 bodies", nbody, ([3, "n"], [3, "n"], ["n"]), 18 * loops.NBODY_STEPS * 500**2),
    on_normals(loops.viterbi, F32, "t n, n n", 2 * 2000 * 64**2, t=2000, n=64),
    loop("kalman 4x4, 2000 steps", kalman, (["n", 2], *[None] * 4), 600 * 2000),
    on_normals(loops.rk4, F64, "3", 71 * loops.RK4_STEPS).without(SCALAR_STEPS),
]

# A product is done three times in a step, or twice if it is of the inputs.
MLP = 4 * 784 * 256 + 6 * 256 * 10, (128, 784), (784, 256), (256,), (256, 10)
CONVNET = (
    4 * 26**2 * 9 * 32 + 6 * 11**2 * 9 * 32 * 64 + 6 * 1600 * 10,
    *((64, 28, 28, 1), (3, 3, 1, 32), (32,), (3, 3, 32, 64), (64,), (1600, 10)),
)
LSTM = 100 * 512 * (4 * 64 + 6 * 128), (32, 100, 64), (64, 512), (128, 512), (512,), (128, 10)

TRAINING = [
    training("mlp 784-256-10", "mlp", "sgd", *MLP),
    training("mlp 784-256-10", "mlp", "adam", *MLP),
    training("convnet 28x28, 32 and 64 filters", "convnet", "sgd", *CONVNET),
    training("lstm 100 steps, 128 units", "lstm", "sgd", *LSTM),
]

# The numbers in the matrices that every token meets.
MINILM_WEIGHTS, GPT2_WEIGHTS = 6 * 12 * 384**2, 6 * 12 * 768**2 + 50_257 * 768

RESNET18 = model("resnet18, batch 1", networks.resnet18, 3.63e9)
MINILM = model(
    "minilm, 128 tokens",
    networks.minilm,
    128 * (2 * MINILM_WEIGHTS + 6 * 4 * 128 * 384),
    4 * MINILM_WEIGHTS,
)
DECODING = model(
    f"distilgpt2, decoding {networks.NEW_TOKENS} tokens",
    networks.gpt2_decoding,
    2 * GPT2_WEIGHTS * networks.NEW_TOKENS,
    4 * GPT2_WEIGHTS * networks.NEW_TOKENS,
)
MODELS = [
    RESNET18,
    MINILM,
    model("distilgpt2, prompt of 128 tokens", networks.gpt2_prompt, 128 * 2 * GPT2_WEIGHTS),
    DECODING,
]

GROUPS = {
    "Tiny calls": TINY,
    "Fused elementwise and reductions": FUSED,
    "Contractions and convolutions": CONTRACTIONS,
    "Loops": LOOPS,
    "Training steps": TRAINING,
    "Whole models": MODELS,
}

# These two lists are timed beside BLAS libraries only, and are in no mean.
LARGE_PRODUCTS = [product(dtype, n, n, n) for dtype in (F32, F64) for n in (1024, 1531, 2048)]
SWEEP = [
    workload
    for dtype in (F32, F64)
    for workload in (
        *(product(dtype, n, n, n) for n in (32, 64, 256, 513)),
        product(dtype, 301, 1777, 95),
        product(dtype, 255, 255, 255, arrays.product_left_transposed),
        product(dtype, 255, 255, 255, arrays.product_right_transposed),
        product(dtype, 2048, 2048, None),
        product(dtype, 1001, 777, None),
        product(dtype, None, 1001, 777),
    )
]

START_UP = on_normals(arrays.start_up, F64, "5", 5)
WORKLOADS = {x.name: x for each in (*GROUPS.values(), LARGE_PRODUCTS, SWEEP) for x in each}
