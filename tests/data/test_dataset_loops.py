"""Datasets and their iterators inside functions."""

import gc
import itertools
import threading
import types

import numpy as np
import pytest

import graphkiln as gk
from support.tensors import check_both, count_ops, plain

Dataset, Spec = gk.data.Dataset, gk.TensorSpec
PATIENCE = 20


def generated(make, shape=()):
    return Dataset.from_generator(make, output_signature=Spec(shape, gk.int64))


def prefetching_threads():
    return [thread for thread in threading.enumerate() if thread.name == "graphkiln-prefetch"]


@gk.function
def total(dataset):
    result = np.int64(0)
    for x in dataset:
        result += x.numpy().sum()
    return result


def test_a_loop_is_one_graph_loop_for_any_dataset_of_one_spec():
    def loss(dataset):
        result = gk.constant(0)
        for x, y in dataset:
            result += gk.abs(y - x)
        return result

    short, long = (
        Dataset.from_generator(lambda n=n: [(1, 3)] * n, (gk.int32, gk.int32)) for n in (3, 10)
    )
    compiled = check_both(loss, short, gives=6)
    slices = Dataset.from_tensor_slices(([1] * 1000, [2] * 1000))
    assert plain([compiled(x) for x in (long, slices, slices, slices.take(0))]) == [
        20,
        1000,
        1000,
        0,
    ]
    assert compiled.experimental_get_tracing_count() == 1
    assert count_ops(compiled.get_concrete_function(long), "While") == 1


def test_training_over_epochs_with_a_short_last_batch():
    x = np.random.default_rng(0).normal(size=(10, 3))
    y = x @ [1.0, 2.0, 3.0]
    dataset, w = Dataset.from_tensor_slices((x, y)).batch(4).prefetch(1), gk.Variable(np.zeros(3))

    @gk.function
    def train(epochs):
        seen = 0
        for _ in range(epochs):
            for rows, targets in dataset:
                with gk.GradientTape() as tape:
                    loss = gk.reduce_mean((rows @ w - targets) ** 2)
                w.assign_sub(0.1 * tape.gradient(loss, w))
                seen += len(rows)
        return seen, len(dataset)

    expected = np.zeros(3)
    for rows, targets in [(x[k : k + 4], y[k : k + 4]) for k in (0, 4, 8)] * 5:
        expected -= 0.2 * (rows @ expected - targets) @ rows / len(rows)
    assert (train(np.int64(3)), train(np.int64(2))) == ((30, 3), (20, 3))
    np.testing.assert_allclose(w.numpy(), expected, rtol=1e-12)
    assert prefetching_threads() == []


def test_break_continue_else_enumerate_and_zip():
    def search(dataset, limit):
        found = []
        for step, (x, weight) in enumerate(zip(dataset, np.arange(1, 500), strict=False), 1):
            if x % 2:
                continue
            if x > limit:
                break
            found.append(step * weight)
        else:
            found.append(np.int64(-1))
        return found

    compiled = check_both(search, Dataset.range(10**15), np.int64(5), gives=[1, 9, 25])
    squares = [n * n for n in range(1, 500, 2)]
    assert plain(compiled(Dataset.range(10**15), np.int64(10**6))) == [*squares, -1]


def test_a_generator_is_not_read_past_a_break():
    made = []

    def numbers():
        for n in itertools.count():
            made.append(n)
            yield n

    @gk.function
    def first_above(dataset, limit):
        for x in dataset:
            if x > limit:
                return x
        return limit

    assert first_above(generated(numbers), gk.constant(2, gk.int64)) == 3
    assert made == [0, 1, 2, 3]


def test_a_dataset_built_inside_uses_the_values_of_each_call(capsys):
    def sums(x, size, shift):
        def moved(row):
            print("tracing")
            return gk.reduce_sum(row) + shift if shift > 0 else row[0]

        dataset = Dataset.from_tensor_slices(x).map(moved).filter(lambda v: v != shift + 5)
        batches = [gk.reduce_sum(batch) for batch in dataset.batch(size)]
        return batches, dataset.reduce(np.float64(0), lambda a, b: a + b)

    x, compiled = np.arange(10.0).reshape(5, 2), gk.function(sums)
    assert plain(compiled(x, np.int64(3), np.float64(1))) == ([26, 18], 44)
    capsys.readouterr()
    assert plain(compiled(x, np.int64(2), np.float64(-1))) == ([2, 14], 16)
    assert capsys.readouterr().out == ""


def test_a_shuffle_inside_is_the_one_outside():
    def order(n):
        dataset = Dataset.range(n).shuffle(4, seed=7)
        return [list(dataset) for _ in range(2)]

    first, second = expected = plain(order(9))
    assert plain(gk.function(order)(np.int64(9))) == expected and first != second


def test_a_generator_may_call_the_function_that_reads_it():
    totals = generated(lambda: (total(Dataset.range(n)) for n in range(5)))
    batches = generated(lambda: (total(Dataset.range(n).batch(2)) for n in range(5))).batch(2)
    assert total(totals) == total(batches) == 0 + 0 + 1 + 3 + 6


def test_strings():
    def sentence(dataset):
        text = gk.constant("")
        for batch in dataset:
            text += gk.strings.reduce_join(batch, separator="-") + "."
        return text

    words = Dataset.from_tensor_slices(["a", "", "ccc\0"]).batch(2)
    check_both(sentence, words, gives=b"a-.ccc\0.")


def test_an_iterator_is_shared_with_python():
    @gk.function
    def two(iterator):
        return next(iterator), next(iterator, None)

    iterator = iter(Dataset.range(7).batch(2))
    assert plain([two(iterator), next(iterator), two(iterator)]) == [
        *(([0, 1], [2, 3]), [4, 5], ([6], None))
    ]
    with pytest.raises(StopIteration):
        two(iterator)
    assert two.experimental_get_tracing_count() == 1


def test_an_iterator_made_inside_goes_on_after_a_loop():
    def parts(dataset, n):
        iterator, head = iter(dataset), np.int64(0)
        while head < n:
            head += next(iterator).numpy()
        return head, sum(iterator), sum(x for x in dataset.as_numpy_iterator() if x % 2)

    check_both(parts, Dataset.range(6), np.int64(3), gives=(3, 12, 9))


def test_prefetching_overlaps_the_compiled_loop():
    """The body spins in native code until the generator has begun the next element."""
    flags, started = np.zeros(2, np.int64), threading.Event()
    # A generator that names the array itself is refused, since the function writes to it.
    shared = memoryview(flags)

    def numbers():
        yield 0
        assert started.wait(PATIENCE)
        shared[0] = 1
        yield 1

    @gk.function
    def spin(dataset, flags):
        for x in dataset.take(1):
            gk.numpy_function(started.set, [], [])
            for _ in range(10**8):
                # A product this large is a kernel, which reads the flag anew in each pass.
                if (np.arange(1000) * flags[x + flags[1] // 10**9]).max():
                    return True
                flags[1] += 1
        return False

    assert spin(generated(numbers).prefetch(1), flags)


def test_prefetching_stays_a_bounded_way_ahead():
    made, ahead = [], threading.Event()

    def numbers():
        for n in itertools.count():
            made.append(n)
            if n == 3:
                ahead.set()
            yield n

    iterator = iter(generated(numbers).prefetch(3))
    assert next(iterator) == 0 and ahead.wait(PATIENCE)
    del iterator
    assert made == [0, 1, 2, 3] and prefetching_threads() == []


class BrokenError(Exception):
    pass


def test_an_exception_in_a_generator_reaches_the_caller():
    def failing():
        yield 1
        raise BrokenError("no more")

    dataset = generated(failing).prefetch(2).repeat().prefetch(2)
    for run in (list, total, total, total):
        with pytest.raises(BrokenError, match="no more") as caught:
            run(dataset)
        assert caught.traceback[-1].name == "failing" and prefetching_threads() == []


def test_threads_end_however_a_loop_ends():
    closed = []

    def endless():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    def fail():
        raise BrokenError

    @gk.function
    def leave(dataset, way):
        for x in dataset:
            if way == 0:
                break
            if way == 1:
                gk.numpy_function(fail, [], [])
            assert x < 3

    dataset = generated(endless).prefetch(gk.data.AUTOTUNE)
    gc.disable()
    try:
        leave(dataset, np.int64(0))
        for way, error in [(1, BrokenError), (2, AssertionError)] * 2:
            with pytest.raises(error) as caught:
                leave(dataset, np.int64(way))
            assert caught.value is not None and prefetching_threads() == []
    finally:
        gc.enable()
    assert len(closed) == 5


def test_a_pipeline_sees_variables_change_and_is_refused_where_it_would_miss_a_store():
    scale, settings = gk.Variable(np.int64(1)), types.SimpleNamespace(epoch=0)

    @gk.function
    def run(dataset):
        result = 0
        for x in dataset:
            result += int(x)
            scale.assign_add(1)
            settings.epoch += 1
        return result

    assert run(Dataset.range(20).map(lambda x: x * scale)) == sum(n * (n + 1) for n in range(20))
    with pytest.raises(gk.TraceError, match=r"would not see .* settings\.epoch"):
        run(generated(lambda: (settings.epoch for _ in range(3))).prefetch(1))


def test_what_python_would_have_to_iterate_is_refused():
    def changes_later(x):
        dataset = Dataset.range(3).map(lambda n: n * x)
        x = x + 1
        return sum(dataset)

    def loop(dataset):
        for _ in dataset:
            pass

    with pytest.raises(gk.TraceError, match="has changed since"):
        gk.function(changes_later)(np.int64(1))
    for function in (gk.function(lambda d: tuple(d)), gk.function(loop, autograph=False)):
        with pytest.raises(gk.TraceError, match="one by one"):
            function(Dataset.range(3))
