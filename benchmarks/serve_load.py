"""`graphkiln serve` under load, on loopback.

    python benchmarks/serve_load.py [--short] [switches | batching | overhead]...

The clients share the machine with the server. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import shutil
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import psutil

import graphkiln as gk

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.onnx_models import minilm_path
from support.servers import Server

CLIENTS = 32
FEATURES, HIDDEN, CLASSES = 16, 64, 4
MOST_GROWTH, LEAST_GAIN, MOST_OVERHEAD = 1.05, 1.5, 1.5

# Uvicorn, with no logs, around a route that does nothing.
EMPTY_ROUTE = """
import socket, sys, uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

async def empty(request):
    return Response(b"{}", media_type="application/json")

app = Starlette(routes=[Route("/v1/models/default:predict", empty, methods=["POST"])])
listener = socket.socket(proto=socket.IPPROTO_TCP)
listener.bind(("127.0.0.1", 0))
listener.listen()
print("listening on http://%s:%d" % listener.getsockname(), file=sys.stderr, flush=True)
options = dict(log_level="warning", access_log=False, proxy_headers=False, server_header=False)
uvicorn.Server(uvicorn.Config(app, **options)).run([listener])
"""


def request_bytes(document):
    body = json.dumps(document).encode()
    head = f"POST /v1/models/default:predict HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


def body_length(head):
    return int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0])


def load(server, requests, on_reply, is_over=lambda: False):
    """Each client sends its next request when it has an answer. Gives seconds and latencies."""
    pending, latencies = iter(enumerate(requests)), []

    async def client():
        reader, writer = await asyncio.open_connection(server.host, server.port)
        for number, request in pending:
            start = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(body_length(head))
            latencies.append(time.perf_counter() - start)
            if (pause := on_reply(number, int(head.split()[1]), body)) is not None:
                await asyncio.sleep(pause)
            if is_over():
                break
        writer.close()

    async def clients():
        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    start = time.perf_counter()
    asyncio.run(clients())
    return time.perf_counter() - start, latencies


def speed(seconds, latencies):
    p50, p99 = np.percentile(latencies, [50, 99]) * 1000
    return f"{len(latencies) / seconds:,.0f} requests/s, p50 {p50:.1f} ms, p99 {p99:.1f} ms"


def network(version):
    rng = np.random.default_rng(version)
    first = rng.normal(size=(FEATURES, HIDDEN)).astype(np.float32)
    second = rng.normal(size=(HIDDEN, CLASSES)).astype(np.float32)
    return lambda x: np.tanh(x @ first) @ second


def save(function, folder):
    gk.saved_model.save(gk.function(function, [gk.TensorSpec([None, FEATURES])]), folder)


def tagged(version):
    """It also gives its version, from a table of 16 MB that would show if it stayed in memory."""
    scores, table = network(version), np.full(2**22, version, np.int32)
    return lambda x: {"scores": scores(x), "version": table[(x[:, 0] > 0) * (len(table) - 1)]}


def switches(folder, short):
    """A version is added at each fifth of the way. Clients slow down if they would outrun it."""
    count, base, rng = 4000 if short else 20_000, folder / "base", np.random.default_rng(0)
    for version in 1, 2, 3, 4:
        save(tagged(version), (base if version == 1 else folder) / str(version))
    inputs = [rng.normal(size=(1 + k % 3, FEATURES)).astype(np.float32) for k in range(count)]
    requests = [request_bytes({"inputs": x.tolist()}) for x in inputs]
    replies, memory, fifth = {}, [], count // 5
    (folder / "batching").write_text("max_batch_size {value: 32} batch_timeout_micros {value: 500}")
    flags = f"--batching_parameters_file={folder}/batching", "--file_system_poll_wait_seconds=0.05"
    with Server(f"--model_base_path={base}", "--enable_batching", *flags) as server:
        process, state = psutil.Process(server.process.pid), {"added": 1, "seen": 1, "pauses": 0}

        def on_reply(number, status, body):
            outputs = replies[number] = orjson.loads(body)["outputs"] if status == 200 else None
            state["seen"] = max(state["seen"], outputs["version"][0] if outputs else 0)
            added, is_loading = state["added"], state["seen"] < state["added"]
            if added < 4 and number >= added * fifth and not is_loading:
                memory.append(process.memory_info().rss)
                state["added"] += 1
                (folder / str(added + 1)).rename(base / str(added + 1))
            is_ahead = is_loading and number > (added - 0.25) * fifth
            state["pauses"] += is_ahead
            return 0.05 if is_ahead else None

        before = sum(process.cpu_times()[:2])
        timing = load(server, requests, on_reply)
        cpu = (sum(process.cpu_times()[:2]) - before) / count
        time.sleep(0.5)
        memory.append(process.memory_info().rss)

    networks = {version: network(version) for version in (1, 2, 3, 4)}
    answered = {number: x for number, x in replies.items() if x}
    wrong = sum(
        len(x["scores"]) != len(inputs[k])
        or not np.allclose(x["scores"], networks[x["version"][0]](inputs[k]), atol=1e-3)
        for k, x in answered.items()
    )
    versions = sorted({x["version"][0] for x in answered.values()})
    print(f"{count:,} requests from {CLIENTS} clients, answered by versions {versions}")
    print(f"  {count - len(answered)} failed, {wrong} wrong, {state['pauses']} pauses for a load")
    print(f"  {speed(*timing)}, {cpu * 1e6:.0f} µs of the server's CPU for each")
    print(f"  MB before each switch and at the end: {', '.join(f'{x / 1e6:.0f}' for x in memory)}")
    is_flat = memory[-1] <= MOST_GROWTH * memory[min(1, len(memory) - 1)]
    return len(answered) == count and not wrong and len(versions) == 4 and is_flat


def batching(folder, short):
    (folder / "1").mkdir()
    shutil.copy(minilm_path(), folder / "1")
    rng, tokens, seconds = np.random.default_rng(0), 12, 1.5 if short else 4
    masks = {"attention_mask": [1] * tokens, "token_type_ids": [0] * tokens}
    requests = [
        request_bytes({"instances": [{"input_ids": ids.tolist(), **masks}]})
        for ids in rng.integers(1000, 30000, (20_000, tokens))
    ]
    rates, firsts = {False: [], True: []}, {}

    def measure(server, is_batched):
        def on_reply(number, status, body):
            assert status == 200, body
            if number < CLIENTS:
                firsts[is_batched, number] = body

        end = time.perf_counter() + seconds
        rates[is_batched].append(
            load(server, requests, on_reply, lambda: time.perf_counter() > end)
        )

    flag = f"--model_base_path={folder}"
    with Server(flag) as plain, Server(flag, "--enable_batching") as batched:
        for _ in range(1 if short else 3):
            measure(plain, False)
            measure(batched, True)
        rows = [batched.metric(f"graphkiln_batch_rows_{x}") for x in ("sum", "count")]
    for number in range(CLIENTS):
        alone, merged = (orjson.loads(firsts[x, number])["predictions"] for x in (False, True))
        np.testing.assert_allclose(merged, alone, atol=1e-4)
    best = {key: max(runs, key=lambda x: len(x[1]) / x[0]) for key, runs in rates.items()}
    gain = (len(best[True][1]) / best[True][0]) / (len(best[False][1]) / best[False][0])
    print(f"MiniLM on {tokens} tokens, {CLIENTS} clients")
    print(f"  alone:   {speed(*best[False])}")
    print(f"  batched: {speed(*best[True])}, {rows[0] / rows[1]:.1f} rows in a batch")
    print(f"  {gain:.2f}x the throughput")
    return gain >= LEAST_GAIN


def round_trips(server, request, count):
    with socket.create_connection((server.host, server.port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(count):
            start, reply = time.perf_counter(), b""
            connection.sendall(request)
            while not reply.endswith(b"}"):
                reply += connection.recv(65536) or sys.exit("the server has gone")
            yield time.perf_counter() - start
            assert reply.startswith(b"HTTP/1.1 200"), reply


def overhead(folder, short):
    save(network(1), folder / "1")
    row = np.random.default_rng(0).normal(size=FEATURES).round(4).tolist()
    request, flag = request_bytes({"instances": [row]}), f"--model_base_path={folder}"
    with (
        Server(command=("-c", EMPTY_ROUTE)) as empty,
        Server(flag) as plain,
        Server(flag, "--enable_batching") as batched,
    ):
        times = {server: [] for server in (empty, plain, batched)}
        for _ in range(5 if short else 20):
            for server, found in times.items():
                found += round_trips(server, request, 500)
    floor, alone, merging = (statistics.median(x) * 1e6 for x in times.values())
    print(f"One request to a {FEATURES}-{HIDDEN}-{CLASSES} network, median")
    print(f"  an empty Starlette route: {floor:.0f} µs")
    print(f"  graphkiln serve:          {alone:.0f} µs, {alone / floor:.2f}x")
    print(f"  with batching on:         {merging:.0f} µs, {merging / floor:.2f}x")
    return alone / floor <= MOST_OVERHEAD


def main():
    parts = {part.__name__: part for part in (switches, batching, overhead)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--short", action="store_true", help="fewer requests")
    options, missed = parser.parse_args(), []
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            if not parts[name](Path(folder), options.short):
                missed.append(name)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
