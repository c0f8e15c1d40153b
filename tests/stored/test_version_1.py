"""What version 1 of each format holds must open whole in every later release."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from stored.version_1 import programs

import graphkiln as gk
from support.compare import assert_same

FOLDER = Path(__file__).parent / "version_1"


@pytest.fixture(scope="module")
def loaded():
    return gk.saved_model.load(FOLDER / "model")


def plain(tree):
    return gk.nest.map_structure(lambda x: x.numpy() if gk.is_tensor(x) else x, tree)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("arithmetic", [programs.UNIT]),
        ("indexing", [programs.UNIT, np.array([0, 2, 2])]),
        ("sequences", [programs.UNIT]),
        ("halve", [programs.UNIT]),
        ("words", [gk.constant(["é", "ab"]), gk.constant(12)]),
    ],
)
def test_each_function_gives_what_its_source_gives(loaded, capsys, name, arguments):
    outcomes = []
    for function in (loaded.parts[name], getattr(programs, name)):
        own = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
        outcomes.append(plain([function(*own), own, capsys.readouterr().err]))
    if name == "words":
        assert repr(outcomes[0]) == repr(outcomes[1])
    else:
        assert_same(*outcomes, rtol=1e-14, atol=1e-15)


def test_its_checks_still_fire(loaded):
    with pytest.raises(IndexError, match="index 3"):
        loaded.parts["indexing"](programs.UNIT, [3])
    with pytest.raises(ValueError, match="steps"):
        loaded.parts["halve"](np.full(4, 1e30))


def test_its_variables_signature_and_gradients(loaded):
    source, images = programs.Model(), programs.IMAGES
    assert [(x.name, x.trainable) for x in loaded.variables] == [
        ("calls", False),
        ("filters", True),
    ]
    features = loaded.signatures["serving_default"](pixels=images)["features"]
    assert_same(*plain([features, source.forward(images)]), atol=1e-5)
    assert loaded.calls.numpy() == 2
    expected = plain(source.gradients.python_function(images))
    assert_same(plain(loaded.gradients(images)), expected, rtol=1e-4, atol=1e-4)
    with gk.GradientTape() as tape:
        loss = gk.reduce_sum(loaded(images)["features"] ** 2)
    assert_same(tape.gradient(loss, loaded.filters).numpy(), expected[1])


def test_the_checkpoint_restores_a_model_an_optimizer_and_a_generator():
    training = programs.Training()
    training.step()
    training.checkpoint.restore(FOLDER / "checkpoint").assert_consumed()
    stored = load_file(FOLDER / "checkpoint.safetensors")
    assert_same(training.model.layers[0].kernel.numpy(), stored["model/layers/0/kernel"])
    assert training.optimizer.iterations.numpy() == 3
    # The losses with which the run that wrote the file went on.
    np.testing.assert_allclose(
        [training.step(), training.step()], [35.565628, 39.586544], rtol=1e-5
    )
