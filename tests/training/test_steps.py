"""Whole training steps."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.memory import resident_megabytes

rng = np.random.default_rng(0)
X, LABELS = rng.normal(size=(16, 96)).astype(np.float32), rng.integers(0, 3, 16)


def trainer(optimizer):
    gk.random.set_seed(0)
    layers = gk.layers.Dense(80, "relu"), gk.layers.Dropout(0.1), gk.layers.Dense(3)
    model = gk.keras.Sequential(layers)

    def step(x, labels):
        with gk.GradientTape() as tape:
            logits = model(x, training=True)
            loss = gk.reduce_mean(gk.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    return model, step


def test_a_compiled_step_trains_as_the_eager_one_does_and_copies_no_weights():
    def three_steps(run):
        model, step = trainer(gk.optimizers.SGD(0.1, 0.9))
        step = run(step)
        return step, ([step(X, LABELS) for _ in range(3)], model.get_weights())

    step, compiled = three_steps(gk.function)
    assert_same(compiled, three_steps(lambda f: f)[1], rtol=1e-4, atol=1e-6)
    assert step.experimental_get_tracing_count() == 2
    assert "back into Python" not in step.explain()
    # At most the gradient of the first kernel needs memory of its size.
    kernels = step.get_concrete_function(X, LABELS).dump("kernel")
    assert len(re.findall(rf"kernel\.alloc.*\b{96 * 80}\b", kernels)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize("kind", [gk.optimizers.SGD, gk.optimizers.Adam])
def test_everything_may_be_built_inside_a_compiled_loop(kind, is_built):
    def steps(run):
        model, step = trainer(optimizer := kind())
        if is_built:
            model.build(X.shape)

        def repeat(count):
            for _ in range(count):
                step(X, LABELS)

        run(repeat)(np.int64(3))
        return model.get_weights(), optimizer.iterations.numpy()

    assert_same(steps(gk.function), steps(lambda f: f), rtol=1e-3, atol=1e-5)


def test_an_optimizers_settings_never_go_stale():
    v, optimizer = gk.Variable(0.0), gk.optimizers.SGD(1.0)
    step = gk.function(lambda: optimizer.apply([-1.0], [v]))
    step()
    optimizer.learning_rate = 10.0
    step()
    optimizer.learning_rate.assign(100.0)
    step()
    assert (v.numpy(), step.experimental_get_tracing_count()) == (111, 1)
    optimizer.learning_rate = lambda steps: 1000.0 * gk.cast(steps, gk.float32)
    step()
    optimizer.learning_rate, optimizer.clipvalue = lambda: 2.0, 0.25
    step()
    assert v.numpy() == 3111.5


@pytest.mark.parametrize("run", [lambda f: f, gk.function])
@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ([[1.0], [1.0, 2.0]], "'b'"),
        ([None, None], "no variable has a gradient"),
        ([], "0 gradients"),
    ],
)
def test_bad_gradients_change_nothing(run, gradients, message):
    variables, optimizer = [gk.Variable([1.0]), gk.Variable([2.0], name="b")], gk.optimizers.Adam()
    with pytest.raises(ValueError, match=message):
        run(lambda: optimizer.apply(gradients, variables))()
    assert [v.numpy() for v in (*variables, optimizer.iterations)] == [1, 2, 0]


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads the memory use from /proc")
@pytest.mark.slow
def test_memory_is_flat_over_ten_thousand_steps():
    def used():
        resident = resident_megabytes() * 1e6
        return np.array([tracemalloc.get_traced_memory()[0], resident])

    step = gk.function(trainer(gk.optimizers.Adam())[1])
    for _ in range(100):
        step(X, LABELS)
    tracemalloc.start()
    try:
        readings = [used()]
        for _ in range(10):
            for _ in range(1000):
                step(X, LABELS)
            readings.append(used())
    finally:
        tracemalloc.stop()
    # A leak shows in every stretch. What the test runner's own threads allocate shows in one.
    in_python, _ = np.median(np.diff(readings, axis=0), axis=0)
    _, resident = readings[-1] - readings[0]
    assert in_python < 1000
    assert resident < 500_000


@pytest.mark.slow
def test_training_resumes_bit_for_bit_in_an_unbuilt_model(tmp_path):
    pytest.importorskip("safetensors")

    def session():
        model, step = trainer(optimizer := gk.optimizers.Adam())

        @gk.function
        def repeat(count):
            for _ in range(count):
                step(X, LABELS)

        return model, repeat, gk.train.Checkpoint(model=model, optimizer=optimizer)

    model, repeat, checkpoint = session()
    repeat(np.int64(3))
    path = checkpoint.save(tmp_path / "run")
    repeat(np.int64(3))
    resumed, repeat, checkpoint = session()
    status = checkpoint.restore(path)
    repeat(np.int64(3))
    status.assert_consumed()
    assert_same(resumed.get_weights(), model.get_weights())
