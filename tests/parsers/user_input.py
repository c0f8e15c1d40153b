"""Targets for what people type, save and send: arguments, data, configuration and requests."""

import io
import json
import zipfile

import numpy as np
from parsers.alterations import altered_bytes, altered_text, altered_tree

import graphkiln as gk
from graphkiln.cli.arguments import parse_arguments
from graphkiln.cli.errors import InputError
from graphkiln.serving import config_files, protocol
from graphkiln.serving.endpoint import Endpoint
from graphkiln.serving.errors import RequestError, SetupError

_SPECS = (
    None,
    [gk.TensorSpec([None, 2])],
    [gk.TensorSpec([None], np.int8)],
    [gk.TensorSpec([], bool)],
)
_FUNCTIONS = [gk.function(lambda x: x, specs) for specs in _SPECS]


def _altered(rng, text, words=()):
    if rng.random() < 0.3:
        encoding = rng.choice(("utf-8", "utf-8", "utf-16", "utf-8-sig"))
        return altered_bytes(rng, text.encode(encoding))
    return altered_text(rng, text, words).encode(errors="surrogatepass")


def _as_argument(rng, path, data):
    path.write_bytes(data)
    parse_arguments(rng.choice(_FUNCTIONS), [str(path)])


def argument(folder):
    texts = (
        "f32[8,n,?]",
        "x=u8[]",
        "[1, 2.5e3, -3j + 1]",
        "{'a': (None, b'\\x00'), 2: {3}}",
        "-inf",
    )

    def attempt(rng):
        text = altered_text(rng, rng.choice(texts), ("=", "[", "(", "**", "lambda", "\\", "?"))
        parse_arguments(rng.choice(_FUNCTIONS), [text])

    return InputError, attempt


def table(folder):
    texts = (
        "a,b\n1,2\n3.5,-4e2\n",
        'sep=;\r\nRun 7\r\n\r\nx;y\r\n"1,5";2\r\n1.000,25;nan\r\n',
        ",0,1\n0,true,false\n1,false,true\n",
        "# note\n1\t2\n3\t4\n",
        "1 2\n3  4\n",
    )
    words = ('"', '""', ";", "|", "\r", "#N/A", "sep=", "inf", ",", ".", "1" * 30)
    return InputError, lambda rng: _as_argument(
        rng, folder / "x.csv", _altered(rng, rng.choice(texts), words)
    )


def json_data(folder):
    trees = ([[1, 2], [3.5, 4]], {"a": [True, False], "b": [[1], [2, 3]], "c": "text"}, [1, 2, 3])

    def attempt(rng):
        tree = rng.choice(trees)
        if rng.random() < 0.4:
            return _as_argument(rng, folder / "x.json", _altered(rng, json.dumps(tree)))
        _as_argument(rng, folder / "x.json", json.dumps(altered_tree(rng, tree)).encode())

    return InputError, attempt


def numpy_file(folder):
    def written(save, *arrays):
        save(file := io.BytesIO(), *arrays)
        return file.getvalue()

    arrays = np.arange(6.0).reshape(3, 2).T, np.arange(3, dtype=">i2"), np.zeros(2, "i1,2f4")
    plain = [written(np.save, x) for x in arrays]

    def altered_array(rng):
        data = rng.choice(plain)
        if rng.random() < 0.3:
            return altered_bytes(rng, data)
        end = data.index(b"\n") + 1
        header = altered_text(rng, data[10:end].decode().strip(), ("O", "U9", "V0", "M8", "S0"))
        header = header.encode(errors="surrogatepass")[:60_000] + b"\n"
        return data[:8] + len(header).to_bytes(2, "little") + header + data[end:]

    def attempt(rng):
        if rng.random() < 0.4:
            return _as_argument(rng, folder / "x.npy", altered_array(rng))
        is_inside = rng.random() < 0.4
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name in "a.npy", "b.npy":
                data = altered_array(rng) if is_inside else rng.choice(plain)
                archive.writestr(zipfile.ZipInfo(name), data, rng.choice((0, 8)))
        data = file.getvalue() if is_inside else altered_bytes(rng, file.getvalue())
        _as_argument(rng, folder / "x.npz", data)

    return InputError, attempt


def config_file(folder):
    texts = {
        config_files.read_models: """model_config_list { config { name: "a" base_path: "."
            model_type: TENSORFLOW model_version_policy { specific { versions: [3, 4] } }
            version_labels { key: "b" value: 3 } } config: < name: 'c' base_path: "." > }""",
        config_files.read_batching: """max_batch_size { value: 32 } allowed_batch_sizes: 8
            batch_timeout_micros { value: 2000 } max_enqueued_batches { value: 0x10 }""",
        config_files.read_metrics_paths: 'prometheus_config { enable: true path: "/p" }',
    }

    def attempt(rng):
        read, text = rng.choice(list(texts.items()))
        words = ("{", "}", "[", "latest", "all", "\\0", "\\xff", "\\U00110000", "[a.b]")
        (folder / "config").write_bytes(_altered(rng, text, words))
        read(folder / "config")

    return SetupError, attempt


def request_body(folder):
    named = {
        "tag": gk.TensorSpec(["n"], gk.string),
        "signal": gk.TensorSpec(["n", 2], np.int8),
        "flag": gk.TensorSpec([None], bool),
    }
    inputs = {
        "serving_default": {"x": gk.TensorSpec(None, np.float16)},
        "named": named,
        "wide": {"x": gk.TensorSpec([None, 2], np.uint64)},
    }
    endpoints = {name: Endpoint(print, specs) for name, specs in inputs.items()}
    row = {"tag": {"b64": "aGk="}, "signal": [1, -2], "flag": True}
    columns = {"tag": ["a", "b"], "signal": [[1, 2], [3, 4]], "flag": [False]}
    trees = (
        {"instances": [[1.5, float("inf")], [0, -2e3]]},
        {"signature_name": "named", "instances": [row, row]},
        {"signature_name": "named", "inputs": columns},
        {"signature_name": "wide", "inputs": {"x": [[1, 2]]}},
    )

    def attempt(rng):
        tree = rng.choice(trees)
        is_text = rng.random() < 0.3
        body = (
            _altered(rng, json.dumps(tree))
            if is_text
            else json.dumps(altered_tree(rng, tree)).encode()
        )
        endpoint, arrays, in_rows = protocol.read_request(body, endpoints)
        json.loads(protocol.write_reply(dict(zip(endpoint.names, arrays, strict=True)), in_rows))

    return RequestError, attempt
