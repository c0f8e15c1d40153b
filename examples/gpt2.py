"""distilgpt2 in plain NumPy, run as it is and under `gk.function`.

    python examples/gpt2.py ["A prompt to continue"] [--tokens 20]

The first run downloads the model (350 MB) from Hugging Face.
"""

import argparse
import math
import sys
import time

import numpy as np

import graphkiln as gk

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS = 6, 12


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(x, weight, bias):
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * weight + bias


def linear(x, weight, bias):
    return x @ weight + bias


def attention(x, c_attn, c_proj):
    length, width = x.shape
    q, k, v = (
        part.reshape(length, HEADS, width // HEADS).transpose(1, 0, 2)
        for part in np.split(linear(x, **c_attn), 3, axis=-1)
    )
    scores = q @ k.transpose(0, 2, 1) / math.sqrt(width // HEADS)
    scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
    mixed = softmax(scores) @ v
    return linear(mixed.transpose(1, 0, 2).reshape(length, width), **c_proj)


def feed_forward(x, c_fc, c_proj):
    return linear(gelu(linear(x, **c_fc)), **c_proj)


def gpt2(ids, weights):
    """The logits of the token that follows each of `ids`."""
    x = weights["wte"][ids] + weights["wpe"][: len(ids)]
    for block in weights["blocks"]:
        x = x + attention(layer_norm(x, **block["ln_1"]), **block["attn"])
        x = x + feed_forward(layer_norm(x, **block["ln_2"]), **block["mlp"])
    return layer_norm(x, **weights["ln_f"]) @ weights["wte"].T


def generate(model, ids, count):
    """`ids`, followed by the likeliest next token `count` times over."""
    for _ in range(count):
        ids = np.append(ids, model(ids)[-1].argmax())
    return ids


def arrange(tensors, layers=LAYERS):
    """The weights that `gpt2` takes, from a checkpoint's tensors by name."""

    def layer(name):
        return {part: tensors[f"transformer.{name}.{part}"] for part in ("weight", "bias")}

    def block(name):
        return {
            "ln_1": layer(f"{name}.ln_1"),
            "attn": {part: layer(f"{name}.attn.{part}") for part in ("c_attn", "c_proj")},
            "ln_2": layer(f"{name}.ln_2"),
            "mlp": {part: layer(f"{name}.mlp.{part}") for part in ("c_fc", "c_proj")},
        }

    return {
        "wte": tensors["transformer.wte.weight"],
        "wpe": tensors["transformer.wpe.weight"],
        "blocks": [block(f"h.{number}") for number in range(layers)],
        "ln_f": layer("ln_f"),
    }


def load():
    """The model's weights and its tokenizer."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer
    except ModuleNotFoundError as error:
        sys.exit(
            f"{error.name} is missing. Install the extra `examples`: pip install '.[examples]'"
        )
    weights = arrange(load_file(hf_hub_download(MODEL, "model.safetensors")))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    # From version 1 on, a tokenizer is compiled before use.
    return weights, tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description="Continue a text with distilgpt2.")
    parser.add_argument("prompt", nargs="?", default="The scientists were surprised to find that")
    parser.add_argument("--tokens", type=int, default=20, help="how many tokens to add")
    options = parser.parse_args()

    weights, tokenizer = load()
    ids = np.array(tokenizer.encode(options.prompt).ids, np.int64)
    if not 0 < len(ids) < len(ids) + options.tokens <= len(weights["wpe"]):
        parser.error(
            f"give a prompt and at least one new token, {len(weights['wpe'])} at most in all"
        )

    def model(ids):
        return gpt2(ids, weights)

    # The length is left open, so one compiled body serves every step of the generation.
    compiled = gk.function(model, input_signature=[gk.TensorSpec([None], np.int64)])

    logits, first_call = timed(compiled, ids)
    expected = model(ids)
    text, seconds = timed(generate, compiled, ids, options.tokens)
    expected_text, numpy_seconds = timed(generate, model, ids, options.tokens)

    print(tokenizer.decode(text.tolist()), end="\n\n")
    print(f"First call, with compiling:  {first_call:.2f} s")
    print(f"NumPy:                       {numpy_seconds / options.tokens * 1e3:.1f} ms a token")
    print(f"graphkiln:                   {seconds / options.tokens * 1e3:.1f} ms a token")
    difference, largest = abs(logits - expected).max(), abs(expected).max()
    print(f"Logits differ by at most:    {difference:.1e}, in values up to {largest:.0f}")

    if logits.dtype != expected.dtype or not difference <= 1e-5 * largest:
        sys.exit("The logits differ from NumPy's.")
    if not np.array_equal(text, expected_text):
        sys.exit(f"NumPy continues differently: {tokenizer.decode(expected_text.tolist())}")
    print("The continuation is the same as NumPy's.")


if __name__ == "__main__":
    main()
