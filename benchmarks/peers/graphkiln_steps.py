"""The training steps as a user of graphkiln writes them."""

from functools import partial

from programs.steps import EPSILON, RATE, Step

import graphkiln as gk
from graphkiln import layers


def mlp(w, *_):
    return [layers.Dense(w.shape[-1], activation="relu")]


def convnet(w1, _, w2, *__):
    convolutions = [layers.Conv2D(w.shape[-1], len(w), activation="relu") for w in (w1, w2)]
    return [
        *(x for layer in convolutions for x in (layer, layers.MaxPooling2D())),
        layers.Flatten(),
    ]


def lstm(_, u, *__):
    return [layers.LSTM(len(u))]


def prepare(task, x, labels, weights, unknown_sizes=False):
    model = layers.Sequential([*globals()[task.network](*weights), layers.Dense(len(weights[-1]))])
    model(x[:1])
    model.set_weights(weights)
    if task.optimizer == "sgd":
        optimizer = gk.optimizers.SGD(RATE["sgd"])
    else:
        optimizer = gk.optimizers.Adam(RATE["adam"], epsilon=EPSILON)

    batch = [gk.TensorSpec(["batch", *array.shape[1:]], array.dtype) for array in (x, labels)]

    @gk.function(input_signature=batch if unknown_sizes else None)
    def step(x, labels):
        with gk.GradientTape() as tape:
            losses = gk.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=model(x))
            loss = gk.reduce_mean(losses)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    return Step(partial(step, x, labels), model.get_weights)
