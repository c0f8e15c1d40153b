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


def attention(x, cache, c_attn, c_proj):
    """`cache` holds the keys and values of earlier tokens, and then room for those of `x`."""
    length, width = x.shape
    q, k, v = (
        part.reshape(length, HEADS, width // HEADS).transpose(1, 0, 2)
        for part in np.split(linear(x, **c_attn), 3, axis=-1)
    )
    earlier = 0
    if cache is not None:
        earlier = cache.shape[2] - length
        cache[0, :, earlier:], cache[1, :, earlier:] = k, v
        k, v = cache
    scores = q @ k.transpose(0, 2, 1) / math.sqrt(width // HEADS)
    is_seen = np.arange(k.shape[1]) <= earlier + np.arange(length)[:, None]
    mixed = softmax(np.where(is_seen, scores, -np.inf)) @ v
    return linear(mixed.transpose(1, 0, 2).reshape(length, width), **c_proj)


def feed_forward(x, c_fc, c_proj):
    return linear(gelu(linear(x, **c_fc)), **c_proj)


def embed(ids, start, tokens, positions):
    return tokens[ids] + positions[start + np.arange(len(ids))]


def transform(ids, weights, caches=None, start=0):
    """The last hidden state of each of `ids`, which follow the `start` tokens in `caches`."""
    stop = start + len(ids)
    x = embed(ids, start, weights["wte"], weights["wpe"])
    for number, block in enumerate(weights["blocks"]):
        cache = None if caches is None else caches[number, :, :, :stop]
        x = x + attention(layer_norm(x, **block["ln_1"]), cache, **block["attn"])
        x = x + feed_forward(layer_norm(x, **block["ln_2"]), **block["mlp"])
    return layer_norm(x, **weights["ln_f"])


def gpt2(ids, weights):
    """The logits of the token that follows each of `ids`."""
    return transform(ids, weights) @ weights["wte"].T


def generate(ids, weights, count):
    """`ids`, followed by the likeliest next token `count` times over."""
    embedding, total = weights["wte"], len(ids) + count
    shape = len(weights["blocks"]), 2, HEADS, total, embedding.shape[1] // HEADS
    caches, text = np.empty(shape, embedding.dtype), np.empty(total, ids.dtype)
    text[: len(ids)] = ids
    state = transform(ids, weights, caches)[-1]
    for position in range(len(ids), total):
        text[position] = (embedding @ state).argmax()
        if position + 1 < total:
            state = transform(text[position, None], weights, caches, position)[0]
    return text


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

    # The count is a run-time value, so the whole loop is one native call.
    compiled, arguments = gk.function(generate), (ids, weights, np.int64(options.tokens))
    _, first_call = timed(compiled, *arguments)
    text, seconds = timed(compiled, *arguments)
    expected_text, numpy_seconds = timed(generate, *arguments)
    logits, expected = gk.function(gpt2)(text, weights), gpt2(text, weights)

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
