"""Altered inputs give success or the parser's own error, within caps on memory and time."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from parsers.fuzz import TARGETS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")

OUTCOMES = {
    "accepted",
    "refused",
    "ran",
    "too long",
    "no such file",
    "stopped by ours",
    "stopped by its own check",
}


def fuzz(examples, seed, *names):
    command = [sys.executable, "-m", "parsers.fuzz", str(examples), str(seed), *names]
    environment = os.environ | {"GRAPHKILN_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], env=environment)
    results = {name: x for line in printed.splitlines() for name, x in json.loads(line).items()}
    assert tuple(results) == names
    for name, counts in results.items():
        assert OUTCOMES.issuperset(counts), (name, counts)
        assert counts.keys() - {"refused", "no such file"}, f"every example for {name} was refused"


def test_user_input():
    fuzz(100, 1, *TARGETS["user_input"])


@pytest.mark.slow
def test_files():
    fuzz(150, 1, *TARGETS["own_formats"], *TARGETS["importers"], "edited_graph")


@pytest.mark.slow
def test_compiled_graphs():
    fuzz(10, 1, "edited_graph_compiled")


@pytest.mark.full
@pytest.mark.parametrize("name", [name for names in TARGETS.values() for name in names])
def test_at_length(name):
    fuzz(200 if name == "edited_graph_compiled" else 3000, 2, name)
