"""Whole models, made of the operators in `arrays`, of which a framework has its fused forms.

graphkiln does not run these: it imports the ONNX files, and compiles examples/gpt2.py.
"""

import numpy as np

from programs import arrays, scans

HEADS = 12
NEW_TOKENS = 32


def resnet18(image, weights):
    x = np.transpose(image, (0, 2, 3, 1))
    x = arrays.max_pool(arrays.strided_convolution(x, weights["stem"]))
    for block in weights["blocks"]:
        stride = 2 if "shortcut" in block else 1
        y = arrays.relu(arrays.convolve(x, block["first"], stride))
        if "shortcut" in block:
            x = arrays.convolve(x, block["shortcut"], stride)
        x = arrays.relu(arrays.convolve(y, block["second"], 1) + x)
    return arrays.linear(np.mean(x, axis=(1, 2)), **weights["classifier"])


def _split_heads(x):
    """The queries, keys and values that lie side by side in `x`, each as a batch of one."""
    parts = np.transpose(np.reshape(x, (1, x.shape[0], 3, HEADS, -1)), (2, 0, 3, 1, 4))
    return parts[0], parts[1], parts[2]


def _join_heads(x):
    return np.reshape(np.swapaxes(x, 1, 2), (x.shape[2], -1))


def minilm(ids, mask, kinds, weights):
    def normalise(x, layer):
        return arrays.layer_norm(x, **layer, epsilon=1e-12)

    x = np.take(weights["words"], ids[0], axis=0) + np.take(weights["kinds"], kinds[0], axis=0)
    x = normalise(x + weights["positions"][: ids.shape[1]], weights["norm"])
    for block in weights["blocks"]:
        mixed = arrays.attention(*_split_heads(arrays.linear(x, **block["qkv"])), mask > 0)
        x = normalise(x + arrays.linear(_join_heads(mixed), **block["mix"]), block["mix_norm"])
        wide = arrays.gelu_erf(arrays.linear(x, **block["up"]))
        x = normalise(x + arrays.linear(wide, **block["down"]), block["down_norm"])
    return x[None]


def store(cache, positions, rows):
    """`cache`, with `rows` at the consecutive `positions` of its third axis."""
    cache[:, :, positions] = rows
    return cache


def _gpt2_states(ids, positions, weights, caches=None):
    x = np.take(weights["wte"], ids, axis=0) + np.take(weights["wpe"], positions, axis=0)
    updated = []
    for number, block in enumerate(weights["blocks"]):
        attn, mlp = block["attn"], block["mlp"]
        q, k, v = _split_heads(
            arrays.linear(arrays.layer_norm(x, **block["ln_1"]), **attn["c_attn"])
        )
        if caches is None:
            mixed = arrays.causal_attention(q, k, v)
        else:
            k, v = store(caches[number][0], positions, k), store(caches[number][1], positions, v)
            updated.append((k, v))
            is_seen = np.arange(k.shape[2], dtype=positions.dtype) <= positions[:, None]
            mixed = arrays.attention(q, k, v, is_seen)
        x = x + arrays.linear(_join_heads(mixed), **attn["c_proj"])
        wide = arrays.gelu(arrays.linear(arrays.layer_norm(x, **block["ln_2"]), **mlp["c_fc"]))
        x = x + arrays.linear(wide, **mlp["c_proj"])
    return arrays.layer_norm(x, **weights["ln_f"]), updated


def gpt2_prompt(ids, weights):
    states, _ = _gpt2_states(ids, np.arange(ids.shape[0], dtype=ids.dtype), weights)
    return arrays.product_right_transposed(states, weights["wte"])


def _next_token(ids, positions, weights, caches):
    states, caches = _gpt2_states(ids, positions, weights, caches)
    return np.argmax(arrays.product_right_transposed(states[-1:], weights["wte"]), axis=1), caches


def _decoding_step(state, position, weights):
    token, caches = _next_token(state[0], position, weights, state[1])
    return (token, caches), token[0]


def gpt2_decoding(ids, weights):
    length, table = ids.shape[0], weights["wte"]
    positions = np.arange(length + NEW_TOKENS - 1, dtype=ids.dtype)
    shape = 1, HEADS, positions.shape[0], table.shape[1] // HEADS
    caches = [
        (np.zeros(shape, dtype=table.dtype), np.zeros(shape, dtype=table.dtype))
        for _ in weights["blocks"]
    ]
    first, caches = _next_token(ids, positions[:length], weights, caches)
    _, rest = scans.scan(_decoding_step, (first, caches), positions[length:, None], weights)
    return np.concatenate([ids, first, rest], 0)
