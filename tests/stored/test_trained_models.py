"""Training goes on from a checkpoint or a saved model, and strings and printing survive saving."""

import numpy as np
import pytest

import graphkiln as gk

RNG = np.random.default_rng(0)
X = RNG.standard_normal((16, 5)).astype(np.float32)
Y = X[:, :2] - X[:, 2:4]


class Job:
    def __init__(self, seed):
        gk.random.set_seed(seed)
        layers = gk.layers
        self.model = layers.Sequential(
            [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(2)]
        )
        self.optimizer, self.noise = gk.optimizers.Adam(0.01), gk.random.Generator.from_seed(seed)
        self.checkpoint = gk.train.Checkpoint(
            model=self.model,
            optimizer=self.optimizer,
            generators=[self.noise, gk.random.get_global_generator()],
        )

    @gk.function
    def step(self, x, y):
        x = x + self.noise.normal(x.shape) + gk.random.uniform(x.shape)
        with gk.GradientTape() as tape:
            loss = gk.reduce_mean((self.model(x, training=True) - y) ** 2)
        variables = self.model.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    def run(self, steps):
        losses = [self.step(X, Y).numpy() for _ in range(steps)]
        return [array.tobytes() for array in (*losses, *self.model.get_weights())]


@pytest.mark.parametrize("built", [False, True])
def test_resumed_training_goes_on_bit_for_bit(tmp_path, built):
    first = Job(1)
    first.run(3)
    path = first.checkpoint.save(tmp_path / "ckpt")
    expected = first.run(4)
    second = Job(2)
    if built:
        assert second.run(4) != expected
    status = second.checkpoint.restore(path)
    assert second.run(4) == expected
    status.assert_consumed()


class Recurrence(gk.Module):
    def __init__(self):
        self.w = gk.Variable(RNG.standard_normal((5, 5)) / 3)

    @gk.function(input_signature=[gk.TensorSpec([None, 5], np.float64)])
    def __call__(self, rows):
        return recurrence(rows, self.w)


def recurrence(rows, w):
    state = np.zeros(5) * w[0]
    for row in rows:
        state = np.tanh(state @ w + row) if row[0] > 0 else state / 2
    return np.sum(state**2)


@pytest.mark.parametrize("wrap", [lambda f: f, gk.function])
def test_a_loaded_model_is_fine_tuned_through_its_loop(tmp_path, wrap):
    gk.saved_model.save(Recurrence(), tmp_path)
    loaded, rows = gk.saved_model.load(tmp_path), X.astype(np.float64)
    w, nudges = loaded.w.numpy(), 1e-6 * np.eye(25).reshape(25, 5, 5)
    slopes = [(recurrence(rows, w + x) - recurrence(rows, w - x)) / 2e-6 for x in nudges]

    def step(rows):
        with gk.GradientTape() as tape:
            loss = loaded(rows)
        (gradient,) = tape.gradient(loss, loaded.trainable_variables)
        loaded.w.assign_sub(gradient)

    wrap(step)(rows)
    np.testing.assert_allclose(w - loaded.w.numpy(), np.reshape(slopes, (5, 5)), atol=1e-7)


def test_custom_gradients_survive(tmp_path):
    @gk.custom_gradient
    def rounded(x):
        return gk.round(x), lambda upstream: 3 * upstream

    spec = gk.TensorSpec([None])
    gk.saved_model.save(gk.function(lambda x: rounded(x) + gk.stop_gradient(x), [spec]), tmp_path)
    loaded = gk.saved_model.load(tmp_path)
    assert gk.grad(lambda x: gk.reduce_sum(loaded(x)))(X[0]).tolist() == [3] * 5


def test_layers_are_saved_for_any_batch(tmp_path):
    model = gk.layers.Sequential([gk.layers.Dense(3, "relu"), gk.layers.Dropout(0.5)])
    model(X)
    gk.saved_model.save(model, tmp_path)
    loaded, (kernel, bias) = gk.saved_model.load(tmp_path), model.get_weights()
    expected = np.maximum(X[:3] @ kernel + bias, 0)
    np.testing.assert_allclose(loaded(X[:3]), expected, atol=1e-6)
    np.testing.assert_allclose(
        loaded.signatures["serving_default"](X[:3])["output_0"], expected, atol=1e-6
    )
    assert (np.asarray(loaded(X, training=True)) == 0).sum() > (X @ kernel + bias <= 0).sum()
    with pytest.raises(ValueError, match="no graph for"):
        loaded(X, mask=None)
    assert [x.name for x in loaded.trainable_variables] == [
        x.name for x in model.trainable_variables
    ]


def test_random_numbers_go_on_from_the_saved_state(tmp_path):
    generator = gk.random.Generator.from_seed(3)
    draw = gk.function(lambda: generator.uniform([4]), [])
    draw()
    gk.saved_model.save(draw, tmp_path)
    loaded = gk.saved_model.load(tmp_path)
    expected = [generator.uniform([4]).numpy().tolist() for _ in range(2)]
    assert [loaded().numpy().tolist() for _ in range(2)] == expected


def test_strings_and_printing(tmp_path, capsys):
    def greet(names, count):
        gk.print("count is", count)
        texts = gk.strings.join([names, gk.as_string(count)], separator=" → ")
        return {"texts": texts, "lengths": gk.strings.length(names)}

    specs = [gk.TensorSpec([None], gk.string), gk.TensorSpec([], gk.int32)]
    gk.saved_model.save(gk.function(greet, specs), tmp_path)
    loaded = gk.saved_model.load(tmp_path)
    for call in (loaded, loaded.signatures["serving_default"], gk.function(lambda *x: loaded(*x))):
        for names in (["Zoë", "a\0"], [""]):
            result = call(gk.constant(names), gk.constant(12))
            assert result["texts"].numpy().tolist() == [f"{x} → 12".encode() for x in names]
            assert result["lengths"].numpy().tolist() == [len(x.encode()) for x in names]
            assert capsys.readouterr().err == "count is 12\n"
    assert loaded(["b"], 1)["texts"].numpy().tolist() == ["b → 1".encode()]
