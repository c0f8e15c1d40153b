"""`jax.jit`, on arrays that are already on its device."""

from functools import partial

import jax
import jax.numpy as np
from jax import lax
from programs import arrays, loops

from peers import functional, respell

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

relu = jax.nn.relu
softmax = jax.nn.softmax
erf = lax.erf
running_minimum = lax.cummin


def channels_last(images):
    return images.transpose(0, 2, 3, 1)


def convolve(images, layer, stride):
    filters, layouts = layer["filters"], ("NHWC", "HWIO", "NHWC")
    margins, groups = [(len(filters) // 2,) * 2] * 2, images.shape[-1] // filters.shape[2]
    sums = lax.conv_general_dilated(
        images, filters, (stride,) * 2, margins, None, None, layouts, groups
    )
    return sums + layer["bias"]


def max_pool(images):
    margins = (0, 0), (1, 1), (1, 1), (0, 0)
    return lax.reduce_window(images, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins)


def store(cache, positions, rows):
    return lax.dynamic_update_slice_in_dim(cache, rows, positions[0], 2)


def repeat(step, count, state, *constants):
    return lax.fori_loop(0, count, lambda _, state: step(state, *constants), state)


def scan(step, state, items, *constants):
    return lax.scan(lambda state, item: step(state, item, *constants), state, items)


def _fused_attention(q, k, v, is_causal=False):
    heads = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(*heads, is_causal=is_causal).swapaxes(1, 2)


def _heat_by_update(start):
    def step(u):
        interior = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u.at[1:-1, 1:-1].set(interior)

    return repeat(step, loops.HEAT_STEPS, start)


ALTERNATIVES = {
    "attention": [_fused_attention],
    "causal_attention": [partial(_fused_attention, is_causal=True)],
    "depthwise_convolution": [arrays.convolution],
    "half_product": [arrays.widened_product],
    "heat": [_heat_by_update],
}

respell(globals())


def prepare(workload, arguments):
    on_device = jax.block_until_ready(jax.device_put(arguments))
    spellings = functional(workload.program), *ALTERNATIVES.get(workload.program.__name__, ())
    return [
        lambda compiled=compiled: compiled(*on_device).block_until_ready()
        for compiled in map(jax.jit, spellings)
    ]
