"""Random graphs, compiled, against the NumPy interpreter."""

import pytest

from graphkiln.codegen.targets import jit_target
from graphkiln.lowering.loops import blocking, schedule, streaming, tasks
from graphkiln.lowering.pipeline import PASSES
from support.graphs import assert_each_runs_like_numpy, assert_runs_like_numpy
from support.random_graphs import EdgeGraph, RandomGraph


def target_for(seed):
    """Seeds take turns with each vector width, which LLVM fits to whatever this CPU has."""
    vector_bytes, registers = [(16, 16), (32, 16), (64, 32), (16, 32)][seed % 4]
    return jit_target()._replace(
        vector_bytes=vector_bytes,
        vector_registers=registers,
        threads=1 + seed % 3,
        **({"l1_bytes": 4096, "l2_bytes": 16384} if seed % 5 == 0 else {}),
    )


def check(seed):
    program, target = RandomGraph(seed), target_for(seed)
    assert_runs_like_numpy(program.module, *program.arrays, target=target)
    if seed % 7 == 0:
        unoptimized = PASSES["fuse"](program.module, target)
        assert_runs_like_numpy(program.module, *program.arrays, target=target, through=unoptimized)


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.slow
def test_sample(seed):
    check(seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(80, 1000))
def test_many(seed):
    check(seed)


@pytest.mark.parametrize(
    "seed", [*range(24), *(pytest.param(x, marks=pytest.mark.full) for x in range(24, 400))]
)
@pytest.mark.slow
def test_edges(seed, monkeypatch):
    if seed % 3:
        # Small arrays then take the schedules of large ones.
        monkeypatch.setattr(tasks, "_TASK_WORK", 8)
        monkeypatch.setattr(blocking, "_TASK_WORK", 8)
        monkeypatch.setattr(streaming, "_NARROWEST_ROW_BYTES", 16)
        monkeypatch.setattr(schedule, "_GUESSED_EXTENT", 30)
    program = EdgeGraph(seed)
    assert_each_runs_like_numpy(program.module, program.calls(), target_for(seed))
