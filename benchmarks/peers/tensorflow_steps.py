"""The training steps in TensorFlow, on its fused ops, which are faster than Keras's layers."""

from functools import partial

import tensorflow as tf
from programs.steps import BETAS, EPSILON, RATE, Step


def mlp(x, w, b):
    return tf.nn.relu(tf.nn.bias_add(x @ w, b))


def convnet(x, *weights):
    for w, b in zip(weights[::2], weights[1::2], strict=True):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "VALID"), b))
        x = tf.nn.max_pool2d(x, 2, 2, "VALID")
    return tf.reshape(x, (x.shape[0], -1))


def lstm(x, w, u, b):
    def in_its_order(gates):
        i, f, g, o = tf.split(gates, 4, axis=-1)
        return tf.concat([i, g, f, o], -1)

    zeros, unused = tf.zeros((x.shape[0], u.shape[0])), tf.zeros(u.shape[0])
    return tf.raw_ops.BlockLSTM(
        seq_len_max=tf.constant(x.shape[1], tf.int64),
        x=tf.transpose(x, (1, 0, 2)),
        w=in_its_order(tf.concat([w, u], 0)),
        b=in_its_order(b),
        forget_bias=0.0,
        cell_clip=-1.0,
        **dict.fromkeys(("cs_prev", "h_prev"), zeros),
        **dict.fromkeys(("wci", "wcf", "wco"), unused),
    ).h[-1]


def lstm_for_xla(x, w, u, b):
    projected = tf.tensordot(tf.transpose(x, (1, 0, 2)), w, 1) + b
    steps = tf.TensorArray(x.dtype, x.shape[1]).unstack(projected)

    def cell(t, h, c):
        i, f, g, o = tf.split(steps.read(t) + h @ u, 4, axis=1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        return t + 1, tf.sigmoid(o) * tf.tanh(c), c

    zeros, count = tf.zeros((x.shape[0], u.shape[0])), x.shape[1]
    first = (0, zeros, zeros)
    return tf.while_loop(lambda t, *_: t < count, cell, first, maximum_iterations=count)[1]


def prepare(task, x, labels, weights, xla=False):
    network = lstm_for_xla if xla and task.network == "lstm" else globals()[task.network]
    *body, w, b = variables = [tf.Variable(array) for array in weights]
    moments = [[tf.Variable(tf.zeros_like(array)) for _ in BETAS] for array in weights]
    number = tf.Variable(0.0)

    @tf.function(jit_compile=xla)
    def step(x, labels):
        with tf.GradientTape() as tape:
            logits = tf.nn.bias_add(network(x, *body) @ w, b)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        gradients, count = tape.gradient(loss, variables), number.assign_add(1.0)
        for variable, gradient, (first, second) in zip(variables, gradients, moments, strict=True):
            if task.optimizer == "sgd":
                tf.raw_ops.ResourceApplyGradientDescent(
                    var=variable.handle, alpha=RATE["sgd"], delta=gradient
                )
                continue
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=first.handle,
                v=second.handle,
                beta1_power=BETAS[0] ** count,
                beta2_power=BETAS[1] ** count,
                lr=RATE["adam"],
                beta1=BETAS[0],
                beta2=BETAS[1],
                epsilon=EPSILON,
                grad=gradient,
            )
        return loss

    batch = tf.constant(x), tf.constant(labels)
    return Step(partial(step, *batch), lambda: [variable.numpy() for variable in variables])
