"""Versions that come and go, batching, and the configuration files."""

import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.cli.main import main
from graphkiln.serving.loading import load_endpoints
from support.lite_cases import built
from support.lite_models import ModelBuilder
from support.servers import Server, wait_until

QUICKLY = "--file_system_poll_wait_seconds=0.05"


def save(folder, version):
    """A model that looks up `1000 * version + i`."""
    table = gk.Variable(np.arange(5000) + 1000 * version)
    lookup = gk.function(lambda i: gk.gather(table, i), [gk.TensorSpec([None], np.int64)])
    gk.saved_model.save(lookup, folder / str(version))
    return folder / str(version)


def test_versions_switch_with_no_failed_request(tmp_path):
    base, staged = tmp_path / "base", save(tmp_path, 3)
    save(base, 1)
    seen, done = [], threading.Event()

    def client(i):
        while not done.wait(0.005):
            (answer,) = server.predict("default", instances=[i])["predictions"]
            assert answer % 1000 == i
            seen.append(answer // 1000)

    def serves(version):
        wait_until(lambda: seen[-2:] == [version] * 2 or any(x.done() for x in clients))
        assert server.versions("default") == [version]

    with Server(f"--model_base_path={base}", QUICKLY) as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(client, i) for i in range(2)]
        try:
            serves(1)
            (weights,) = save(base, 2).glob("*.safetensors")
            serves(2)
            assert server.post("default/versions/1", {"inputs": [1]})[0] == 404

            os.truncate(weights, 0)
            wait_until(lambda: "version 2 failed to load" in server.log)
            assert server.predict("default", inputs=[4999]) == {"outputs": [6999]}

            shutil.copytree(staged, base / "3", ignore=shutil.ignore_patterns("*.safetensors"))
            wait_until(lambda: "is missing" in server.log.partition("version 3 failed")[2])
            (status,) = server.get("/v1/models/default/versions/3")[1]["model_version_status"]
            assert status["state"] != "AVAILABLE"
            serves(2)
            shutil.copytree(staged, base / "3", dirs_exist_ok=True)
            serves(3)

            shutil.rmtree(base / "3")
            serves(1)
        finally:
            done.set()
        assert [x.result() for x in clients] == [None, None]


def test_batches_have_a_size_and_a_delay_and_keep_failures_apart(tmp_path):
    save(tmp_path, 1)
    file = tmp_path / "batching"
    file.write_text("max_batch_size { value: 8 }  # rows\nbatch_timeout_micros { value: 20000000 }")
    flags = "--enable_batching", f"--batching_parameters_file={file}"
    with Server(*flags, f"--model_base_path={tmp_path}") as server, ThreadPoolExecutor(4) as pool:
        assert server.post("default", {"inputs": [1.5]})[0] == 400
        rows = [[1], [2, 3, 4], [5, 7777], [8, 9]]
        replies = list(pool.map(lambda x: server.post("default", {"instances": x}), rows))
        assert replies[2][0] == 400 and "7777" in replies[2][1]["error"]
        for k in 0, 1, 3:
            assert replies[k] == (200, {"predictions": [1000 + i for i in rows[k]]})
        counted = [server.metric(f"graphkiln_batch_{x}") for x in ("rows_sum", "rows_count")]
        assert counted == [8, 1]
        assert len(server.predict("default", inputs=[0] * 20)["outputs"]) == 20


@pytest.mark.slow
def test_a_config_file_with_policies_labels_and_other_formats(tmp_path):
    for version in 1, 2, 3:
        save(tmp_path / "a", version)
    for name in "onnx", "lite":
        (tmp_path / name / "1").mkdir(parents=True)
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "onnx/1/model.onnx")
    (tmp_path / "lite/1/model.tflite").write_bytes(built("conv", np.int8).finish())
    config, monitoring = tmp_path / "models.config", tmp_path / "monitoring.config"
    monitoring.write_text('prometheus_config { enable: true, path: "/numbers" }')

    def configure(stable, others):
        (tmp_path / "draft").write_text(f"""model_config_list: {{
            config: {{
                name: "a", base_path: "{tmp_path}/a", model_platform: "tensorflow"
                model_version_policy {{ specific {{ versions: {stable} versions: 3 }} }}
                version_labels {{ key: 'stable' value: {stable} }}
            }},
            {" ".join(f"config {{ name: '{x}' base_path: '{tmp_path / x}' }}" for x in others)}
        }}""")
        (tmp_path / "draft").replace(config)

    configure(1, ["onnx", "lite"])
    flags = f"--monitoring_config_file={monitoring}", "--model_config_file_poll_wait_seconds=0.05"
    with Server(f"--model_config_file={config}", "--enable_batching=true", *flags) as server:
        assert server.versions("a") == [3, 1]
        assert server.predict("a", inputs=[5]) == {"outputs": [3005]}
        assert server.predict("a/labels/stable", inputs=[5]) == {"outputs": [1005]}
        assert server.predict("onnx", instances=[[1, 2]]) == {"predictions": [[-1, -2]]}
        lite = gk.lite.load(tmp_path / "lite/1/model.tflite")
        (spec,) = lite.input_signature
        x = np.random.default_rng(0).integers(-99, 99, spec.shape, np.int8)
        assert [server.predict("lite", inputs=x.tolist())["outputs"]] == [
            y.tolist() for y in lite(x).values()
        ]
        assert "graphkiln_requests_total" in server.request("GET", "/numbers")[1]

        config.write_text("model_config_list {")
        wait_until(lambda: "stays as it was" in server.log)
        configure(2, ["onnx"])
        wait_until(lambda: server.predict("a/labels/stable", inputs=[5]) == {"outputs": [2005]})
        wait_until(lambda: server.get("/v1/models/lite")[0] == 404)

        (tmp_path / "a/4").mkdir()
        configure(4, [])
        wait_until(lambda: server.get("/v1/models/onnx")[0] == 404)
        assert server.predict("a/labels/stable", inputs=[5]) == {"outputs": [2005]}
        save(tmp_path / "a", 4)
        wait_until(lambda: server.predict("a/labels/stable", inputs=[5]) == {"outputs": [4005]})
        assert server.versions("a") == [4, 3]


@pytest.mark.slow
def test_a_tflite_model_takes_any_batch_if_its_converter_left_that_open(tmp_path):
    weights = np.arange(12, dtype=np.float32).reshape(2, 6)
    model = ModelBuilder()

    def rows(make, *shape):
        return make((1, *shape), np.float32, ShapeSignature=np.array((-1, *shape), np.int32))

    x, flat, y = rows(model.input, 2, 3), rows(model.tensor, 6), rows(model.tensor, 2)
    model.operator("RESHAPE", [x, model.constant([-1, 6])], flat)
    model.operator("FULLY_CONNECTED", [flat, model.constant(weights), None], y, "FullyConnected")
    (tmp_path / "1").mkdir()
    (tmp_path / "1/model.tflite").write_bytes(model.finish())
    (batching := tmp_path / "batching").write_text(
        "max_batch_size { value: 6 } batch_timeout_micros { value: 20000000 }"
    )
    flags = "--enable_batching", f"--batching_parameters_file={batching}", "--ssl_config_file="
    never = "--file_system_poll_wait_seconds=2147483647", "--rest_api_timeout_in_ms=2147483647"
    parts = np.split(np.arange(36).reshape(6, 2, 3), [1, 3])
    server = Server(f"--model_base_path={tmp_path}", *flags, *never)
    with server, ThreadPoolExecutor(3) as pool:
        replies = pool.map(lambda x: server.predict("default", instances=x.tolist()), parts)
        expected = [{"predictions": (x.reshape(-1, 6) @ weights.T).tolist()} for x in parts]
        assert list(replies) == expected
        assert server.metric("graphkiln_batch_requests_count") == 1


def test_the_default_signature_of_a_tflite_model_need_not_be_its_first(tmp_path):
    model = ModelBuilder()
    graphs = {"negated": (model, "NEG"), "serving_default": (model.inner_graph(), "SQUARE")}
    for number, (key, (graph, name)) in enumerate(graphs.items()):
        graph.operator(name, [graph.input([1], np.float32)], graph.tensor([1], np.float32))
        model.signatures.append({"SignatureKey": key, "SubgraphIndex": number})
    (tmp_path / "model.tflite").write_bytes(model.finish())
    assert load_endpoints(tmp_path)["serving_default"].run([np.float32([3])])["t1"] == 9


def refusal(*flags):
    result = CliRunner().invoke(main, ["serve", *map(str, flags)])
    assert result.exit_code in (1, 2) and "Traceback" not in result.output
    return result.output


def test_mistakes_in_flags(tmp_path):
    assert "give --model_base_path" in refusal()
    assert "does not exist" in refusal("--model_base_path", tmp_path / "absent")
    assert "no TLS" in refusal("--ssl_config_file=ssl.config")
    assert "not a valid boolean" in refusal("--enable_batching=maybe")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal("--model_base_path", tmp_path, "--rest_api_port", port)
    assert f"cannot listen on 127.0.0.1 port {port}" in message


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("model_config_file", "", "no model_config_list"),
        ("model_config_file", "model_config_list {\n confg {} }", '2:2 .*no field named "confg"'),
        ("model_config_file", "model_config_list { config { name: 'a' } }", "a base_path"),
        ("model_config_file", "#" * 2**21, "limit of 1 MB"),
        ("batching_parameters_file", "max_batch_size { value: 0 }", "at least 1"),
        ("batching_parameters_file", "max_batch_size: 4", "no BatchingParameters"),
        ("monitoring_config_file", "prometheus_config { path: 'a' }", "must start with /"),
    ],
    ids=range(7),
)
def test_mistakes_in_files(tmp_path, flag, text, message):
    (file := tmp_path / "file").write_text(text)
    output = refusal("--enable_batching", f"--model_base_path={tmp_path}", f"--{flag}={file}")
    with pytest.raises(ValueError, match=f"{file}: .*{message}"):
        raise ValueError(output)
