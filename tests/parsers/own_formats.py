"""Targets for the files that graphkiln itself writes. Checksums are mended, to get past them."""

import collections
import json
from pathlib import Path

import numpy as np
from parsers.alterations import altered_bytes, altered_text, altered_tree

import graphkiln as gk
from graphkiln.formats import safetensors
from graphkiln.formats.checkpoints import files
from graphkiln.formats.errors import FormatError
from graphkiln.formats.saved_model import folder as model_folder
from graphkiln.formats.saved_model.confinement.checks import confine
from graphkiln.ir.dialects import DIALECTS
from graphkiln.ir.errors import IRError
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.verifier import verify

STORED = Path(__file__).parents[1] / "stored" / "version_1"
Pair = collections.namedtuple("Pair", "first second")


def ir_text(folder):
    concrete = gk.function(lambda x: np.exp(x).sum(0)).get_concrete_function(
        gk.TensorSpec([None, 3])
    )
    texts = [concrete.dump(stage) for stage in ("graph", "kernel", "loops")]
    texts += [x.read_text() for x in sorted(STORED.glob("model/*.mlir"))]
    words = (
        *(name.partition(".")[2] for name in DIALECTS["graph"]),
        "?x",
        "[]",
        "true",
        "f16",
        "i1",
    )

    def attempt(rng):
        (text,) = rng.choices(texts, [1 / len(x) for x in texts])
        if rng.random() < 0.2:
            text = altered_bytes(rng, text.encode()).decode(errors="replace")
        else:
            text = altered_text(rng, text, words)
        verify(module := parse_module(text))
        print_module(module)
        if module.dialect == "graph":
            verify(confine(module))

    return IRError, attempt


def _model():
    model = gk.Module()
    model.gain, table = gk.Variable(np.float32([1, 2])), np.arange(20.0)
    model.parts = {"a": [gk.Variable(1j), None, (model.gain,)], 3: gk.Module()}

    def call(x, /, scale=np.float32(2), *rest, mode="a", **others):  # noqa: B008
        return Pair({"y": x * model.gain * scale}, [table[x.argmax()], 1.5, b"x"])

    model.f = gk.function(call)
    model.f.get_concrete_function(gk.TensorSpec(["n", 2]))
    return model


def manifest(folder):
    gk.saved_model.save(_model(), folder / "m")
    text = (file := folder / "m" / "manifest.json").read_text()

    def attempt(rng):
        if rng.random() < 0.1:
            file.write_bytes(altered_bytes(rng, text.encode()))
        else:
            if isinstance(tree := altered_tree(rng, json.loads(text)), dict):
                tree["sha256"] = model_folder._checksum(tree)
            file.write_text(json.dumps(tree))
        model = gk.saved_model.load(file.parent)
        repr(model), model.variables, list(model.signatures.values())

    return FormatError, attempt


def _split(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def _joined(header, rest):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + rest


def safetensors_file(folder):
    data = (STORED / "checkpoint.safetensors").read_bytes()
    header, rest = _split(data)

    def attempt(rng):
        by_bytes = rng.random() < 0.3
        altered = altered_bytes(rng, data) if by_bytes else _joined(altered_tree(rng, header), rest)
        (folder / "x").write_bytes(altered)
        with (folder / "x").open("rb") as file:
            for array in safetensors.decode(file, mapped=rng.random() < 0.5).arrays.values():
                array.tobytes()

    return FormatError, attempt


def checkpoint(folder):
    path = Path(gk.train.Checkpoint(model=_model()).save(folder / "c"))
    header, rest = _split(path.read_bytes())
    with path.open("rb") as file:
        arrays, metadata = safetensors.decode(file, mapped=False)
    listing, model = json.loads((folder / "checkpoints.json").read_text()), _model()

    def attempt(rng):
        objects, altered, names = json.loads(metadata["objects"]), metadata, listing
        match rng.randrange(6):
            case 0:
                names = altered_tree(rng, listing)
            case 1:
                altered = altered_tree(rng, metadata)
            case _:
                objects = json.dumps(altered_tree(rng, objects))
                altered = metadata | {
                    "objects": objects,
                    "sha256": files._checksum(objects, arrays),
                }
        (folder / "checkpoints.json").write_text(json.dumps(names))
        path.write_bytes(_joined(header | {"__metadata__": altered}, rest))
        try:
            gk.train.Checkpoint(model=model).restore(gk.train.latest_checkpoint(folder))
        except ValueError as error:
            if "does not fit the model" not in str(error):
                raise
            return "refused"

    return FormatError, attempt
