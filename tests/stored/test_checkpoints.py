"""Checkpoints: exact, atomic, and all or nothing."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import graphkiln as gk
from graphkiln.formats.checkpoints import files


class Pair(gk.Module):
    def __init__(self, value, size=3, dtype=np.float32):
        self.a = gk.Variable(np.full(2, value, np.float32), name="alpha")
        self.rest = [gk.Variable(np.full(size, value, dtype), name="beta")]


class Lazy(gk.Module):
    w = None

    def __call__(self, x):
        if self.w is None:
            self.w = gk.Variable(np.zeros(len(x), np.float32), name="late")
        return x + self.w


def values(module):
    return [variable.numpy().tolist() for variable in module.variables]


@pytest.fixture
def path(tmp_path):
    return gk.train.Checkpoint(model=Pair(1), step=gk.Variable(7)).save(tmp_path / "run" / "ckpt")


def test_the_safetensors_package_reads_it(path):
    expected = {"model/a": [1, 1], "model/rest/0": [1, 1, 1], "save_counter": 1, "step": 7}
    assert {key: array.tolist() for key, array in load_file(path).items()} == expected
    assert gk.train.list_variables(Path(path).parent)[0] == ("model/a", [2])
    assert gk.train.load_variable(path, "step") == 7


def test_restoring_is_in_place_and_a_part_may_be_left_out(path):
    model = Pair(0)
    total = gk.function(lambda: gk.reduce_sum(model.a))
    assert total() == 0
    status = gk.train.Checkpoint(model=model).restore(path.removesuffix(".safetensors"))
    assert total() == 2 and total.experimental_get_tracing_count() == 1
    status.assert_existing_objects_matched().assert_nontrivial_match().expect_partial()
    with pytest.raises(AssertionError, match="step"):
        status.assert_consumed()


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f8", "c8", "c16"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
def test_every_bit_comes_back(tmp_path, dtype, shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    bits = np.random.default_rng(0).integers(2 if dtype == "?" else 256, size=size, dtype=np.uint8)
    saved, restored = (
        gk.Variable(bits.view(dtype).reshape(shape)),
        gk.Variable(np.ones(shape, dtype)),
    )
    written = gk.train.Checkpoint(v={"a/b": saved}).write(tmp_path / "c")
    gk.train.Checkpoint(v={"a/b": restored}).read(written).assert_consumed()
    assert restored.numpy().tobytes() == bits.tobytes()


def test_a_shared_object_is_found_by_either_way(tmp_path):
    outer = gk.Module()
    outer.inner = Pair(5)
    outer.inner.owner = outer
    written = gk.train.Checkpoint(short=outer.inner, long=outer).write(tmp_path / "c")
    outer.inner = Pair(0)
    outer.inner.owner = outer
    gk.train.Checkpoint(long=outer).restore(written).assert_consumed()
    assert values(outer) == values(Pair(5))


@pytest.mark.parametrize("wrap", [lambda f: f, gk.function])
def test_values_wait_for_their_variables(tmp_path, wrap):
    x, trained, fresh = np.ones(2, np.float32), Lazy(), Lazy()
    trained(x)
    trained.w.assign([3, 4])
    status = gk.train.Checkpoint(m=fresh).restore(
        gk.train.Checkpoint(m=trained).save(tmp_path / "c")
    )
    with pytest.raises(AssertionError, match="m/w"):
        status.assert_consumed()
    assert wrap(lambda x: fresh(x))(x).numpy().tolist() == [4, 5]
    status.assert_consumed()


def with_another(model):
    model.extra = gk.Variable(0.0, name="gamma")
    return model


def without_the_second(model):
    model.rest = [None, model.a]
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Pair(0, size=4), r"'beta' at model/rest/0 is float32\[4\], and was saved as float32\[3\]"),
        (Pair(0, dtype=np.float64), r"'beta' at model/rest/0 is float64\[3\]"),
        (with_another(Pair(0)), "no value for the variable 'gamma' at model/extra"),
        (without_the_second(Pair(0)), "no variable for its model/rest/0"),
    ],
)
def test_a_misfit_names_the_variable_and_changes_nothing(path, model, message):
    checkpoint, before = gk.train.Checkpoint(model=model, step=gk.Variable(0)), values(model)
    with pytest.raises(ValueError, match=message):
        checkpoint.restore(path)
    assert (values(model), checkpoint.step.numpy(), checkpoint.save_counter.numpy()) == (
        before,
        0,
        0,
    )


def test_a_partial_restore(path):
    model = with_another(Pair(0))
    status = gk.train.Checkpoint(model=model).restore(path, partial=True)
    assert values(model) == [[1, 1], 0, [1, 1, 1]]
    with pytest.raises(AssertionError, match="gamma"):
        status.assert_existing_objects_matched()


def test_damage_anywhere_is_refused_or_harmless(path):
    data, refused = Path(path).read_bytes(), 0
    flipped = (data[:k] + bytes([data[k] ^ 1]) + data[k + 1 :] for k in range(len(data)))
    for damaged in (*flipped, *(data[:k] for k in range(0, len(data), 13))):
        Path(path).write_bytes(damaged)
        model = Pair(0)
        try:
            gk.train.Checkpoint(model=model).restore(path)
        except ValueError as error:
            assert path in str(error) and values(model) == values(Pair(0))
            refused += 1
        else:
            assert values(model) == values(Pair(1))
    assert refused > len(data)


def test_other_files_are_refused(path, tmp_path):
    checkpoint = gk.train.Checkpoint(model=Pair(0))
    Path(path).write_bytes(Path(path).read_bytes().replace(b'"version":"1"', b'"version":"2"'))
    with pytest.raises(ValueError, match="version 2, which is newer"):
        checkpoint.restore(path)
    save_file({"a": np.ones(2)}, path)
    with pytest.raises(ValueError, match="no checkpoint"):
        checkpoint.restore(path)
    with pytest.raises(FileNotFoundError, match="gone"):
        checkpoint.restore(tmp_path / "gone")
    with pytest.raises(OSError, match="latest_checkpoint"):
        checkpoint.restore(tmp_path)


def test_misuse(tmp_path):
    with pytest.raises(ValueError, match="cannot save epoch, which is a int"):
        gk.train.Checkpoint(epoch=3)
    checkpoint = gk.train.Checkpoint(model=Pair(0))
    with pytest.raises(gk.TraceError, match="inside a compiled function"):
        gk.function(lambda: checkpoint.save(tmp_path / "c"))()


def test_a_manager_keeps_the_last_few(tmp_path):
    step = gk.Variable(0)
    assert gk.train.latest_checkpoint(tmp_path) is None
    best = gk.train.Checkpoint(step=step).save(tmp_path / "best")
    for _ in range(4):
        # As a job that starts again each time.
        manager = gk.train.CheckpointManager(
            gk.train.Checkpoint(step=step), tmp_path, max_to_keep=2
        )
        step.assign(0)
        manager.restore_or_initialize()
        step.assign_add(10)
        last = manager.save()
    assert [Path(x).stem for x in manager.checkpoints] == ["ckpt-3", "ckpt-4"]
    assert sorted(map(str, tmp_path.glob("*.safetensors"))) == [best, *manager.checkpoints]
    assert gk.train.latest_checkpoint(tmp_path) == last and step.numpy() == 40


def test_a_full_disk_keeps_the_previous_one(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folder, checkpoint = Path(path).parent, gk.train.Checkpoint(model=Pair(2))
    before = {file: file.read_bytes() for file in folder.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*ckpt-1"):
        checkpoint.save(folder / "ckpt")
    assert {file: file.read_bytes() for file in folder.iterdir()} == before
    assert checkpoint.save_counter.numpy() == 0


def layers(*widths):
    return gk.layers.Sequential([gk.layers.Dense(width) for width in widths])


def test_values_that_still_wait_are_saved_again(tmp_path):
    x = np.ones((1, 2), np.float32)

    def start():
        return gk.train.Checkpoint(model=layers(3, 1), optimizer=gk.optimizers.Adam(0.1))

    def step(run):
        with gk.GradientTape() as tape:
            loss = gk.reduce_sum(run.model(x) ** 2)
        variables = run.model.trainable_variables
        run.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return float(loss)

    first, idle, unbuilt, built = start(), start(), start(), start()
    step(first), step(built)
    idle.restore(first.write(tmp_path / "c"))
    path = idle.write(tmp_path / "c")
    expected = [step(first) for _ in range(3)]
    for run in unbuilt, built:
        status = run.restore(path)
        assert [step(run) for _ in range(3)] == expected
        status.assert_consumed()


def test_a_layer_that_it_lacks_is_noticed_before_it_is_built(tmp_path):
    small, large = layers(2), layers(2, 2)
    small.build((None, 2))
    path = gk.train.Checkpoint(model=small).write(tmp_path / "c")
    with pytest.raises(ValueError, match="no value for the Dense at model/layers/1"):
        gk.train.Checkpoint(model=large).restore(path)


def test_a_variable_made_later_is_noticed_to_have_no_value(path):
    model = Pair(0)
    status = gk.train.Checkpoint(model=model).restore(path).assert_existing_objects_matched()
    with_another(model)
    with pytest.raises(AssertionError, match="gamma"):
        status.assert_existing_objects_matched()


def test_checkpoints_stand_in_for_parts_of_a_model_and_take_values_late(path):
    part = gk.train.Checkpoint(a=gk.Variable([0.0, 0.0]))
    root = gk.train.Checkpoint(model=part)
    status = root.restore(path)
    part.rest, root.step = [gk.Variable([0.0, 0.0, 0.0])], gk.Variable(0)
    status.assert_consumed()
    assert [x.numpy().tolist() for x in (part.a, *part.rest, root.step)] == [[1, 1], [1, 1, 1], 7]


def test_a_root_that_is_a_variable_is_refused(tmp_path):
    files.write(gk.Variable(1.0), tmp_path / "c")
    with pytest.raises(ValueError, match="a variable for its root"):
        gk.train.Checkpoint(model=Pair(0)).restore(tmp_path / "c")
