"""`tf.function`, with or without XLA. Its concrete function is the quickest to call."""

import math
from functools import partial
from types import SimpleNamespace

import tensorflow as tf
from programs import arrays, models

from peers import functional, respell


def _swapaxes(x, first, second):
    order = list(range(x.shape.rank))
    order[first], order[second] = order[second], order[first]
    return tf.transpose(x, order)


np = SimpleNamespace(
    **{
        name: getattr(tf, name)
        for name in (
            *(
                "exp",
                "tanh",
                "sqrt",
                "sin",
                "cos",
                "minimum",
                "where",
                "argmin",
                "argmax",
                "linalg",
            ),
            *("transpose", "reshape", "pad", "zeros", "zeros_like", "eye", "float32", "int64"),
        )
    },
    sum=tf.reduce_sum,
    mean=tf.reduce_mean,
    max=tf.reduce_max,
    arctan2=tf.atan2,
    arange=tf.range,
    array=tf.stack,
    astype=tf.cast,
    take=tf.gather,
    concatenate=tf.concat,
    ascontiguousarray=tf.identity,
    swapaxes=_swapaxes,
)
relu = tf.nn.relu
softmax = tf.nn.softmax
gelu = partial(tf.nn.gelu, approximate=True)
gelu_erf = tf.nn.gelu


def product(a, b):
    if a.shape.rank == 1:
        return tf.linalg.matvec(b, a, transpose_a=True)
    return tf.linalg.matvec(a, b) if b.shape.rank == 1 else a @ b


half_product = product
product_left_transposed = partial(tf.matmul, transpose_a=True)
product_right_transposed = partial(tf.matmul, transpose_b=True)


def linear(x, weight, bias):
    return tf.nn.bias_add(x @ weight, bias)


def _margins(width):
    return [[0, 0], [width] * 2, [width] * 2, [0, 0]]


def convolve(images, layer, stride):
    filters = layer["filters"]
    padding = "SAME" if stride == 1 else _margins(filters.shape[0] // 2)
    return tf.nn.bias_add(tf.nn.conv2d(images, filters, stride, padding), layer["bias"])


def max_pool(images):
    # XLA has no pooling with explicit padding.
    return tf.nn.max_pool2d(tf.pad(images, _margins(1), constant_values=-math.inf), 3, 2, "VALID")


def store(cache, positions, rows):
    is_new = tf.one_hot(positions, cache.shape[2], axis=0)
    return cache + is_new @ rows


def running_minimum(x):
    for shift in (1 << bit for bit in range((x.shape[0] - 1).bit_length())):
        x = tf.minimum(x, tf.concat([x[:shift], x[:-shift]], 0))
    return x


def repeat(step, count, state, *constants):
    def body(done, state):
        return done + 1, step(state, *constants)

    return tf.while_loop(lambda done, _: done < count, body, (0, state))[1]


def scan(step, state, items, *constants):
    count, example = items.shape[0], step(state, items[0], *constants)[1]

    def body(done, state, outputs):
        state, output = step(state, items[done], *constants)
        return done + 1, state, outputs if example is None else outputs.write(done, output)

    outputs = () if example is None else tf.TensorArray(example.dtype, count)
    _, state, outputs = tf.while_loop(lambda done, *_: done < count, body, (0, state, outputs))
    return state, None if example is None else outputs.stack()


def _fused_depthwise(images, layer):
    sums = tf.nn.depthwise_conv2d(images, _swapaxes(layer["filters"], 2, 3), [1] * 4, "SAME")
    return relu(tf.nn.bias_add(sums, layer["bias"]))


ALTERNATIVES = {
    "depthwise_convolution": [_fused_depthwise],
    "half_product": [arrays.widened_product],
}

respell(globals())


def prepare(workload, arguments, xla=False):
    name, tensors = workload.program.__name__, tf.nest.map_structure(tf.constant, arguments)
    # The weights of an imported model are constants.
    constants = [tensors.pop()] if name in models.FILES else []

    def call(spelling):
        function = tf.function(
            lambda *x: spelling(*x, *constants), autograph=False, jit_compile=xla
        )
        return partial(function.get_concrete_function(*tensors), *tensors)

    return [*map(call, (functional(workload.program), *ALTERNATIVES.get(name, ())))]
