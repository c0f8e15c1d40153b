"""The training steps in JAX. The weights are donated, so that they are updated in place."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from programs.steps import Step, update


def mlp(x, w, b):
    return jax.nn.relu(x @ w + b)


def convnet(x, *weights):
    for w, b in zip(weights[::2], weights[1::2], strict=True):
        layouts = "NHWC", "HWIO", "NHWC"
        x = jax.nn.relu(lax.conv_general_dilated(x, w, (1, 1), "VALID", None, None, layouts) + b)
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x.reshape(len(x), -1)


def lstm(x, w, u, b):
    def cell(state, projected):
        h, c = state
        i, f, g, o = jnp.split(projected + h @ u, 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    zeros = jnp.zeros((len(x), len(u)), x.dtype)
    return lax.scan(cell, (zeros, zeros), x.swapaxes(0, 1) @ w + b)[0][0]


def prepare(task, x, labels, weights):
    def loss_of(weights, x, labels):
        *body, w, b = weights
        logarithms = jax.nn.log_softmax(globals()[task.network](x, *body) @ w + b)
        return -jnp.take_along_axis(logarithms, labels[:, None], axis=1).mean()

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(state, number, x, labels):
        loss, gradients = jax.value_and_grad(loss_of)([w for w, *_ in state], x, labels)
        pairs = zip(state, gradients, strict=True)
        state = [update(task.optimizer, number, w, g, *moments) for (w, *moments), g in pairs]
        return state, number + 1, loss

    def moment(w):
        return jnp.zeros_like(w) if task.optimizer == "adam" else None

    state, number = [(jnp.array(w), moment(w), moment(w)) for w in weights], jnp.float32(1)
    batch = jax.device_put((x, labels))

    def run():
        nonlocal state, number
        state, number, loss = step(state, number, *batch)
        loss.block_until_ready()

    return Step(run, lambda: [w for w, *_ in state])
