"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.onnx.ops import activations as known
from graphkiln.formats.onnx.ops.common import option, widened, with_shape
from graphkiln.formats.onnx.ops.loops import Pass, repeat
from graphkiln.formats.onnx.ops.registry import Tensor, op
from graphkiln.frontend.composites.calls import named_call, standard_call
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.values import as_size
from graphkiln.ir.graph.standard_composites import LSTM

Activation = Callable[[Tensor], Tensor]

# Each function, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "relu": (known.relu, {}),
    "tanh": (np.tanh, {}),
    "sigmoid": (known.sigmoid, {}),
    "softsign": (known.softsign, {}),
    "softplus": (known.softplus, {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1, "beta": 1}),
    "hardsigmoid": (known.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (known.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (known.thresholded_relu, {"alpha": 1}),
    "elu": (known.elu, {"alpha": 1}),
}
_USUAL_CURVES = ["sigmoid", "tanh", "tanh"]
_IS_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Side(NamedTuple):
    """One direction of a layer. `recurrent` is transposed, and `limit` clips a gate's input."""

    number: int
    recurrent: Tensor
    recurrent_bias: Tensor
    activations: Sequence[Activation]
    limit: Activation


# Takes the input's share of the gates, and the states. The first new state is the output.
Cell = Callable[..., Sequence[Tensor]]


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """The functions that have parameters use up the listed values in order."""
    values = {"alpha": iter(alphas), "beta": iter(betas)}
    found = [option(_ACTIVATIONS, name.lower(), "an activation") for name in names]
    return [
        partial(function, **{name: next(values[name], x) for name, x in defaults.items()})
        for function, defaults in found
    ]


def _layer(
    cell: Cell,
    gates: int,
    default_activations: Sequence[str],
    inputs: Sequence[Tensor | None],
    initial: Sequence[Tensor | None],
    is_plain_lstm: bool | None = None,
    *,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> tuple[Tensor, ...]:
    """`is_plain_lstm` is None for other layers, and False for an LSTM with a special cell."""
    data: Tensor
    data, weights, recurrent, bias, lengths = inputs
    sides = option(_IS_BACKWARD, direction, "direction")
    each = len(default_activations)
    names = activations or [*default_activations] * len(sides)
    require(len(names) >= each * len(sides), "there are too few activations")
    functions = _activations(names, activation_alpha, activation_beta)

    def time_major(tensor: Tensor) -> Tensor:
        return widened(tensor.swapaxes(0, 1) if layout else tensor)

    x = time_major(data)
    _, batch, width = x.shape
    hidden = hidden_size or recurrent.shape[-1]  # type: ignore[union-attr]

    def given(tensor: Tensor | None, name: str, *shape: Any) -> Tensor:
        shape = (len(sides), *shape)
        return (
            xp.zeros(shape, x.dtype) if tensor is None else with_shape(widened(tensor), shape, name)
        )

    weights = given(weights, "W", gates * hidden, width)
    recurrent = given(recurrent, "R", gates * hidden, hidden)
    bias = given(bias, "B", 2 * gates * hidden)
    states = [given(z if z is None else time_major(z), "a state", batch, hidden) for z in initial]
    if lengths is not None:
        lengths = with_shape(lengths, batch, "sequence_lens")[:, None]
        fits = (lengths >= 0) & (lengths <= x.shape[0])
        require(fits.all(), "a value of sequence_lens is negative or beyond the sequence")
    results = []
    for number, is_backward in enumerate(sides):
        input_bias, recurrent_bias = np.split(bias[number], 2)
        side = _Side(
            number,
            recurrent[number].T,
            recurrent_bias,
            functions[number * each :][:each],
            lambda z: z if clip is None else np.clip(z, -clip, clip),
        )
        kernel, first = weights[number].T, [state[number] for state in states]
        arguments = x, kernel, input_bias, first, lengths, is_backward
        run = partial(_sequence, partial(cell, side), *arguments)
        curves = [name.lower() for name in names[number * each :][:each]]
        if is_plain_lstm and lengths is None and clip is None and curves == _USUAL_CURVES:
            matrices = x.swapaxes(0, 1), kernel, side.recurrent, input_bias + recurrent_bias
            call = LSTM(*matrices, first[0], first[1], go_backwards=is_backward, gates="iofc")
            outputs, *last = standard_call(call, run)
        else:
            outputs, *last = run() if is_plain_lstm is None else named_call("onnx.lstm", {}, 0, run)
        outputs = outputs.swapaxes(0, 1)
        results.append((outputs[::-1] if is_backward else outputs, *last))
    outputs, *last = (np.stack(parts).astype(data.dtype) for parts in zip(*results, strict=True))
    if layout:
        return outputs.transpose(2, 1, 0, 3), *(state.swapaxes(0, 1) for state in last)
    return outputs.swapaxes(0, 1), *last


def _sequence(
    cell: Cell,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor,
    states: Sequence[Tensor],
    lengths: Tensor | None,
    is_backward: bool,
) -> tuple[Tensor, ...]:
    """The outputs [batch, step, units] and the last states."""
    step = partial(_step, cell, x @ kernel + bias, lengths, is_backward)
    *last, outputs = repeat(as_size(x.shape[0]), step, states)
    return outputs.swapaxes(0, 1), *last


def _step(
    cell: Cell,
    projected: Tensor,
    lengths: Tensor | None,
    is_backward: bool,
    number: Any,
    states: Sequence[Tensor],
) -> Pass:
    time = projected.shape[0] - 1 - number if is_backward else number
    new = cell(projected[time], *states)
    if lengths is None:
        return Pass(new, new[:1])
    is_within = time < lengths
    kept = [np.where(is_within, *pair) for pair in zip(new, states, strict=True)]
    return Pass(kept, [np.where(is_within, new[0], 0)])


@op("RNN", since=7, forwards_to=_layer)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **layer: Any,
) -> tuple[Tensor, ...]:
    def cell(side: _Side, projected: Tensor, h: Tensor) -> Sequence[Tensor]:
        (f,) = side.activations
        return [f(side.limit(projected + h @ side.recurrent + side.recurrent_bias))]

    return _layer(cell, 1, ["Tanh"], (x, w, r, b, lengths), [initial_h], **layer)


@op("GRU", since=7, forwards_to=_layer)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int,
    **layer: Any,
) -> tuple[Tensor, ...]:
    def cell(side: _Side, projected: Tensor, h: Tensor) -> Sequence[Tensor]:
        f, g = side.activations
        gates, rest = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)

        def recurrent(state: Tensor, part: slice) -> Tensor:
            return state @ side.recurrent[:, part] + side.recurrent_bias[part]

        update, reset = np.split(f(side.limit(projected[:, gates] + recurrent(h, gates))), 2, 1)
        memory = reset * recurrent(h, rest) if linear_before_reset else recurrent(reset * h, rest)
        return [(1 - update) * g(side.limit(projected[:, rest] + memory)) + update * h]

    return _layer(cell, 3, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [initial_h], **layer)


@op("LSTM", since=7, forwards_to=_layer)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int,
    **layer: Any,
) -> tuple[Tensor, ...]:
    def cell(side: _Side, projected: Tensor, h: Tensor, c: Tensor) -> Sequence[Tensor]:
        f, g, squash = side.activations
        sums = np.split(projected + h @ side.recurrent + side.recurrent_bias, 4, 1)

        def gate(number: int, seen: Tensor) -> Tensor:
            if peepholes is None:
                return f(side.limit(sums[number]))
            return f(side.limit(sums[number] + np.split(peepholes[side.number], 3)[number] * seen))

        entering = gate(0, c)
        kept = 1 - entering if input_forget else gate(2, c)
        c = kept * c + entering * g(side.limit(sums[3]))
        return gate(1, c) * squash(c), c

    inputs, is_plain = (x, w, r, b, lengths), peepholes is None and not input_forget
    return _layer(cell, 4, _USUAL_CURVES, inputs, [initial_h, initial_c], is_plain, **layer)
