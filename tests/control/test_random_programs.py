"""Random programs give what they give undecorated."""

import runpy

import pytest

import graphkiln as gk
from support import random_programs
from support.compare import assert_same
from support.flow import outcome

SHORT = [seed for seed in range(130) if random_programs.source(seed).count("\n") < 45]
SEEDS = [*SHORT[:12], *(pytest.param(seed, marks=pytest.mark.full) for seed in SHORT[12:])]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_random_program(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(random_programs.source(seed))
    function = runpy.run_path(str(path))["f"]
    compiled = gk.function(function)
    for arguments in map(random_programs.arguments, range(6)):
        assert_same(outcome(compiled, arguments), outcome(function, arguments))
