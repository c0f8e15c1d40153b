"""The examples, with small random weights in place of the download."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk

EXAMPLES = Path(__file__).parents[2] / "examples"
VOCABULARY, POSITIONS, WIDTH, LAYERS = 101, 40, 60, 2


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLES / "gpt2.py"))


@pytest.fixture(scope="module")
def weights(example):
    layers = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    shapes = {f"h.{n}.{name}": shape for n in range(LAYERS) for name, shape in layers.items()}
    shapes |= {"wte": (VOCABULARY, WIDTH), "wpe": (POSITIONS, WIDTH), "ln_f": (WIDTH,)}
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        tensors[f"transformer.{name}.weight"] = 0.3 * rng.standard_normal(shape, np.float32)
        tensors[f"transformer.{name}.bias"] = 0.1 * rng.standard_normal(shape[-1], np.float32)
    return example["arrange"](tensors, LAYERS)


def assert_same_logits(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max(), strict=True)


def test_gpt2_with_its_weights_as_an_argument(example, weights):
    ids = np.arange(17) * 5
    assert_same_logits(gk.function(example["gpt2"])(ids, weights), example["gpt2"](ids, weights))


def test_one_trace_of_gpt2_serves_every_length(example, weights):
    gpt2, traces = example["gpt2"], []

    def model(ids):
        traces.append("traced")
        return gpt2(ids, weights)

    compiled = gk.function(model, input_signature=[gk.TensorSpec([None], np.int64)])
    prompts = [np.arange(length) * 3 % VOCABULARY for length in (1, 2, 9, POSITIONS)]
    logits = [compiled(ids) for ids in prompts]
    assert traces == ["traced"]
    for ids, actual in zip(prompts, logits, strict=True):
        assert_same_logits(actual, gpt2(ids, weights))


def test_decoding_with_a_cache_gives_the_tokens_of_decoding_without(example, weights):
    compiled, text = gk.function(example["generate"]), np.array([7, 1, 30])
    prompt = text
    while len(text) < POSITIONS:
        text = np.append(text, example["gpt2"](text, weights)[-1].argmax())
    for count in np.array([0, 1, POSITIONS - len(prompt)]):
        for generate in compiled, example["generate"]:
            np.testing.assert_array_equal(generate(prompt, weights, count), text[: 3 + count])


def test_a_missing_package_names_the_extra(example, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(SystemExit, match=r"huggingface_hub is missing.*\[examples\]"):
        example["load"]()


def test_quickstart_agrees_with_numpy(capsys):
    runpy.run_path(str(EXAMPLES / "quickstart.py"), run_name="__main__")
    assert "The same airports as NumPy" in capsys.readouterr().out
