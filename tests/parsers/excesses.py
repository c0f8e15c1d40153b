"""Inputs beyond each limit. `python -m parsers.excesses` prints each refusal, under caps."""

import io
import json
import re
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from parsers.caps import cap_memory, capped

import graphkiln as gk
from graphkiln.cli.arguments import parse_arguments
from graphkiln.cli.data import read_data
from graphkiln.cli.modules import transform
from graphkiln.formats.saved_model import folder as model_folder
from graphkiln.ir.text.parser import parse_module
from graphkiln.serving import config_files, json_text
from support.lite_models import ModelBuilder
from support.onnx_text import onnx, parse

DEEP = b"[" * 10**6


def written(path, data=b"", size=None):
    """A `size` is made up by a hole, which takes no disk."""
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.truncate(size)
    return path


def ir(attribute):
    return parse_module(f"module attributes {{a = {attribute}}} {{}}")


def array_header(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def vast_archive():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", array_header((2**40,)))
        archive.infolist()[0].file_size = 2**43
    return file.getvalue()


def doubling_functions():
    head = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    levels = (
        f"{head} f{k} (a) => (c) {{ b = local.f{k + 1}(a) c = local.f{k + 1}(b) }}"
        for k in range(40)
    )
    return parse("g (float x) => (float y) { y = local.f0(x) }" + "\n".join(levels))


def vast_sparse_tensor():
    model = parse("g () => (float y) { y = Neg(w) }")
    parts = map(onnx.numpy_helper.from_array, (np.float32([5]), np.array([1])), "wi")
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**40]))
    return model


def branching_graphs():
    graph = model = ModelBuilder()
    for number in range(1, 9):
        x = graph.input([], np.bool_)
        for _ in range(9):
            arms = {"ThenSubgraphIndex": number, "ElseSubgraphIndex": number}
            graph.operator("IF", [x, x], graph.tensor([], np.bool_), "If", **arms)
        graph = model.inner_graph()
    graph.operator("LOGICAL_NOT", [graph.input([], np.bool_)], graph.tensor([], np.bool_))
    return model.finish()


def tensor_of_many_axes():
    model = parse("g () => (float y) { y = Neg(w) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, [1] * 10**4, [5]))
    return model


def input_of_many_axes():
    model = ModelBuilder()
    shape = [1] * 10**4
    model.operator("LOGICAL_NOT", [model.input(shape, np.bool_)], model.tensor(shape, np.bool_))
    return model.finish()


def with_a_vast_list(folder):
    module = gk.Module()
    module.items = [gk.Variable(1.0)]
    gk.saved_model.save(module, folder)
    text = (folder / "manifest.json").read_text()
    tree = json.loads(re.sub(r'"length": *1\b', f'"length": {2**40}', text))
    tree["sha256"] = model_folder._checksum(tree)
    (folder / "manifest.json").write_text(json.dumps(tree))
    return folder


def excesses(at):
    sums = "*".join(f"(a{k} + b{k})" for k in range(40))
    long_sum = "+".join(f"a{k}" for k in range(150))
    yield "256 MB", lambda: transform(Path("/dev/zero"), (), None, None)
    yield "150 levels", lambda: ir(DEEP.decode())
    yield "128 axes", lambda: ir(f"tensor<{'1x' * 10**6}f32>")
    yield "64 MB", lambda: ir(f"dense<0> : tensor<{2**40}xi8>")
    yield "65536 characters", lambda: ir(f'"{"-" * 10**6}n" : index')
    yield "8 terms a character", lambda: ir(f'"{sums}" : index')
    yield "16384 terms", lambda: ir(f'"({long_sum})*{" " * 5000}({long_sum})" : index')
    yield "131072 characters", lambda: parse_arguments(gk.function(abs), [DEEP.decode()])
    yield "256 MB", lambda: read_data(written(at / "x.csv", size=2**32))
    yield "1000 characters", lambda: read_data(written(at / "x.csv", b"1" * 10**5 + b"abcd"))
    yield "64 levels", lambda: read_data(written(at / "x.json", DEEP))
    yield "1000 digits", lambda: read_data(written(at / "x.json", b"1" * 10**6))
    yield "too short", lambda: read_data(written(at / "x.npy", array_header((2**40,))))
    yield "10000 bytes", lambda: read_data(written(at / "x.npy", b"\x93NUMPY\2\0\xff\xff\xff\xff"))
    yield "16384 MB", lambda: read_data(written(at / "x.npz", vast_archive()))
    manifest = at / "m" / "manifest.json"
    yield "256 MB", lambda: gk.saved_model.load(written(manifest, size=2**32).parent)
    yield "200 levels", lambda: gk.saved_model.load(written(manifest, DEEP).parent)
    yield "1000000 items", lambda: gk.saved_model.load(with_a_vast_list(at / "listed"))
    listing, header = at / "checkpoints.json", (2**31).to_bytes(8, "little")
    yield "200 levels", lambda: gk.train.latest_checkpoint(written(listing, DEEP).parent)
    yield "100000000 bytes", lambda: gk.train.list_variables(written(at / "c", header, 2**32))
    yield "1 MB", lambda: config_files.read_models(Path("/dev/zero"))
    yield "64 levels", lambda: json_text.parse(DEEP)
    yield "2048 MB", lambda: gk.onnx.load(written(at / "m.onnx", size=2**32))
    yield "2000000 nodes", lambda: gk.onnx.load(doubling_functions())
    yield "size of its files", lambda: gk.onnx.load(vast_sparse_tensor())
    yield "64 axes", lambda: gk.onnx.load(tensor_of_many_axes())
    yield "32 axes", lambda: gk.lite.load(written(at / "m.tflite", input_of_many_axes()))
    yield "16384 MB", lambda: gk.lite.load(written(at / "m.tflite", size=2**35))
    yield "1000000 operators", lambda: gk.lite.load(written(at / "m.tflite", branching_graphs()))


def refusal(attempt):
    try:
        with capped(seconds=5):
            attempt()
    except Exception as error:
        return type(error).__module__, str(error)[-300:]
    return "", "it was accepted"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _ = gk.onnx.load, gk.lite.load, gk.saved_model.load, gk.train.Checkpoint
        cap_memory(500)
        print(json.dumps([(limit, *refusal(x)) for limit, x in excesses(Path(folder))]))
