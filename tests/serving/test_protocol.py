"""The REST protocol, as TensorFlow Serving's guide to it has it, and the limits."""

import base64
import gzip
import http.client
import json
import math
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from support.servers import Server, wait_until


def specs(**types):
    return [gk.TensorSpec(shape, dtype, name) for name, (shape, dtype) in types.items()]


class Model(gk.Module):
    def __init__(self):
        self.count = gk.Variable(0)

    @gk.function(input_signature=specs(x=([None], np.float32)))
    def half_plus_three(self, x):
        return x / 2 + 3

    @gk.function(
        input_signature=specs(
            tag=(["n"], gk.string), signal=(["n", 5], np.int8), sensor=(["n", 2, 2], np.float64)
        )
    )
    def named(self, tag, signal, sensor):
        return {"tag": tag, "tag_bytes": tag, "sum": signal.sum(1), "first": sensor[:, 0]}

    @gk.function(input_signature=specs(big=([], np.uint64), flag=([None], bool)))
    def kinds(self, big, flag):
        return {"big": big - np.uint64(1), "flag": ~flag}

    @gk.function(input_signature=specs(amount=([], np.int32)))
    def add(self, amount):
        return self.count.assign_add(amount + 1)

    @gk.function(input_signature=specs(steps=([None], np.int64)))
    def spin(self, steps):
        total = 0.0
        for _ in range(steps[0]):
            total = math.cos(total)
        return np.array([total])


@pytest.fixture(scope="module")
def base_path(tmp_path_factory):
    model, path = Model(), tmp_path_factory.mktemp("model")
    signatures = {name: getattr(model, name) for name in ("named", "kinds", "add", "spin")}
    signatures["serving_default"] = model.half_plus_three
    gk.saved_model.save(model, path / "00000123", signatures)
    return path


@pytest.fixture(scope="module")
def server(base_path):
    flags = "--port=8500", "--enable_batching=false", "--max_request_bytes=300000"
    with Server("--model_name", "m", f"--model_base_path={base_path}", *flags) as server:
        yield server


def test_it_listens_on_loopback_and_says_what_it_ignores(server):
    assert server.host == "127.0.0.1"
    assert "--port has no meaning here" in server.log
    assert server.get("/health") == server.get("/ready") == (200, {"status": "ok"})


def test_status(server):
    ok = {"error_code": "OK", "error_message": ""}
    expected = {"model_version_status": [{"version": "123", "state": "AVAILABLE", "status": ok}]}
    assert server.get("/v1/models/m") == server.get("/v1/models/m/versions/123") == (200, expected)


def test_metadata(server):
    status, reply = server.get("/v1/models/m/versions/123/metadata")
    assert status == 200
    assert reply["model_spec"] == {"name": "m", "signature_name": "", "version": "123"}
    named = reply["metadata"]["signature_def"]["signature_def"]["named"]
    assert named["method_name"] == "tensorflow/serving/predict"
    assert [x["dtype"] for x in named["inputs"].values()] == ["DT_STRING", "DT_INT8", "DT_DOUBLE"]
    sizes = [{"size": "-1", "name": ""}, {"size": "2", "name": ""}]
    assert named["outputs"]["first"]["tensor_shape"] == {"dim": sizes, "unknown_rank": False}


def test_one_input_needs_no_name(server):
    values, expected = [1.0, 2, 5.0], [3.5, 4.0, 5.5]
    assert server.predict("m", instances=values) == {"predictions": expected}
    assert server.predict("m", instances=[{"x": x} for x in values]) == {"predictions": expected}
    assert server.predict("m/versions/123", inputs=values) == {"outputs": expected}
    assert server.predict("m", inputs={"x": values}, signature_name="") == {"outputs": expected}
    assert server.predict("m", inputs=[]) == {"outputs": []}


def test_named_inputs_strings_and_base64(server):
    def b64(raw):
        return {"b64": base64.b64encode(raw).decode()}

    inputs = {
        "tag": ["null é[[", b64(b"\xff\0")],
        "signal": [[1, 2, 3, 4, 5], [3, 4, 1, 2, -128]],
        "sensor": [[[1, math.inf], [3, 4]], [[0.1, 5], [6, 8]]],
    }
    outputs = {
        "tag": inputs["tag"],
        "tag_bytes": [b64("null é[[".encode()), b64(b"\xff\0")],
        "sum": [15, -118],
        "first": [[1, math.inf], [0.1, 5]],
    }

    def rows(columns):
        return [{name: x[k] for name, x in columns.items()} for k in range(2)]

    assert server.predict("m", signature_name="named", inputs=inputs) == {"outputs": outputs}
    reply = server.predict("m", signature_name="named", instances=rows(inputs))
    assert reply == {"predictions": rows(outputs)}


def test_numbers_are_exact(server):
    body = '{"instances": [NaN, 1, -Infinity, Infinity]}'
    reply = server.request("POST", "/v1/models/m:predict", body)
    assert reply == (200, '{"predictions":[NaN,3.5,-Infinity,Infinity]}')
    reply = server.predict("m", signature_name="kinds", inputs={"big": 2**64 - 1, "flag": [True]})
    assert reply == {"outputs": {"big": 2**64 - 2, "flag": [False]}}
    x = np.random.default_rng(0).normal(size=9000).astype(np.float32) * 1e6
    reply = server.predict("m", inputs=x.tolist())
    np.testing.assert_array_equal(np.array(reply["outputs"], np.float32), x / 2 + 3)


def named(**changes):
    inputs = {"tag": ["a"], "signal": [[1] * 5], "sensor": [[[1, 2], [3, 4]]]} | changes
    return {"signature_name": "named", "inputs": {k: x for k, x in inputs.items() if x != ...}}


MISTAKES = [
    ("", "JSON Parse error"),
    ('{"instances": [1,]}', "JSON Parse error"),
    (b'{"instances": [NaN, "\xff"]}', "JSON Parse error"),
    ('{"instances": [NaN, 1e999]}', "too large"),
    ("[1]", "not a JSON object"),
    ({}, "Missing 'inputs' or 'instances'"),
    ({"instances": [1], "inputs": [1]}, "Both"),
    ({"instances": []}, "one or more rows"),
    ({"instances": [1], "signature_name": 5}, "must be a string"),
    ({"instances": [1], "signature_name": "x"}, "not found in signature def.*named"),
    ('{"instances": [NaN], "signature_name": "\\ud800"}', "not found in signature def"),
    ({"instances": [[1]]}, r"has shape \[1, 1\]. Send float32 of shape \[\?\]"),
    ({"instances": ["1"]}, "holds '1'. Send float32"),
    ({"instances": [True]}, "holds true"),
    ({"instances": [None]}, "holds null"),
    ({"instances": [1, [2]]}, "ragged"),
    ({"instances": [1e39]}, "out of range"),
    ({"instances": [{"x": 1}, 2]}, "must be an object"),
    (named(signal=[[1, 2, 3, 4, 1.5]]), "holds 1.5. Send int8 .* -128 to 127"),
    (named(signal=[[1, 2, 3, 4, 128]]), "holds 128, which is out of range"),
    (named(sensor=[[[1, 2], [3]]]), "ragged"),
    (named(tag=["a", "b"]), "n is 2 in 'tag'"),
    (named(tag=[{"b64": "!"}]), "not valid base64"),
    (named(tag=[1]), "Send string"),
    (named(tag=[""] * 20_000 + ["a" * 20_000]), "counts as the longest"),
    (named(tag=...), "Missing named input: tag"),
    (named(other=1), "'other', which is no input"),
    ({"signature_name": "kinds", "inputs": {"big": 2**64, "flag": []}}, "Send uint64"),
    ('{"inputs": ' + "[" * 200_000, "limit of 64 levels"),
    ('{"inputs": [1], "a": "\\\\", "b": ' + "[" * 64 + "]" * 64 + "}", "limit of 64 levels"),
]


@pytest.mark.parametrize(("body", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_gets_a_400_that_names_it(server, body, message):
    status, reply = server.post("m", body)
    assert (status, list(reply)) == (400, ["error"])
    with pytest.raises(ValueError, match=message):
        raise ValueError(reply["error"])


def test_brackets_in_strings_are_no_nesting(server):
    assert server.predict("m", inputs=[2], note='"' + "[" * 99) == {"outputs": [4]}


@pytest.mark.parametrize(
    ("method", "path", "status", "message"),
    [
        ("POST", "/v1/models/half:predict", 404, "Servable not found for request: Latest(half)"),
        ("POST", "/v1/models/m/versions/1:predict", 404, "for request: Specific(m, 1)"),
        ("POST", "/v1/models/m/labels/a:predict", 400, "Unrecognized servable version label: a"),
        ("GET", "/v1/models/half", 404, "Could not find any versions of model half"),
        ("GET", "/v1/models/m/versions/1", 404, "Could not find version 1 of model m"),
        ("GET", "/v1/models/half/metadata", 404, "Servable not found"),
        ("GET", "/v1/models/m:predict", 400, "Malformed request: GET /v1/models/m:predict"),
        ("POST", "/v1/models/m:classify", 400, "POST /v1/models/NAME:predict"),
        ("GET", "/", 404, "GET /v1/models/NAME"),
    ],
)
def test_a_wrong_url(server, method, path, status, message):
    code, text = server.request(method, path, '{"inputs": [1]}' if method == "POST" else None)
    assert code == status
    assert message in json.loads(text)["error"]


def test_a_large_body_gets_a_413_however_it_is_sent(server):
    assert server.post("m", b" " * 20_000_000)[0] == 413
    assert server.post("m", (b" " * 100_000 for _ in range(50)))[0] == 413
    with socket.create_connection((server.host, server.port), timeout=60) as connection:
        head = "POST /v1/models/m:predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999999\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_body_may_be_zipped(server):
    def post(body):
        return server.request("POST", "/v1/models/m:predict", body, {"Content-Encoding": "gzip"})

    zipped = gzip.compress(b'{"inputs": [2]}')
    assert post(zipped) == (200, '{"outputs":[4.0]}')
    assert post(gzip.compress(b" " * 300_001))[0] == 413
    for status, text in map(post, (zipped[:-9], b"plain", zipped[:10] + b"\xff" * 9)):
        assert status == 400 and "not gzip" in text


def test_a_connection_serves_many_requests_with_and_without_bodies(server):
    connection = http.client.HTTPConnection(server.host, server.port, timeout=60)
    for method, expected in [("HEAD", b""), ("GET", b'{"status":"ok"}')] * 2:
        connection.request(method, "/health")
        assert connection.getresponse().read() == expected
    connection.close()
    assert server.request("HEAD", "/health") == (200, "")


def test_an_endless_header_is_cut_off(server):
    with socket.create_connection((server.host, server.port), timeout=60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: " + b"a" * 2**16)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_updates_are_serialised_and_warming_makes_none(server):
    def add(_):
        return server.predict("m", signature_name="add", inputs=0)["outputs"]

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(add, range(40))) == list(range(1, 41))


def test_requests_are_counted(server):
    names = [f'graphkiln_requests_total{{code="{code}",model="m"}}' for code in (200, 400)]
    before = list(map(server.metric, names))
    for value in 1, 2, "a":
        server.post("m", {"inputs": [value]})
    assert [server.metric(name) - n for name, n in zip(names, before, strict=True)] == [2, 1]
    assert server.request("GET", "/monitoring/prometheus/metrics")[0] == 200


def spin(server, steps):
    return server.post("m", {"signature_name": "spin", "inputs": [steps]})


@pytest.mark.slow
def test_long_calls_fill_the_queue_and_are_finished_on_sigterm(base_path):
    flags = "--rest_api_num_threads=1", "--max_queued_requests=1"
    server = Server("--model_name=m", f"--model_base_path={base_path}", *flags)
    with server, ThreadPoolExecutor() as pool:
        running = pool.submit(spin, server, 40_000_000)
        wait_until(lambda: server.metric("graphkiln_running_calls"))
        waiting = pool.submit(spin, server, 1)
        wait_until(lambda: server.metric("graphkiln_waiting_requests"))
        assert spin(server, 1)[0] == 503
        assert server.predict("m", inputs=[2]) == {"outputs": [4]}
        assert not running.done()
        server.terminate()
        assert running.result() == (200, {"outputs": [pytest.approx(0.7390851332)]})
        assert waiting.result() == (200, {"outputs": [1]})
        assert server.process.wait(60) == 0


@pytest.mark.slow
def test_an_endless_call_times_out_and_does_not_hold_up_the_exit(base_path):
    flags = "--model_name=m", f"--model_base_path={base_path}", "--rest_api_timeout_in_ms=200"
    with Server(*flags) as server:
        start = time.monotonic()
        assert spin(server, 2**60)[0] == 504
        assert time.monotonic() - start >= 0.19
        server.terminate()
        assert server.process.wait(60) == 0


@pytest.mark.slow
def test_requests_that_time_out_give_up_their_places(base_path):
    flags = "--rest_api_timeout_in_ms=200", "--rest_api_num_threads=1", "--max_queued_requests=1"
    with Server("--model_name=m", f"--model_base_path={base_path}", *flags) as server:
        with socket.create_connection((server.host, server.port), timeout=20) as connection:
            head = "POST /v1/models/m:predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"
            connection.sendall(head.encode())
            assert connection.recv(12) == b"HTTP/1.1 504"
        assert [spin(server, steps)[0] for steps in (2**60, 1, 1)] == [504] * 3
        assert server.metric("graphkiln_waiting_requests") == 0


def has_ended(connection):
    try:
        return not connection.recv(2**16)
    except ConnectionError:
        return True


@pytest.mark.slow
def test_idle_and_trickling_connections_are_closed(base_path):
    name = "--model_name=a/b:c"
    with Server(name, f"--model_base_path={base_path}", "--max_idle_seconds=3") as server:
        address = server.host, server.port
        with (
            socket.create_connection(address, timeout=60) as silent,
            socket.create_connection(address, timeout=60) as slow,
        ):
            slow.sendall(b"GET /health HTTP/1.1\r\nHost: ")

            def trickles_in_vain():
                try:
                    slow.sendall(b"a")
                except ConnectionError:
                    return True

            wait_until(trickles_in_vain, 60)
            assert has_ended(silent)
        assert server.predict("a%2Fb%3Ac", instances=[2]) == {"predictions": [4]}
