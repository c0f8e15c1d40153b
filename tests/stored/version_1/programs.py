"""The programs that the files in this folder were saved from. They use every op of version 1.

The files must never be written again: they stand for what users have stored.
"""

import numpy as np

import graphkiln as gk

FLOAT_UNARY = [np.negative, np.absolute, np.sign, np.sqrt, np.floor, np.ceil, np.trunc, np.rint]
FLOAT_UNARY += [np.exp, np.exp2, np.expm1, np.cbrt, np.log, np.log2, np.log10, np.log1p]
FLOAT_UNARY += [np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh]
FLOAT_UNARY += [np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arctanh]
FLOAT_BINARY = [np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder]
FLOAT_BINARY += [np.fmod, np.power, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot]
FLOAT_BINARY += [np.copysign, np.arctan2, np.equal, np.not_equal, np.less, np.less_equal]
INTEGER_BINARY = [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift]

UNIT = np.linspace(0.1, 0.9, 6)
IMAGES = np.sin(np.arange(2 * 6 * 6 * 2, dtype=np.float32)).reshape(2, 6, 6, 2)
FILTERS = np.cos(np.arange(3 * 3 * 2 * 4, dtype=np.float32)).reshape(3, 3, 2, 4)


def arithmetic(x):
    i = (x * 7).astype(np.int32)
    rows = [f(x) for f in FLOAT_UNARY]
    rows += [f(x, x[::-1]) for f in FLOAT_BINARY]
    rows += [f(i, i[::-1]) for f in INTEGER_BINARY]
    rows += [np.arccosh(x + 1), ~i, np.where(x > 0.5, x, 0), x.view(np.int64) % 7]
    return np.stack(rows), gk.math.erf(x), gk.math.erfc(x), gk.sigmoid(x)


def indexing(x, bins):
    counts = np.zeros(3, np.int16)
    np.add.at(counts, bins, 1)
    table = np.empty((len(x), 2))
    table[:, 0], table[:, 1] = np.arange(len(x)), np.cumsum(x)
    extremes = [x.argmax(), x.argmin()]
    return {
        "counts": counts,
        "gram": table.T @ table,
        "kept": x[x > 0.4],
        "at": x[bins],
        "ends": extremes,
    }


def halve(x, limit=0.01, shift=UNIT[:1]):
    steps = 0
    while x.max() > limit:
        x[:] = x / 2 if steps % 2 else x / 3
        steps += 1
    if steps > 50:
        raise ValueError(f"{steps} steps")
    return steps, x[:2] * (1 + 2j) + shift


def words(names, number):
    gk.print("number", number)
    text = gk.strings.upper(names + gk.as_string(number), encoding="utf-8")
    return text, gk.strings.format("<{}>", number), gk.strings.to_number(gk.as_string(number))


def sequences(x):
    steps = gk.reshape(x, [1, 3, 2])
    weights = np.cos(np.arange(16.0)).reshape(2, 8)
    attended = gk.nn.scaled_dot_product_attention(steps, steps, steps, is_causal=True)
    with gk.GradientTape() as tape:
        tape.watch(attended)
        total = gk.reduce_sum(attended * attended.numpy())
    slopes = tape.gradient(total, attended)
    return gk.nn.lstm(attended, weights, weights / 2), gk.nn.gelu(slopes)


@gk.custom_gradient
def clipped(x):
    return gk.identity(x), lambda upstream: gk.clip_by_value(upstream, -0.01, 0.01)


@gk.function(experimental_implements="fixture.double")
def double(x):
    return 2 * x


class Model(gk.Module):
    def __init__(self):
        self.filters = gk.Variable(FILTERS, name="filters")
        self.calls = gk.Variable(0, trainable=False, name="calls")
        vector, indices = gk.TensorSpec(["n"], np.float64), gk.TensorSpec([None], np.int64)
        self.parts = {
            "arithmetic": gk.function(arithmetic, [vector]),
            "indexing": gk.function(indexing, [vector, indices]),
            "sequences": gk.function(sequences, [gk.TensorSpec([6], np.float64)]),
            "halve": gk.function(halve, [vector]),
            "words": gk.function(
                words, [gk.TensorSpec([None], gk.string), gk.TensorSpec([], "i4")]
            ),
        }

    def forward(self, images):
        features = gk.nn.conv2d(images, clipped(self.filters), 1, "SAME")
        pooled = gk.nn.max_pool2d(gk.nn.softplus(features), 2, 2, "VALID")
        return double(pooled) + gk.stop_gradient(pooled)

    @gk.function(input_signature=[gk.TensorSpec(["batch", 6, 6, 2], name="pixels")])
    def __call__(self, images):
        self.calls.assign_add(1)
        return {"features": self.forward(images)}

    @gk.function(input_signature=[gk.TensorSpec([2, 6, 6, 2])])
    def gradients(self, images):
        with gk.GradientTape() as tape:
            tape.watch(images := gk.constant(images))
            loss = gk.reduce_sum(self.forward(images) ** 2)
        return tape.gradient(loss, [images, self.filters])


class Training:
    def __init__(self):
        self.model = gk.layers.Sequential([gk.layers.Dense(3), gk.layers.BatchNormalization()])
        self.optimizer = gk.optimizers.Adam()
        self.generator = gk.random.Generator.from_seed(5)
        self.checkpoint = gk.train.Checkpoint(**vars(self))

    def step(self):
        with gk.GradientTape() as tape:
            outputs = self.model(self.generator.normal([8, 2]), training=True)
            loss = gk.reduce_sum(gk.exp(outputs))
        variables = self.model.trainable_variables
        self.optimizer.apply(tape.gradient(loss, variables), variables)
        return loss
