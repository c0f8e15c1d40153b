"""The training examples learn, judged on held-out data."""

import runpy
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow


def example(name):
    pytest.importorskip("tqdm")
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))


@pytest.mark.parametrize("network", ["dense", "convolutional"])
def test_a_network_reads_97_percent_of_the_digits(network, capsys):
    pytest.importorskip("sklearn")
    digits = example("digits.py")
    model, images, labels, _ = digits["train"](digits[network])
    assert len(labels) == 450
    assert np.mean(model(images).numpy().argmax(axis=1) == labels) >= 0.97
    assert "40/40" in capsys.readouterr().err


def test_the_lstm_predicts_text_better_than_the_last_character_can():
    text = example("text.py")
    alphabet, _, held_out = text["load"]()
    # No model that sees only one character can beat the counts of the held-out pairs themselves.
    pairs = np.zeros((len(alphabet), len(alphabet)))
    np.add.at(pairs, (held_out[:-1], held_out[1:]), 1)
    chances = pairs[held_out[:-1], held_out[1:]] / pairs.sum(axis=1)[held_out[:-1]]
    model, bits = text["train"](300)
    assert bits < -np.log2(chances).mean() - 0.5
    assert len(text["write"](model, "The ", 50)) == 54
