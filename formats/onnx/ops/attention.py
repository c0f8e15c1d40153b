"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.formats.onnx.ops.activations import softmax
from graphkiln.formats.onnx.ops.common import most, on_axis, widened
from graphkiln.formats.onnx.ops.registry import Tensor, op
from graphkiln.formats.onnx.schemas import dtype_of
from graphkiln.frontend.composites.calls import named_call, standard_call
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.ir.graph.standard_composites import Attention

_FEW_QUERIES = 48


def _split_heads(x: Tensor, heads: int) -> Tensor:
    require(heads > 0, "inputs of rank 3 need q_num_heads and kv_num_heads")
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).transpose(0, 2, 1, 3)


def _for_each_head(x: Tensor, queries: Tensor) -> Tensor:
    """Keys or values, with each head repeated for the run of heads that it serves."""
    (batch, groups, *matrix), heads = x.shape, queries.shape[1]
    if (heads == groups) is True:
        return x
    repeated = np.broadcast_to(x[:, :, None], (batch, groups, heads // groups, *matrix))
    return repeated.reshape(batch, heads, *matrix)


def _grouped_product(x: Tensor, y: Tensor) -> Tensor:
    """Each head of `y` serves a run of heads of `x`."""
    batch, heads, rows, inner = x.shape
    if (heads == y.shape[1]) is True:
        return x @ y
    product = x.reshape(batch, y.shape[1], heads // y.shape[1] * rows, inner) @ y
    return product.reshape(batch, heads, rows, y.shape[3])


def _bias(
    mask: Tensor | None,
    sizes: tuple[Any, Any],
    dtype: Any,
    past: Any,
    lengths: Tensor | None,
    window: tuple[int, int],
) -> Tensor | None:
    """What is added to the scores. A side of the window that is negative has no limit."""
    queries, keys = sizes
    bias, allowed, places = None, [], xp.arange(keys)
    if mask is not None:
        is_bool = mask.dtype.kind == "b"
        widths = [*[(0, 0)] * (mask.ndim - 1), (0, most(keys - mask.shape[-1], 0))]
        if is_bool:
            allowed.append(np.pad(mask, widths))
        else:
            bias = np.pad(mask.astype(dtype), widths, constant_values=-np.inf)
    if lengths is not None:
        past = on_axis(lengths, 0, 4) - queries
        allowed.append(places < on_axis(lengths, 0, 4))
    ahead = places - (xp.arange(queries)[:, None] + past)
    allowed += [
        side * ahead <= limit for side, limit in zip((-1, 1), window, strict=True) if limit >= 0
    ]
    for condition in allowed:
        bias = np.where(condition, dtype.type(0) if bias is None else bias, -np.inf)
    return bias


@op("Attention", since=24)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    outputs: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, ...]:
    require(q.ndim == k.ndim == v.ndim and q.ndim in (3, 4), "Q, K and V must all have rank 3 or 4")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(past_key is None or lengths is None, "nonpad_kv_seqlen cannot go with past_key")
    has_joined_heads, past = q.ndim == 3, 0
    if has_joined_heads:
        q = _split_heads(q, q_num_heads)
        k, v = _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    if past_key is not None:
        past = past_key.shape[2]
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    window, wide = (left_window_size, 0 if is_causal else right_window_size), widened(q)
    bias = _bias(mask, (q.shape[2], k.shape[2]), wide.dtype, past, lengths, window)
    scale, stages = q.shape[3] ** -0.5 if scale is None else scale, list[Tensor]()
    call = Attention(q, _for_each_head(k, q), _for_each_head(v, q), bias, False, scale)
    # A few queries are better stacked by group, so that each key is read once.
    is_short = type(q.shape[2]) is int and q.shape[2] < _FEW_QUERIES
    keys, values = (k, v) if is_short else (call.key, call.value)

    def attend() -> Tensor:
        raw = _grouped_product(wide * scale, widened(keys).mT)
        capped = softcap * np.tanh(raw / softcap) if softcap > 0 else raw
        scores = capped if bias is None else capped + np.broadcast_to(bias, raw.shape)
        precision = dtype_of(softmax_precision) if softmax_precision else scores.dtype
        weights = softmax(scores.astype(precision), axis=-1).astype(raw.dtype)
        if bias is not None:
            # A query that may see no key gives zeros.
            weights = np.where(bias.max(-1, keepdims=True, initial=-np.inf) == -np.inf, 0, weights)
        if outputs > 3:
            stages.append((raw, capped, scores, weights)[qk_matmul_output_mode])
        return _grouped_product(weights, widened(values)).astype(q.dtype)

    if softcap > 0:
        arguments = {**call._asdict(), "softcap": softcap}
        result = named_call("onnx.attention", arguments, len(arguments), attend)
    else:
        result = standard_call(call, attend)
    if has_joined_heads:
        batch, heads, length, width = result.shape
        result = result.transpose(0, 2, 1, 3).reshape(batch, length, heads * width)
    return result, k, v, *(x.astype(q.dtype) for x in stages)


@op("Attention", until=23, forwards_to=attention)
def attention_with_broadcast_mask(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    """Later opsets pad a mask that has too few columns."""
    if mask is not None:
        keys = k.shape[-2] + (0 if past_key is None else past_key.shape[-2])
        mask = np.broadcast_to(mask, (*mask.shape[:-1], keys))
    return attention(q, k, v, mask, past_key, past_value, **attrs)
