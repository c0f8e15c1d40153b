"""Layers as objects: building, freezing, subclassing, and never going stale under a trace."""

import copy
import pickle

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.frontend.state.module import children
from graphkiln.keras.layers import (
    BatchNormalization,
    Dense,
    Dropout,
    Input,
    Layer,
    Model,
    Sequential,
)
from support.compare import assert_same

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 10
both_ways = pytest.mark.parametrize("run", [lambda f: f, gk.function], ids=["eager", "compiled"])


class Gain(Layer):
    factor = 2.0

    def build(self, input_shape):
        self.calls = self.add_weight((), "zeros", gk.int32, trainable=False, name="calls")
        self.gain = self.add_weight(input_shape[-1:], name="gain")

    def call(self, x, training=False):
        if gk.reduce_sum(x * x) > 0 and training:
            self.calls.assign_add(1)
        return x * self.gain * self.factor


class Network(Model):
    def __init__(self):
        super().__init__()
        self.blocks = [Dense(5, "tanh"), Gain(), Dropout(0.5)]
        self.head = None

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        if self.head is None:
            self.head = Dense(2, kernel_initializer="he_normal")
        return self.head(x)


def test_building_in_a_trace_gives_what_building_eagerly_gives():
    def two_calls(run):
        gk.random.set_seed(3)
        model = Network()
        forward = run(lambda x: model(x, training=True))
        return forward(X), forward(X), model.get_weights()

    assert_same(two_calls(gk.function), two_calls(lambda f: f), rtol=1e-5, atol=1e-6)


def test_changes_to_layers_are_seen_after_tracing(monkeypatch):
    model = Sequential([Input([3]), Dense(3), Gain(), Dropout(0.5), BatchNormalization()])
    dense, gain, dropout, _ = model.layers

    def forward(x):
        dropout.generator.reset_from_seed(1)
        return model(x, training=True), len(model.trainable_variables)

    compiled, seen = gk.function(forward), []
    for change in (
        lambda: None,
        lambda: setattr(dropout, "rate", 0.25),
        lambda: setattr(model.layers[3], "trainable", False),
        lambda: setattr(dense, "activation", gk.nn.sigmoid),
        lambda: monkeypatch.setattr(Gain, "factor", 5.0),
        lambda: model.layers.append(gk.layers.Softmax()),
    ):
        change()
        assert_same(result := compiled(X), forward(X), rtol=1e-5, atol=1e-5)
        seen.append(result[0].numpy().tobytes())
    assert (len(set(seen)), gain.calls.numpy()) == (6, 12)


def test_training_reaches_layers_inside_a_decorated_call():
    class Noisy(Model):
        def __init__(self):
            super().__init__()
            self.dropout = Dropout(0.5, seed=1)

        @gk.function
        def call(self, x):
            return self.dropout(x)

    model, ones = Noisy(), gk.ones([64])
    flags = (True, False, True, None)
    assert [model(ones, training=x).numpy().min() for x in flags] == [0, 1, 0, 1]
    switched = gk.function(lambda flag: model(ones, training=flag))
    assert [switched(gk.constant(x)).numpy().min() for x in (True, False)] == [0, 1]


def test_freezing_and_thawing_keep_the_order_and_the_kinds_of_weights():
    model = Sequential([Gain(input_shape=[3], name="g"), BatchNormalization(name="n")])
    names = ["g/gain", "g/calls", "n/gamma", "n/beta", "n/moving_mean", "n/moving_variance"]
    model.trainable = False
    assert ([w.name for w in model.weights], model.trainable_weights) == (names, [])
    model.trainable = True
    assert [w.name for w in model.trainable_variables] == ["g/gain", "n/gamma", "n/beta"]
    assert model.count_params() == 16
    assert list(children(model.get_layer("g")))[:2] == ["calls", "gain"]


def test_build_runs_once():
    gain = Gain()
    gain.build((None, 3))
    weight = gain.gain
    gain(X)
    assert gain.gain is weight


def test_set_weights_sets_all_or_none():
    dense = Dense(2, name="d")
    with pytest.raises(ValueError, match="build or call it first"):
        dense.set_weights([X])
    dense(X)
    before = dense.get_weights()
    with pytest.raises(ValueError, match="'d/bias'"):
        dense.set_weights([np.ones((3, 2)), np.ones(3)])
    assert_same(dense.get_weights(), before)


def test_copies_compute_alike_and_share_nothing():
    model = Sequential([Input([3]), Dense(2, "relu"), Dense(1)])
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(other(X), model(X))
        other.weights[-1].assign([1.0])
    assert model.weights[-1].numpy() == 0


@pytest.mark.parametrize(
    ("name", "stddev", "limit"),
    [
        ("glorot_uniform", (2 / 900) ** 0.5, (6 / 900) ** 0.5),
        ("he_normal", (2 / 300) ** 0.5, 2.274 * (2 / 300) ** 0.5),
        ("lecun_uniform", (1 / 300) ** 0.5, (3 / 300) ** 0.5),
        ("random_normal", 0.05, 0.3),
        ("orthogonal", (1 / 300) ** 0.5, 1),
    ],
)
def test_initializers_have_their_scales(name, stddev, limit):
    gk.random.set_seed(0)
    values = gk.initializers.get(name)((3, 100, 200)).numpy()
    assert values.std() == pytest.approx(stddev, rel=0.02)
    assert np.abs(values).max() <= limit
    if name == "orthogonal":
        assert_same(np.tensordot(values, values, [(0, 1)] * 2), np.eye(200, dtype="f4"), atol=1e-5)


@both_ways
@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: Dense(0), ValueError, "units must be a positive integer"),
        (lambda: Dense(2, "rleu"), ValueError, "'rleu' is no activation"),
        (lambda: Dense(2, kernel_regularizer="l2"), TypeError, "kernel_regularizer"),
        (lambda: Sequential([Input([2]), Dense(2)])(X), ValueError, "built for inputs of size 2"),
        (lambda: gk.layers.Conv2D(2, 3)(X), ValueError, "rank 4"),
        (lambda: Dense(2)(Input([3])), TypeError, "subclass Model"),
        (lambda: Sequential([len]), TypeError, "takes layers"),
    ],
)
def test_mistakes(run, use, error, message):
    with pytest.raises(error, match=message):
        run(use)()


def test_a_model_knows_what_it_takes():
    declared = Sequential([Input([None], dtype=gk.int32), gk.layers.Embedding(5, 2)])
    called = Sequential([Dense(2)])
    assert (declared.input_spec, called.input_spec) == (gk.TensorSpec([None, None], gk.int32), None)
    gk.function(called)(X)
    assert called.input_spec == gk.TensorSpec([None, 3])


def test_a_method_builds_the_layers_of_any_number_of_objects():
    class Holder(gk.Module):
        def __init__(self, units):
            self.dense = Dense(units)

        @gk.function
        def __call__(self, x):
            return self.dense(x)

    for units in range(1, 6):
        holder = Holder(units)
        twin = copy.deepcopy(holder.dense)
        assert_same(holder(X), twin(X), rtol=1e-5, atol=1e-6)
