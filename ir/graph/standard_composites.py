"""The names and the parameters of the composites that the package itself makes.

Saved models hold both, and users' lowerings are written against them.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Attention(NamedTuple):
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A mask of bools says what is seen."""

    query: Any
    key: Any
    value: Any
    attn_mask: Any
    is_causal: bool
    scale: Any


class LSTM(NamedTuple):
    """Gives the outputs [batch, time, units] in the order of their steps, and the last states.

    `gates` is the order of the input, forget, candidate and output columns of the weights.
    Unless `clip` is zero, it bounds the cell.
    """

    inputs: Any
    kernel: Any
    recurrent_kernel: Any
    bias: Any
    hidden: Any
    cell: Any
    mask: Any = None
    go_backwards: bool = False
    activation: Any = "tanh"
    recurrent_activation: Any = "sigmoid"
    gates: str = "ifco"
    clip: float = 0.0


class LayerNorm(NamedTuple):
    x: Any
    gamma: Any
    beta: Any
    axes: tuple[int, ...]
    epsilon: Any


class BatchNorm(NamedTuple):
    x: Any
    mean: Any
    variance: Any
    offset: Any
    scale: Any
    epsilon: Any


class GELU(NamedTuple):
    x: Any
    approximate: bool


Standard = Attention | LSTM | LayerNorm | BatchNorm | GELU

NAMES: dict[type[Standard], str] = {
    Attention: "gk.attention",
    LSTM: "gk.lstm",
    LayerNorm: "gk.layer_norm",
    BatchNorm: "gk.batch_norm",
    GELU: "gk.gelu",
}
