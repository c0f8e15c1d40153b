"""Padded batches, shards and datasets of datasets. The expected orders are TensorFlow's."""

import pytest

import graphkiln as gk

Dataset = gk.data.Dataset


def listed(dataset):
    return [x.tolist() for x in dataset.as_numpy_iterator()]


def test_flat_map_and_interleave():
    rows = Dataset.from_tensor_slices([[1, 2], [3, 4]])
    assert listed(rows.flat_map(Dataset.from_tensor_slices)) == [1, 2, 3, 4]
    mixed = Dataset.range(3).interleave(lambda x: Dataset.from_tensors(x).repeat(3), 2, 2)
    assert listed(mixed) == [0, 0, 1, 1, 0, 1, 2, 2, 2]
    with pytest.raises(TypeError, match="must return a Dataset"):
        rows.flat_map(lambda x: x)


def test_padded_batch():
    ragged = Dataset.range(1, 4).map(lambda x: gk.fill([x], x))
    assert listed(ragged.padded_batch(2)) == [[[1, 0], [2, 2]], [[3, 3, 3]]]
    assert listed(ragged.padded_batch(2, 3, -1, True)) == [[[1, -1, -1], [2, 2, -1]]]
    with pytest.raises(gk.errors.InvalidArgumentError, match="larger than"):
        listed(ragged.padded_batch(2, [2]))


def test_shard_and_take_while():
    shard = Dataset.range(4).repeat(2).shard(3, 1)
    assert (listed(shard), len(shard)) == ([1, 0, 3], 3)
    assert listed(Dataset.range(3).repeat().take_while(lambda x: x < 2)) == [0, 1]


def test_zip_of_two_datasets():
    @gk.function
    def dot(first, second):
        result = gk.constant(0, gk.int64)
        for x, y in zip(first, second, strict=False):
            result += gk.reduce_sum(x * y)
        return result

    assert dot(Dataset.range(5), Dataset.range(1, 4)) == 0 * 1 + 1 * 2 + 2 * 3
    assert dot(Dataset.range(3).batch(2), Dataset.range(1, 4).batch(2)) == 8
