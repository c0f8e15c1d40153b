"""What is timed, on which inputs, against whom, and the speed to reach."""

import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import programs
import steps
from peers import MODEL_RUNNERS, PEERS, TRAINERS

ROOT = Path(__file__).parent.parent
F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


class Workload(NamedTuple):
    """`build(rng)` gives a program and its arguments, from which each of `peers` makes a call."""

    name: str
    build: Callable
    peers: dict[str, Callable] = PEERS


class Goal(NamedTuple):
    """graphkiln is to be `ratio` times as fast as the fastest of `rivals`."""

    ratio: float
    rivals: tuple[str, ...]


class Group(NamedTuple):
    title: str
    goal: Goal
    workloads: list[Workload]
    # Held in geometric mean, over all the groups that have the same one.
    first_call: Goal | None = None
    # Peers that are timed for comparison only.
    others: tuple[str, ...] = ()
    # The peer whose results count as right, and the error allowed if it is not the dtype's usual.
    reference: str = "numpy"
    tolerance: float | None = None

    @property
    def peers(self):
        return list(dict.fromkeys(["graphkiln", self.reference, *self.goal.rivals, *self.others]))


def on_normals(program, dtype, *shapes):
    """`program` on normally distributed arrays."""
    sizes = ", ".join("x".join(map(str, shape)) for shape in dict.fromkeys(shapes))
    return Workload(
        f"{program.__name__} {dtype} {sizes}",
        lambda rng: (program, [rng.standard_normal(shape, dtype) for shape in shapes]),
    )


def distilgpt2(rng):
    sys.path.append(str(ROOT / "examples"))
    import gpt2

    weights, _ = gpt2.load()
    return gpt2.gpt2, [rng.integers(len(weights["wte"]), size=128), weights]


def iir_filter(rng):
    b, a = np.array([0.2, 0.4, 0.2]), np.array([-0.37, 0.2])
    return programs.iir_filter, [rng.standard_normal(200_003), b, a]


def edit_distances(rng):
    return programs.edit_distances, [rng.integers(4, size=n) for n in (500, 601)]


def kalman(rng):
    track = rng.standard_normal((2_000, 2)).cumsum(axis=0)
    motion = np.eye(4) + 0.1 * np.eye(4, k=2)
    return programs.kalman, [track, motion, np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2)]


def fused_workloads():
    for rows, columns in (1024, 1024), (907, 1103):
        matrix, row, flat = (rows, columns), (columns,), (rows * columns,)
        yield on_normals(programs.gelu, F32, matrix)
        yield on_normals(programs.gelu_erf, F32, matrix)
        yield on_normals(programs.softmax, F32, matrix)
        yield on_normals(programs.layer_norm, F32, matrix, row, row)
        yield on_normals(programs.arc_distance, F64, *[flat] * 4)
        yield on_normals(programs.refract, F64, flat)
        for coordinates in 3, 32 if rows % 2 == 0 else 37:
            yield on_normals(programs.nearest, F32, (rows, coordinates), (columns, coordinates))


def product_workloads(dtype):
    on = partial(on_normals, programs.product, dtype)
    for n in 32, 64, 127, 256, 513, 1024, 1531, 2048:
        yield on((n, n), (n, n))
    yield on((301, 1777), (1777, 95))
    for program in programs.product_left_transposed, programs.product_right_transposed:
        for n in 255, 1024:
            yield on_normals(program, dtype, (n, n), (n, n))
    for rows, columns in (2048, 2048), (1001, 777):
        yield on((rows, columns), (columns,))
        yield on((rows,), (rows, columns))
    for shape in (8, 12, 128, 64), (3, 5, 197, 48):
        yield on_normals(programs.attention, dtype, shape, shape, shape)


def training(name, network, optimizer, inputs, *shapes):
    """A network with weights of `shapes`, followed by a dense layer for ten classes."""
    build = partial(steps.build, steps.Task(network, optimizer), inputs, [*shapes, (10,)])
    return Workload(f"{name}, batch {inputs[0]}, {optimizer}", build, TRAINERS)


def _onnx_models():
    sys.path.append(str(ROOT / "tests" / "support"))
    import onnx_models

    return onnx_models


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def resnet18(rng):
    image = rng.standard_normal((1, 3, 224, 224), F32)
    return _onnx_models().resnet18_path(_folder().name), {"image": image}


def minilm(rng):
    ids = rng.integers(1_000, 30_000, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return _onnx_models().minilm_path(), inputs


MLP = (128, 784), (784, 256), (256,), (256, 10)
CONVNET = (64, 28, 28, 1), (3, 3, 1, 32), (32,), (3, 3, 32, 64), (64,), (1600, 10)
LSTM = (32, 100, 64), (64, 512), (128, 512), (512,), (128, 10)
FRAMEWORKS = ("jax", "tf.function", "tf.function with XLA", "torch", "torch.compile")
# A step's result is a small difference of float32 weights, and a gradient jumps where rounding
# takes an activation across zero.
STEP_TOLERANCE = 1e-3

BEFORE_JAX = Goal(1, ("jax",))
BEFORE_NUMBA = Goal(5, ("numba",))
DISTILGPT2 = Workload("distilgpt2, 128 tokens", distilgpt2)

GROUPS = [
    Group(
        "A tiny call",
        Goal(1, ("numpy",)),
        [on_normals(programs.add, dtype, (4,), (4,)) for dtype in (F32, F64)],
        BEFORE_JAX,
        others=("jax",),
    ),
    Group("Fused arithmetic", Goal(1.5, ("jax",)), list(fused_workloads()), BEFORE_JAX),
    Group(
        "Matrix products",
        Goal(0.9, ("numpy", "jax")),
        [*product_workloads(F32), *product_workloads(F64)],
        BEFORE_JAX,
    ),
    Group("A language model", Goal(1, ("jax",)), [DISTILGPT2], BEFORE_JAX),
    Group(
        "A training step of a dense network",
        Goal(1.2, FRAMEWORKS),
        [training("mlp 784-256-10", "mlp", optimizer, *MLP) for optimizer in ("sgd", "adam")],
        tolerance=STEP_TOLERANCE,
    ),
    Group(
        "A training step of a convolutional or recurrent network",
        Goal(1, FRAMEWORKS),
        [
            training("convnet 28x28, 32 and 64 filters", "convnet", "sgd", *CONVNET),
            training("lstm 100 steps, 64 inputs, 128 units", "lstm", "sgd", *LSTM),
        ],
        tolerance=STEP_TOLERANCE,
    ),
    Group(
        "Imported models",
        Goal(1, ("onnxruntime",)),
        [
            Workload("resnet18, batch 1", resnet18, MODEL_RUNNERS),
            Workload("minilm, 128 tokens", minilm, MODEL_RUNNERS),
        ],
        reference="onnxruntime",
    ),
    Group(
        "Element-by-element loops",
        Goal(0.9, ("numba",)),
        [
            Workload("iir_filter 200003", iir_filter),
            Workload("edit_distances 500x601", edit_distances),
        ],
        BEFORE_NUMBA,
    ),
    Group(
        "A stencil in a time loop",
        Goal(2, ("numba", "jax")),
        [on_normals(programs.heat, F64, shape) for shape in ((512, 512), (301, 403))],
        BEFORE_NUMBA,
        others=("numba, rewritten as loops",),
    ),
    Group(
        "Loops over tiny arrays",
        Goal(5, ("numba", "jax")),
        [Workload("kalman 4x4, 2000 steps", kalman), on_normals(programs.rk4, F64, (3,))],
        BEFORE_NUMBA,
    ),
    Group(
        "A tiny call that reads two globals",
        Goal(0.5, ("numpy",)),
        [on_normals(programs.read_two_globals, F64, (4,))],
    ),
]

WORKLOADS = {workload.name: workload for group in GROUPS for workload in group.workloads}

# These also get a process of their own: to time importing, and to watch memory grow.
FRESH_STARTS = [on_normals(programs.softmax, F32, (1024, 1024)).name, DISTILGPT2.name]
WATCHED_MEMORY = [DISTILGPT2.name]
