"""Programs that run on `tf` and on `gk` alike. Each gives a list of arrays.

tools/record_keras.py records what TensorFlow and Keras give, in `RECORDING`.
"""

from functools import partial
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_name("keras_cases.npz")


def values(*shape, seed=0):
    """Between -1 and 1, and the same with any version of NumPy."""
    return np.sin(np.arange(np.prod(shape)) ** 1.5 + 7 * seed + 1).reshape(shape).astype(np.float32)


def layer_case(make, x, options, tf, run):
    """The outputs, the weights' gradients, and the weights afterwards."""
    layer = make(tf.keras.layers, tf.keras)
    layer(x)
    shapes = enumerate(weight.shape for weight in layer.weights)
    is_variance = ["variance" in weight.name for weight in layer.weights]
    layer.set_weights([values(*shape, seed=k) / 2 + is_variance[k] for k, shape in shapes])

    def forward_and_back(x):
        with tf.GradientTape() as tape:
            outputs = tf.nest.flatten(layer(x, **options))
            total = sum(tf.reduce_sum(tf.sin(output + 1)) for output in outputs)
        weights = layer.trainable_variables
        return [
            *outputs,
            *map(tf.convert_to_tensor, tape.gradient(total, weights) if weights else ()),
        ]

    return [*run(forward_and_back)(tf.constant(x)), *layer.get_weights()]


def optimizer_case(make, tf, run):
    optimizer = make(tf.keras.optimizers)
    variables = [tf.Variable(values(2, 3), name="kernel"), tf.Variable(values(3), name="bias")]
    step = run(lambda gradients: optimizer.apply_gradients(zip(gradients, variables, strict=True)))
    for k in range(5):
        step([tf.constant(values(*v.shape, seed=k + 1) / (k + 1)) for v in variables])
    return [*variables, optimizer.iterations, optimizer.learning_rate]


def loss_case(make, wanted, predicted, tf, run):
    def losses(predicted):
        weighted = make(tf.keras.losses, reduction="sum")(wanted, predicted, values(len(wanted)))
        with tf.GradientTape() as tape:
            tape.watch(predicted)
            mean = make(tf.keras.losses)(wanted, predicted)
        each = make(tf.keras.losses, reduction="none")(wanted, predicted)
        return [mean, weighted, each, tape.gradient(mean, predicted)]

    return run(losses)(tf.constant(predicted))


def without_decay(optimizer):
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


IMAGE, SEQUENCE, TRAINING = values(2, 5, 6, 4), values(2, 5, 3), {"training": True}
LAYERS = {
    "dense": (lambda L, _: L.Dense(4, "relu"), SEQUENCE, {}),
    "conv1d": (lambda L, _: L.Conv1D(2, 3, padding="causal", dilation_rate=2), SEQUENCE, {}),
    "conv2d": (lambda L, _: L.Conv2D(4, (2, 3), 2, "same", groups=2, activation="elu"), IMAGE, {}),
    "depthwise": (lambda L, _: L.DepthwiseConv2D(3, depth_multiplier=2), IMAGE, {}),
    "embedding": (lambda L, _: L.Embedding(5, 2), np.int32([[4, 0, 4]]), {}),
    "lstm": (lambda L, _: L.LSTM(2, return_sequences=True, return_state=True), SEQUENCE, {}),
    "lstm_backwards": (lambda L, _: L.LSTM(2, "softsign", go_backwards=True), SEQUENCE, {}),
    "batch_norm": (lambda L, _: L.BatchNormalization(), SEQUENCE, {}),
    "batch_norm_training": (lambda L, _: L.BatchNormalization(1, 0.8), SEQUENCE, TRAINING),
    "layer_norm": (lambda L, _: L.LayerNormalization([1, 2], center=False), SEQUENCE, {}),
    "pooling": (
        lambda L, keras: keras.Sequential(
            [
                L.Conv2D(3, 1),
                L.AveragePooling2D(3, 1, "same"),
                L.MaxPooling2D(),
                L.GlobalAveragePooling2D(keepdims=True),
                L.Flatten(),
                L.Softmax(),
            ]
        ),
        IMAGE,
        {},
    ),
    "nested": (
        lambda L, keras: keras.Sequential(
            [
                L.Reshape((-1, 2)),
                keras.Sequential([L.BatchNormalization(), L.Dense(3, use_bias=False)]),
                L.ReLU(0.5, 0.1, 0.2),
                L.MaxPooling1D(3, padding="same"),
                L.AveragePooling1D(2),
                L.LeakyReLU(),
                L.GlobalMaxPooling1D(),
                L.Activation("gelu"),
            ]
        ),
        IMAGE,
        TRAINING,
    ),
}
OPTIMIZERS = {
    "sgd": lambda o: o.SGD(),
    "momentum": lambda o: o.SGD(0.1, 0.9, clipvalue=0.3, weight_decay=0.1),
    "nesterov": lambda o: o.SGD(0.1, 0.9, True, global_clipnorm=0.8),
    "adam": lambda o: o.Adam(),
    "amsgrad": lambda o: o.Adam(0.1, 0.8, 0.5, amsgrad=True, clipnorm=0.5),
    "adamw": lambda o: without_decay(o.AdamW(0.1)),
    "rmsprop": lambda o: o.RMSprop(0.01, momentum=0.5),
    "exponential": lambda o: o.SGD(o.schedules.ExponentialDecay(0.1, 2, 0.5, staircase=True)),
    "polynomial": lambda o: o.SGD(o.schedules.PolynomialDecay(0.1, 3, power=2)),
    "cosine": lambda o: o.SGD(
        o.schedules.CosineDecay(0.0, 4, 0.1, warmup_target=1, warmup_steps=2)
    ),
    "piecewise": lambda o: o.SGD(o.schedules.PiecewiseConstantDecay([1, 3], [0.3, 0.2, 0.1])),
}
SCORES, CHANCES = 3 * values(4, 3), (values(4, 3) + 1.1) / 2.2
CLASSES = np.array([2, 0, 1, 1])
HOT = np.eye(3, dtype=np.float32)[CLASSES]
LOSSES = {
    "mse": (lambda s, **k: s.MeanSquaredError(**k), CLASSES, SCORES[:, :1]),
    "mae": (lambda s, **k: s.MeanAbsoluteError(**k), HOT, SCORES),
    "huber": (lambda s, **k: s.Huber(1.5, **k), HOT, SCORES),
    "binary": (lambda s, **k: s.BinaryCrossentropy(**k), HOT, CHANCES),
    "binary_logits": (lambda s, **k: s.BinaryCrossentropy(True, 0.1, **k), HOT, SCORES),
    "categorical": (lambda s, **k: s.CategoricalCrossentropy(False, 0.1, **k), HOT, CHANCES),
    "sparse": (lambda s, **k: s.SparseCategoricalCrossentropy(**k), CLASSES, CHANCES),
    "sparse_logits": (lambda s, **k: s.SparseCategoricalCrossentropy(True, **k), CLASSES, SCORES),
}
CASES = {
    **{name: partial(layer_case, *row) for name, row in LAYERS.items()},
    **{name: partial(optimizer_case, make) for name, make in OPTIMIZERS.items()},
    **{name: partial(loss_case, *row) for name, row in LOSSES.items()},
}


def results(name, tf, run=lambda function: function):
    return [np.array(result) for result in CASES[name](tf, run)]
