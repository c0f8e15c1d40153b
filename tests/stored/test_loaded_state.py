"""The variables of a loaded model can all be reached, and change as the original's do."""

import numpy as np
import pytest

import graphkiln as gk

PAIR = gk.TensorSpec([2])
ONES = np.ones(2, np.float32)


@pytest.fixture
def reload(tmp_path):
    def save_and_load(obj):
        gk.saved_model.save(obj, tmp_path / "model")
        return gk.saved_model.load(tmp_path / "model", tags=["serve"])

    return save_and_load


def test_captured_variables_reach_a_checkpoint_and_an_outer_module(reload, tmp_path):
    gain = gk.Variable(2.0)
    scale = gk.function(lambda x: x * gain, input_signature=[PAIR])
    outer = gk.Module()
    outer.inner = reload(reload(scale))
    (variable,) = outer.trainable_variables
    assert outer.inner.signatures["serving_default"].trainable_variables[0] is variable
    variable.assign(5.0)
    path = gk.train.Checkpoint(model=outer.inner).write(tmp_path / "tuned")
    fresh = reload(scale)
    gk.train.Checkpoint(model=fresh).restore(path).assert_consumed()
    assert fresh(ONES).numpy().tolist() == [5, 5]


def test_a_new_head_is_trained_and_saved_too(reload):
    base = gk.Module()
    base.w = gk.Variable(2.0)
    loaded = reload(base)
    loaded.head = gk.Variable(3.0)

    @gk.function
    def double():
        for variable in loaded.trainable_variables:
            variable.assign(2 * variable)

    double()
    loaded.late = gk.Variable(5.0)
    double()
    assert [float(x) for x in reload(loaded).trainable_variables] == [8, 12, 10]


def test_attributes_keep_their_meaning_whatever_they_are_called(reload):
    class Model(gk.Module):
        def __init__(self):
            self._variables = [gk.Variable(2.0)]
            self.signatures = gk.Variable(3.0)

        @gk.function(input_signature=[PAIR])
        def __call__(self, x):
            return self._call(x) * self.signatures

        @gk.function(input_signature=[PAIR])
        def _call(self, x):
            return x * self._variables[0]

    loaded = reload(Model())
    loaded._variables[0].assign(5.0)
    assert (float(loaded(ONES)[0]), float(loaded._call(ONES)[0])) == (15, 5)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: gk.function(lambda x: (f(x), f(x))[1])])
def test_writes_before_a_failure_are_kept(reload, wrap):
    model = gk.Module()
    model.calls = gk.Variable(0.0)

    def step(x):
        model.calls.assign_add(1.0)
        x[0] += 1
        if x[0] > 1:
            raise ValueError("twice")
        x[1] = 7
        return x * 2

    model.step = gk.function(step, input_signature=[PAIR])
    loaded, x = reload(model), np.zeros(2, np.float32)
    with pytest.raises(ValueError, match="twice"):
        for _ in range(2):
            assert wrap(loaded.step)(x).tolist() == [2, 14]
    assert (x.tolist(), float(loaded.calls)) == ([2, 7], 2)


def test_updates_in_an_outer_loop_and_on_a_view(reload):
    model = gk.Module()
    model.total = gk.Variable(ONES)

    def step(x):
        before = model.total.read_value()
        model.total.assign_add(x)
        x *= 2
        return before

    def drive(step, rows, n):
        seen = gk.zeros([2])
        for _ in range(n):
            seen += step(rows[1]) * step(rows[0] + 1)
        return seen

    model.step = gk.function(step, input_signature=[PAIR])
    loaded, ours, theirs = reload(model), *np.ones((2, 2, 2), np.float32)
    result = gk.function(drive)(loaded.step, ours, np.int64(3))
    assert result.numpy().tolist() == drive(step, theirs, 3).numpy().tolist()
    assert ours.tolist() == theirs.tolist()
    assert loaded.total.numpy().tolist() == model.total.numpy().tolist()


def test_an_export_names_the_state_as_the_source_did(reload, tmp_path):
    class Counter(gk.Module):
        def __init__(self):
            self.count = gk.Variable(0)

        @gk.function(input_signature=[])
        def tick(self):
            self.count.assign_add(1)

    gk.export(reload(Counter()).tick.get_concrete_function(), tmp_path / "tick.o")
    assert "int32_t count;" in (tmp_path / "tick.h").read_text()
