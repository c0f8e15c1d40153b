"""Random graphs, compiled, against the NumPy interpreter."""

import pytest

from graphkiln.codegen.targets import jit_target
from graphkiln.lowering.pipeline import PASSES
from support.graphs import assert_runs_like_numpy
from support.random_graphs import RandomGraph


def check(seed):
    """Seeds take turns with each vector width, which LLVM fits to whatever this CPU has."""
    program = RandomGraph(seed)
    vector_bytes, registers = [(16, 16), (32, 16), (64, 32), (16, 32)][seed % 4]
    target = jit_target()._replace(
        vector_bytes=vector_bytes,
        vector_registers=registers,
        threads=1 + seed % 3,
        **({"l1_bytes": 4096, "l2_bytes": 16384} if seed % 5 == 0 else {}),
    )
    assert_runs_like_numpy(program.module, *program.arrays, target=target)
    if seed % 7 == 0:
        unoptimized = PASSES["fuse"](program.module, target)
        assert_runs_like_numpy(program.module, *program.arrays, target=target, through=unoptimized)


@pytest.mark.parametrize("seed", range(80))
def test_sample(seed):
    check(seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(80, 1000))
def test_many(seed):
    check(seed)
