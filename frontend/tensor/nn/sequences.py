"""Embeddings, the LSTM and attention."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.capture.stand_ins import real_of
from graphkiln.frontend.composites.calls import standard_call
from graphkiln.frontend.tensor.backend import require, without_gradient, xp
from graphkiln.frontend.tensor.math import sigmoid, tanh
from graphkiln.frontend.tensor.norms import clip_by_norm
from graphkiln.frontend.tensor.operands import as_array, as_floats
from graphkiln.frontend.tensor.tensor import Tensor, wrap
from graphkiln.frontend.values.convert import is_tensor
from graphkiln.ir.floats import float_limits
from graphkiln.ir.graph.standard_composites import LSTM, Attention

__all__ = ["embedding_lookup", "lstm", "lstm_cell", "scaled_dot_product_attention"]

Activation = Callable[[Any], Any]

_CURVES = {"tanh": tanh, "sigmoid": sigmoid}


def embedding_lookup(
    params: Any, ids: Any, max_norm: Any = None, name: str | None = None
) -> Tensor:
    """The rows `ids` of `params`, each scaled down to a norm of at most `max_norm`."""
    rows = as_array(ids)
    if rows.dtype.kind not in "iu":
        raise TypeError(f"the ids must be integers, not {rows.dtype}")
    require(xp.all(rows >= 0), "an id is negative")
    found: Tensor = params[rows] if is_tensor(params) else wrap(as_array(params)[rows].copy())
    return (
        found if max_norm is None else clip_by_norm(found, max_norm, range(rows.ndim, found.ndim))
    )


def _next_state(
    gates: Any, cell: Any, activation: Activation, recurrent_activation: Activation
) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, emit = map(wrap, xp.split(gates, 4, axis=-1))
    cell = recurrent_activation(keep) * cell + recurrent_activation(admit) * activation(candidate)
    return recurrent_activation(emit) * activation(cell), cell


def _weights(x: Any, kernel: Any, recurrent_kernel: Any, bias: Any) -> tuple[Any, Any, Any]:
    forward, recurrent = as_array(kernel, x.dtype), as_array(recurrent_kernel, x.dtype)
    problem = "the kernels of an LSTM must be [features, 4 * units] and [units, 4 * units]"
    require(forward.ndim == recurrent.ndim == 2, problem)
    for size, wanted in (forward.shape[0], x.shape[-1]), (forward.shape[1], recurrent.shape[1]):
        require(size == wanted, problem)
    require(recurrent.shape[1] == 4 * recurrent.shape[0], problem)
    return forward, recurrent, None if bias is None else as_array(bias, x.dtype)


def lstm_cell(
    inputs: Any,
    state: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any = None,
    *,
    activation: Activation = tanh,
    recurrent_activation: Activation = sigmoid,
) -> tuple[Tensor, Tensor]:
    """One step of `lstm`: the next `(h, c)`, for inputs of the shape [batch, features]."""
    x = as_floats(inputs)
    forward, recurrent, offsets = _weights(x, kernel, recurrent_kernel, bias)
    hidden, cell = (as_array(part, x.dtype) for part in state)
    gates = xp.matmul(x, forward)
    gates = (gates if offsets is None else gates + offsets) + xp.matmul(hidden, recurrent)
    return _next_state(gates, cell, activation, recurrent_activation)


def lstm(
    inputs: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any = None,
    initial_state: Any = None,
    *,
    mask: Any = None,
    go_backwards: bool = False,
    activation: Activation = tanh,
    recurrent_activation: Activation = sigmoid,
) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs [batch, time, units] for inputs [batch, time, features], and the last h and c.

    The weights are laid out as in Keras: input gate, forget gate, candidate, output gate. Where
    `mask` [batch, time] is False the state stays as it is. With `go_backwards` the outputs are in
    the order in which they were computed.
    """
    x = as_floats(inputs)
    require(x.ndim == 3, f"an LSTM takes [batch, time, features], not a tensor of rank {x.ndim}")
    weights = _weights(x, kernel, recurrent_kernel, bias)
    start, shape = (
        (0, 0) if initial_state is None else initial_state,
        (x.shape[0], weights[1].shape[0]),
    )
    hidden, cell = (xp.copy(xp.broadcast_to(as_array(part, x.dtype), shape)) for part in start)
    mask, curves = (
        None if mask is None else as_array(mask, np.bool_),
        (activation, recurrent_activation),
    )
    inner, outer = (next((k for k, f in _CURVES.items() if f is real_of(g)), g) for g in curves)
    call = LSTM(x, *weights, hidden, cell, mask, bool(go_backwards), inner, outer)
    return standard_call(call, partial(_steps, call, *curves))


def _steps(
    call: LSTM, activation: Activation, recurrent_activation: Activation
) -> tuple[Tensor, Tensor, Tensor]:
    from graphkiln.frontend.control.mapping import over_rows

    x, forward, recurrent, offsets, *first, mask = call[:7]
    (batch, time, features), units = x.shape, recurrent.shape[0]
    order = slice(None, None, -1 if call.go_backwards else 1)
    # All of the inputs go through one product, which leaves the loop only the recurrent one.
    projected = xp.matmul(
        xp.reshape(xp.swapaxes(x, 0, 1)[order], (time * batch, features)), forward
    )
    projected = projected if offsets is None else projected + offsets
    rows = [wrap(xp.reshape(projected, (time, batch, 4 * units)))]
    if mask is not None:
        rows.append(wrap(xp.copy(xp.swapaxes(mask, 0, 1)[order])))

    def step(state: tuple[Tensor, ...], row: list[Tensor]) -> tuple[Any, Tensor]:
        gates = as_array(row[0]) + xp.matmul(as_array(state[0]), recurrent)
        following: Any = _next_state(gates, state[1], activation, recurrent_activation)
        if mask is not None:
            pairs = zip(following, state, strict=True)
            following = tuple(np.where(row[1][:, None], new, old) for new, old in pairs)
        return following, following[0]

    (hidden, cell), outputs = over_rows(step, tuple(map(wrap, first)), rows)
    return wrap(xp.swapaxes(as_array(outputs), 0, 1)), hidden, cell


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    is_causal: bool = False,
    scale: Any = None,
) -> Tensor:
    """`softmax(query @ key.T * scale) @ value` over the last two axes, as in PyTorch.

    A mask of bools says which keys each query may see, and one of floats is added to the scores.
    A query that may see none gives zeros. `scale` is by default one over the root of the depth.
    """
    q = as_floats(query)
    k, v = as_array(key, q.dtype), as_array(value, q.dtype)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scale = scale if type(scale) is float else as_array(scale, q.dtype)
    mask = None if attn_mask is None else as_array(attn_mask)
    call = Attention(q, k, v, mask, bool(is_causal), scale)
    return wrap(standard_call(call, partial(_attend, *call)))


def _attend(q: Any, k: Any, v: Any, attn_mask: Any, is_causal: bool, scale: Any) -> Any:
    scores = xp.matmul(q * as_array(scale, q.dtype), xp.swapaxes(k, -1, -2))
    masks = [] if attn_mask is None else [attn_mask]
    if is_causal:
        masks.append(xp.arange(scores.shape[-1]) <= xp.arange(scores.shape[-2])[:, None])
    for mask in masks:
        offsets = xp.where(mask, 0, -np.inf) if mask.dtype.kind == "b" else mask
        scores = scores + xp.asarray(offsets, q.dtype)
    peak = xp.max(scores, axis=-1, keepdims=True, initial=float_limits(q.dtype).min)
    weights = xp.exp(scores - without_gradient(peak))
    total = xp.sum(weights, axis=-1, keepdims=True)
    return xp.matmul(weights / (total + (total == 0)), v)
