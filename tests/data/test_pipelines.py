"""Datasets outside functions, against lists."""

import collections
import tracemalloc

import numpy as np
import pytest

import graphkiln as gk
from support.tensors import plain

Dataset, Spec = gk.data.Dataset, gk.TensorSpec
Pair = collections.namedtuple("Pair", "left right")


def items(dataset):
    return plain(list(dataset))


def generated(values, shape=(), dtype=gk.int64):
    return Dataset.from_generator(lambda: values, output_signature=Spec(shape, dtype))


def batches(values, size):
    return [values[start : start + size] for start in range(0, len(values), size)]


NUMBERS = list(range(700))
STEPS = {
    "batch": (lambda d: d.batch(32), batches(NUMBERS, 32)),
    "drop": (lambda d: d.skip(3).batch(9, drop_remainder=True), batches(NUMBERS[3:], 9)[:-1]),
    "twice": (lambda d: d.batch(7).batch(3), batches(batches(NUMBERS, 7), 3)),
    "repeat": (lambda d: d.repeat(2).batch(300), batches(NUMBERS * 2, 300)),
    "endless": (lambda d: d.repeat().skip(699).take(3), [699, 0, 1]),
    "nothing": (lambda d: d.take(0).repeat().shuffle(3).batch(2), []),
    "unbatch": (lambda d: d.batch(33).unbatch().take(-1).prefetch(2).cache(), NUMBERS),
    "enumerate": (lambda d: d.skip(100).enumerate(5), list(enumerate(NUMBERS[100:], 5))),
    "zip": (lambda d: Dataset.zip(d.batch(2), d), [([2 * n, 2 * n + 1], n) for n in range(350)]),
    "concatenate": (lambda d: d.take(5).concatenate(d).batch(4), batches(NUMBERS[:5] + NUMBERS, 4)),
}


@pytest.mark.parametrize("name", STEPS)
def test_each_step_on_each_source(name):
    step, expected = STEPS[name]
    for source in (Dataset.range(700), Dataset.from_tensor_slices(NUMBERS)):
        assert items(step(source)) == expected
        assert name == "unbatch" or len(step(source)) == len(expected)
    dataset = step(generated(NUMBERS))
    assert items(dataset) == items(dataset) == expected


def test_nested_elements_and_their_specs():
    x = np.arange(6.0).reshape(3, 2)
    dataset = Dataset.from_tensor_slices({"x": x, "pair": Pair([1, 2, 3], ["a", "b\0", ""])})
    x[:] = 0
    assert dataset.batch(2).element_spec == {
        "x": Spec([None, 2], gk.float64),
        "pair": Pair(Spec([None], gk.int32), Spec([None], gk.string)),
    }
    assert dataset.batch(2, True).element_spec["x"] == Spec([2, 2], gk.float64)
    first = next(dataset.skip(1).as_numpy_iterator())
    assert (type(first["x"]), *map(type, first["pair"])) == (np.ndarray, np.int32, bytes)
    assert items(dataset.batch(2))[0] == {"x": [[0, 1], [2, 3]], "pair": ([1, 2], [b"a", b"b\0"])}
    assert items(Dataset.from_tensors((1, [2.0]))) == [(1, [2.0])]
    assert items(Dataset.range(5, -4, -4, output_type=gk.float32)) == [5, 1, -3]


def test_cardinality_where_it_is_not_a_length():
    assert Dataset.range(3).repeat().cardinality() == gk.data.INFINITE_CARDINALITY
    assert generated([1]).batch(2).cardinality() == gk.data.UNKNOWN_CARDINALITY
    with pytest.raises(TypeError, match="infinite"):
        len(Dataset.range(3).repeat())


def test_map_and_filter_are_traced_once_and_see_captured_values():
    traces, scale = [], np.array(2)

    def change(x, word):
        traces.append(None)
        return {"x": x * scale if x > 1 else -x, "word": word + "!"}

    for _ in range(2):
        dataset = Dataset.from_tensor_slices(([1, 2, 3], ["a", "bb", "ccc"])).map(change)
        dataset = dataset.filter(lambda element: element["word"] != "bb!").batch(2)
        assert items(dataset) == [{"x": [-1, 3 * scale], "word": [b"a!", b"ccc!"]}]
        scale += 1
    assert len(traces) == 1


def test_map_keeps_sizes_that_vary():
    dataset = Dataset.range(5).batch(3).map(lambda x: [x[x > 0], gk.reduce_sum(x)])
    assert dataset.element_spec == (Spec([None], gk.int64), Spec([], gk.int64))
    assert items(dataset) == [([1, 2], 3), ([3, 4], 7)]


def test_reduce():
    state = Dataset.range(5).reduce((np.int64(0), 1), lambda s, x: (s[0] + x, s[1] * 2))
    assert plain(state) == (10, 32)


def test_shuffle_gives_each_element_once_in_an_order_that_its_seed_decides():
    for size in (1, 10, 699, 700, 5000):
        dataset = Dataset.range(700).shuffle(size, seed=3)
        first, second = items(dataset), items(dataset)
        assert sorted(first) == NUMBERS and (first == second == NUMBERS) == (size == 1)
        assert all(value < position + size for position, value in enumerate(first))
        again = generated(NUMBERS).shuffle(size, seed=3, reshuffle_each_iteration=False)
        assert items(again) == items(again.batch(64).unbatch()) == first


def test_shuffle_is_uniform_and_follows_the_global_seed():
    orders = collections.Counter(
        map(tuple, items(Dataset.range(3).shuffle(3, 0).repeat(600).batch(3)))
    )
    assert len(orders) == 6 and all(70 < count < 130 for count in orders.values())
    runs = []
    for seed in (1, 1, 2):
        gk.random.set_seed(seed)
        runs.append(items(Dataset.range(20).shuffle(20)))
    assert runs[0] == runs[1] != runs[2]


def test_shuffle_takes_elements_of_different_shapes():
    rows = [list(range(n)) for n in range(9)]
    assert sorted(items(generated(rows, [None]).shuffle(4, seed=0))) == rows


def test_a_generator_runs_no_sooner_and_no_more_often_than_it_must():
    made = []

    def numbers(stop):
        row = np.zeros(1)
        for n in range(stop):
            made.append(n)
            row[0] = n
            yield n, {"row": row}

    dataset = Dataset.from_generator(numbers, (gk.int32, {"row": gk.float32}), args=[9])
    assert made == []
    assert items(dataset.batch(2).take(2))[0] == ([0, 1], {"row": [[0], [1]]})
    assert made == [0, 1, 2, 3]
    cached = dataset.take(2).cache()
    assert items(cached) == items(cached) and made[4:] == [0, 1]


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        (lambda: Dataset.from_tensor_slices(([1], [1, 2])), ValueError, "1 and 2"),
        (lambda: Dataset.from_tensor_slices(1), ValueError, "rank 1"),
        (lambda: Dataset.range(3).batch(0), ValueError, "batch_size"),
        (lambda: Dataset.range(3).unbatch(), ValueError, "rank 1"),
        (lambda: Dataset.range(3).filter(abs), ValueError, "one bool"),
        (lambda: Dataset.range(3).concatenate(generated([], [2])), TypeError, "concatenated"),
        (lambda: Dataset.from_generator(list), TypeError, "output_signature"),
        (lambda: items(generated([0.5])), TypeError, "yielded float64"),
        (lambda: items(generated([[1, 2]], [3])), ValueError, r"shape \(2,\)"),
        (lambda: items(generated([[1], [1, 2]], [None]).batch(2)), ValueError, "one batch"),
        (lambda: items(Dataset.from_generator(lambda: [1], (int, int))), TypeError, "nested as"),
        (lambda: iter(Dataset.range(0)).get_next(), gk.errors.OutOfRangeError, "End of"),
    ],
)
def test_mistakes_are_named(wrong, error, message):
    with pytest.raises(error, match=message):
        wrong()


def test_memory_does_not_grow_with_the_length():
    dataset = Dataset.range(2_000_000).shuffle(2000, seed=0).batch(1000).prefetch(2)
    tracemalloc.start()
    try:
        total = sum(int(batch.sum()) for batch in dataset.as_numpy_iterator())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total == 2_000_000 * 1_999_999 // 2 and peak < 1_000_000
