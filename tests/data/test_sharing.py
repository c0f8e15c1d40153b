"""What a pipeline, or other Python code, shares with the compiled function that waits for it."""

import types

import numpy as np
import pytest

import graphkiln as gk

Dataset = gk.data.Dataset


def noise():
    return Dataset.range(3).map(lambda _: gk.random.uniform([])).repeat(2)


def epoch(dataset):
    drawn = []
    for x in dataset:
        drawn.append(gk.stack([x, gk.random.uniform([])]))
    return gk.concat(drawn, 0)


def total(dataset):
    result = gk.constant(0, gk.int64)
    for x in dataset:
        result += x
    return result


def test_map_and_the_loop_both_draw():
    def two_epochs(run, dataset):
        gk.random.set_seed(3)
        return np.concatenate([run(dataset).numpy(), run(dataset).numpy()])

    compiled, dataset = gk.function(epoch), noise()
    expected = two_epochs(epoch, dataset)
    assert len(set(expected)) == 24
    for other in (dataset, noise().prefetch(2)):
        np.testing.assert_array_equal(two_epochs(compiled, other), expected)
    gk.random.set_seed(4)
    assert set(compiled(dataset).numpy()).isdisjoint(expected)


def test_the_global_generator_holds_the_place_of_the_pipelines(tmp_path):
    checkpoint = gk.train.Checkpoint(random=gk.random.get_global_generator())
    path = checkpoint.save(tmp_path / "state")
    expected = epoch(noise())
    gk.random.set_seed(9)
    checkpoint.restore(path)
    np.testing.assert_array_equal(epoch(noise()), expected)


@pytest.mark.parametrize("depth", [0, 2])
def test_a_variable_that_both_use_is_refused(depth):
    count = gk.Variable(0, dtype=gk.int64, name="count")
    counting = Dataset.range(9).map(lambda _: count.assign_add(1)).prefetch(depth)
    with pytest.raises(gk.TraceError, match="'count' is updated by the Python code of a dataset"):
        gk.function(lambda: total(counting) + count)()
    assert count == 0
    assert gk.function(total)(counting) == 45


@pytest.mark.parametrize("size", [1, 100])
def test_a_pipeline_reads_what_the_loop_updates(size):
    count = gk.Variable(gk.zeros([size], gk.int64), name="count")
    reading = Dataset.range(3).map(lambda _: count[0])

    def advance():
        seen = gk.constant(0, gk.int64)
        count.assign_add([1] * size)
        for x in reading:
            seen = 10 * seen + x
            count.assign_add([1] * size)
        count.assign([0] * size)
        return seen

    assert advance() == 123
    if size == 1:
        assert gk.function(advance)() == 123
    else:
        with pytest.raises(gk.TraceError, match="'count' is read by"):
            gk.function(advance)()
    count.assign([1] * size)
    assert gk.function(lambda: count.assign([total(reading)] * size))()[0] == 3


def test_a_compiled_function_inside_numpy_function():
    count = gk.Variable(0, name="count")
    bump = gk.function(lambda: count.assign_add(1))
    bump()

    def call(function):
        return gk.numpy_function(lambda: function().numpy(), [], gk.TensorSpec((), gk.int32))

    with pytest.raises(gk.TraceError, match="'count' is updated by the Python function"):
        gk.function(lambda: call(bump) + count)()

    @gk.function
    def peek():
        count.assign(7)
        seen = gk.numpy_function(lambda: count.numpy(), [], gk.int32)
        count.assign(0)
        return seen

    assert peek() == peek() == 7
    assert gk.function(lambda: call(bump))() == count


@pytest.mark.parametrize("change", ["attribute", "item", "array", "unrelated"])
def test_a_store_that_a_helper_would_miss(change):
    settings, other = types.SimpleNamespace(scale=1), types.SimpleNamespace(scale=1)
    table, array = {"scale": 1}, np.ones(1, np.int64)

    class Source:
        def factor(self):
            return settings.scale * table["scale"] * array[0]

    def helper(source=Source()):  # noqa: B008
        return source.factor()

    dataset = Dataset.range(3).map(lambda x: x * helper())

    @gk.function
    def f():
        if change == "attribute":
            settings.scale = 2
        elif change == "item":
            table["scale"] = 2
        elif change == "array":
            array[0] = 2
        other.scale = 2
        return total(dataset)

    if change == "unrelated":
        assert f() == 3
    else:
        with pytest.raises(gk.TraceError, match="would not see"):
            f()


def test_py_function_gets_tensors_on_each_call():
    seen = []

    @gk.py_function(Tout=gk.int32)
    def double(x):
        seen.append(x.numpy())
        return 2 * x

    f = gk.function(lambda x: double(x) + 1)
    assert [f(gk.constant(n)) for n in (1, 2)] == [3, 5]
    assert seen == [1, 2]
