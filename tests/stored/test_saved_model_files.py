"""A saved model on disk: whole after any failure, and refused by name when it is damaged."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import graphkiln as gk
from support.edited_models import edit_manifest, replace_graph
from support.tools import needs

X = np.arange(20, dtype=np.float32)


def model(gain):
    module = gk.Module()
    module.gain, table = gk.Variable(np.full(20, gain, np.float32)), X[::-1].copy()
    module.f = gk.function(lambda x: x * module.gain + table[x.argmax()], [gk.TensorSpec([20])])
    return module


def gain_of(path):
    return float(gk.saved_model.load(path).gain.numpy()[0])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    gk.saved_model.save(model(2), path := tmp_path_factory.mktemp("saved") / "model")
    return path


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def only(path, pattern):
    (file,) = path.glob(pattern)
    return file


def test_the_safetensors_package_reads_the_weights(saved):
    arrays = load_file(only(saved, "*.safetensors"))
    assert {key: x.tolist() for key, x in arrays.items()} == {
        "gain": [2] * 20,
        "constants/0": X[::-1].tolist(),
    }


@needs("mlir-opt-22")
def test_the_graphs_are_mlir(saved):
    command = ["mlir-opt-22", "--allow-unregistered-dialect", only(saved, "*.mlir")]
    assert "graph.multiply" in subprocess.check_output(command, text=True)


def test_the_same_model_gives_the_same_bytes_and_names_no_folder(saved, tmp_path):
    gk.saved_model.save(model(2), tmp_path / "again")
    contents = {file.name: file.read_bytes() for file in saved.iterdir()}
    assert contents == {file.name: file.read_bytes() for file in (tmp_path / "again").iterdir()}
    assert not any(os.path.dirname(__file__).encode() in data for data in contents.values())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_are_mapped_and_updates_leave_the_file_alone(saved):
    loaded = gk.saved_model.load(saved)
    address = loaded.gain._contents.ctypes.data
    with open("/proc/self/maps") as maps:
        spans = [x.split()[0].split("-") for x in maps if str(only(saved, "*.safetensors")) in x]
    assert any(int(start, 16) <= address < int(end, 16) for start, end in spans)
    loaded.gain.assign(X)
    assert gain_of(saved) == 2


@pytest.mark.parametrize("pattern", ["*.json", "*.mlir", "*.safetensors"])
@pytest.mark.parametrize("damage", ["truncate", "flip", "empty", "remove", "extend"])
def test_a_damaged_file_is_named(saved, pattern, damage):
    file = only(saved, pattern)
    data = file.read_bytes()
    middle = data.rindex(b"20") if file.suffix == ".json" else len(data) - 9
    damaged = {
        "truncate": data[:-7],
        "flip": data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :],
        "empty": b"",
        "extend": data + b"x",
    }
    file.unlink()
    if damage in damaged:
        file.write_bytes(damaged[damage])
    with pytest.raises(ValueError, match=file.name):
        gk.saved_model.load(saved)


def test_a_newer_version_is_named(saved):
    file = saved / "manifest.json"
    file.write_text(file.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match=r"manifest\.json.*version 2, which is newer"):
        gk.saved_model.load(saved)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


def test_no_edit_of_the_manifest_gives_an_obscure_error(saved):
    text, refused = (saved / "manifest.json").read_text(), 0
    for *path, last in list(places_in(json.loads(text)))[1:]:
        for value in (None, -1, 3, "../x", [[]], {}):

            def change(manifest, path=path, last=last, value=value):
                for key in path:
                    manifest = manifest[key]
                manifest[last] = value

            (saved / "manifest.json").write_text(text)
            edit_manifest(saved, change)
            try:
                gk.saved_model.load(saved)
            except ValueError as error:
                assert str(saved) in str(error), (path, last, value)
                refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"graph.multiply"', '"graph.callback"', "no valid graph"),
        ("tensor<20xf32>", "tensor<21xf32>", "does not agree|no valid graph"),
        ("index {", "index {0.real}{", "is malformed"),
        ("written = []", "written = [2]", "no valid graph|does not agree"),
    ],
)
def test_an_edited_graph_is_verified(saved, old, new, message):
    file = only(saved, "*.mlir")
    replace_graph(saved, file.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"{file.name}.*({message})"):
        gk.saved_model.load(saved)


def test_what_is_no_saved_model(saved, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        gk.saved_model.load(tmp_path / "nowhere")
    with pytest.raises(ValueError, match=f"There is one in {saved}"):
        gk.saved_model.load(tmp_path)
    (tmp_path / "manifest.json").write_text('{"name": "a web page"}')
    with pytest.raises(FileExistsError, match="not a saved model's"):
        gk.saved_model.save(model(3), tmp_path)
    assert "web page" in (tmp_path / "manifest.json").read_text()


def test_replacing_keeps_other_files_and_drops_the_old_model(saved):
    (saved / "notes.txt").write_text("mine")
    before = gk.saved_model.load(saved)
    gk.saved_model.save(model(3), saved)
    assert sorted(file.suffix for file in saved.iterdir()) == [
        ".json",
        ".mlir",
        ".safetensors",
        ".txt",
    ]
    assert (gain_of(saved), before.f(X).numpy()[1]) == (3, 2)
