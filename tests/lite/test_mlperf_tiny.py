"""The MLPerf Tiny reference models, from the folder in GRAPHKILN_MLPERF_TINY."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from support import boards

pytest.importorskip("tflite")

from support.lite_models import needs_oracle, oracle, typical_input, with_every_layer_as_an_output

FOLDER = os.environ.get("GRAPHKILN_MLPERF_TINY")
BENCHMARK = runpy.run_path(Path(__file__).parents[2] / "benchmarks/microcontroller.py")

pytestmark = [
    pytest.mark.slow,
    needs_oracle,
    pytest.mark.skipif(not FOLDER, reason="GRAPHKILN_MLPERF_TINY does not name the models' folder"),
    pytest.mark.parametrize("name", BENCHMARK["BASELINE"]),
]


def test_every_layer_equals_the_oracles(name, tmp_path):
    contents = with_every_layer_as_an_output(Path(FOLDER, f"{name}.tflite").read_bytes())
    (tmp_path / "layers.tflite").write_bytes(contents)
    function, rng, unsaturated = (
        gk.lite.load(tmp_path / "layers.tflite"),
        np.random.default_rng(1),
        0,
    )
    for _ in range(16):
        x = typical_input(contents, rng)
        expected = oracle(contents, [x])
        for (layer, ours), theirs in zip(function(x).items(), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, layer, strict=True)
        unsaturated += expected[-1].max() < 127
    assert len(expected) >= 10
    assert unsaturated >= 4


def test_another_batch_size_gives_each_examples_own_result(name):
    path, rng = Path(FOLDER, f"{name}.tflite"), np.random.default_rng(2)
    examples = [typical_input(path.read_bytes(), rng) for _ in range(3)]
    batch = np.concatenate(examples)
    function = gk.lite.load(path).get_concrete_function(gk.TensorSpec(batch.shape, np.int8))
    expected = np.concatenate([oracle(path.read_bytes(), [x])[0] for x in examples])
    np.testing.assert_array_equal(*function(batch).values(), expected, strict=True)


@boards.on_board("cortex-m4")
def test_a_cortex_m4_needs_less_than_with_the_baseline(name):
    ours, stack = BENCHMARK["measure"](Path(FOLDER, f"{name}.tflite"), "cortex-m4")
    theirs = BENCHMARK["BASELINE"][name]
    assert ours.instructions * 1.5 <= theirs.instructions
    assert ours.ram <= theirs.ram
    assert ours.flash < theirs.flash
    assert stack <= BENCHMARK["MOST_STACK_BYTES"]
