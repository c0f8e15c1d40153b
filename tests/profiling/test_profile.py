"""`gk.profile` and `graphkiln run --profile`."""

import json
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen import llvm
from graphkiln.lowering.instrument import MOST_EVENTS
from support import onnx_text
from support.commands import invoke

X, W = onnx_text.normal(48, 64), onnx_text.normal(64, 128, seed=1)


def layer(x, w):
    product = x @ w
    return np.maximum(product, 0)


def profiled(function, *args):
    with gk.profile() as profile:
        result = function(*args)
    return result, profile


def test_a_kernel_has_its_line_its_operations_and_its_bytes():
    function, start = gk.function(layer), time.perf_counter()
    result, profile = profiled(function, X, W)
    elapsed = time.perf_counter() - start
    np.testing.assert_array_equal(result, function(X, W))
    (kernel,) = profile.kernels
    first = layer.__code__.co_firstlineno
    assert kernel.lines == ((__file__, first + 1), (__file__, first + 2))
    assert (kernel.runs, kernel.extents) == (1, (48, 128, 64))
    assert kernel.operations == 2 * 48 * 64 * 128 + 48 * 128
    assert kernel.bytes == X.nbytes + W.nbytes + result.nbytes
    assert 0 < kernel.seconds < profile.seconds < elapsed - sum(profile.compile_seconds.values())
    steps = ["trace", "canonicalize", "layout", "prune", "hoist", "fuse", "schedule", "LLVM"]
    assert [x for x in profile.compile_seconds if x in steps] == steps


def test_runs_in_a_loop_are_summed_with_their_real_sizes():
    @gk.function(input_signature=[gk.TensorSpec([None], np.float32), gk.TensorSpec([], np.int64)])
    def prefixes(x, count):
        total = np.float32(0)
        for n in range(1, count + 1):
            total += x[: 100 * n].sum()
        return total

    result, profile = profiled(prefixes, np.ones(1000, np.float32), 7)
    (kernel,) = (x for x in profile.kernels if x.kind == "kernel")
    elements = 100 * sum(range(8))
    assert (result, kernel.operations, kernel.bytes) == (elements, elements, 4 * elements + 4 * 7)
    assert (kernel.runs, kernel.extents) == (7, (700,))
    assert all(x.seconds > 0 for x in profile.kernels)
    assert sum(x.seconds for x in profile.lines) < profile.seconds


def test_effects_happen_once(capfd):
    counter, heard = gk.Variable(np.zeros(500, np.float32)), []

    @gk.function
    def write(x):
        x += 1
        counter.assign_add(x)
        return x[x > 250]

    @gk.function
    def speak(x):
        gk.print("once")
        return gk.numpy_function(lambda y: heard.append(time.sleep(0.02)) or y, [x], np.float32)

    x = np.arange(500, dtype=np.float32)
    speak(np.float32(0))
    heard.clear()
    capfd.readouterr()
    with gk.profile() as profile:
        large = write(x)
        speak(np.float32(1))
    np.testing.assert_array_equal(x, np.arange(1, 501))
    np.testing.assert_array_equal(counter.numpy(), x)
    np.testing.assert_array_equal(large, np.arange(251, 501))
    assert (len(heard), "".join(capfd.readouterr()), profile.calls) == (1, "once\n", 2)
    assert sum(x.seconds for x in profile.kernels if x.kind == "python") >= 0.02


def test_errors_and_tapes_work_as_ever():
    pick, square = gk.function(lambda x, i: x[i]), gk.function(lambda x: x * x)
    x = gk.constant(X)
    with gk.profile() as profile:
        with pytest.raises(IndexError):
            pick(X, np.int64(99))
        with gk.GradientTape() as tape:
            tape.watch(x)
            y = square(x)
    np.testing.assert_array_equal(tape.gradient(y, x), 2 * X)
    assert profile.kernels[0].operations == X.size


def test_every_kind_of_function_is_seen_and_only_on_this_thread():
    function = gk.function(layer)
    concrete = function.get_concrete_function(X, W)
    model = onnx_text.load("g (float[n,64] x) => (float[n,64] y) { y = Relu(x) }")
    calls = [lambda: function(X, W), lambda: concrete(X, W), lambda: model(X)]
    for call in calls * 3:
        call()
    with gk.profile() as profile:
        for call in calls:
            call()
        (thread := threading.Thread(target=calls[0])).start()
        thread.join()
    calls[0]()
    assert profile.calls == 3


def test_it_costs_nothing_when_off(monkeypatch):
    objects, to_objects = [], llvm.to_objects

    def spy(sources, *others):
        codes = to_objects(sources, *others)
        if "graphkiln.entry" in sources[0].text:
            objects.append(codes[0])
        return codes

    monkeypatch.setattr(llvm, "to_objects", spy)
    plain, once_profiled = gk.function(layer), gk.function(layer)
    profiled(once_profiled, X, W)
    for function in (plain, once_profiled) * 3:
        function(X, W)
    timed, first, second = objects
    assert first == second and b"clock_gettime" in timed and b"clock_gettime" not in first
    fast_path = plain.__call__
    profiled(plain, X, W)
    assert plain.__call__ is fast_path and type(once_profiled.__call__) is type(len)


def slices(path):
    """The complete events, once they are seen to be well formed and to nest, as Perfetto needs."""
    events, ends = json.loads(Path(path).read_text())["traceEvents"], []
    assert all(type(x["pid"]) is type(x["tid"]) is int and type(x["name"]) is str for x in events)
    assert all(type(x["args"]["name"]) is str for x in events if x["ph"] == "M")
    complete = [x for x in events if x["ph"] != "M"]
    for event in complete:
        start, end = round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000)
        ends = [x for x in ends if x > start]
        assert event["ph"] == "X" and 0 <= start <= end <= min(ends, default=end)
        event["depth"] = len(ends)
        ends.append(end)
    return complete


@pytest.mark.slow
def test_the_timeline_is_cut_short_but_the_sums_are_not(tmp_path):
    @gk.function
    def decay(x, count):
        for _ in range(count):
            x = x * np.float32(0.5) + 1
        return x

    _, profile = profiled(decay, X[:4], np.int64(MOST_EVENTS + 50))
    assert max(x.runs for x in profile.kernels) == MOST_EVENTS + 50
    profile.save_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert MOST_EVENTS <= len(trace["traceEvents"]) < MOST_EVENTS + 50
    assert int(trace["otherData"]["events left out"]) >= 50


def test_the_command_reports_on_standard_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    line = 'x = x @ x.T / 48  # "}]\x1b[2J'
    Path("m.py").write_text(
        f"def f(x):\n  while x.sum() < 1e9:\n    {line}\n    x += 1\n  return x\n"
    )
    np.save("x.npy", X[:, :48])
    run = ["run", "m.py:f", "--arg", "x.npy"]
    plain, done = (invoke(run + x) for x in ([], ["--profile", "--trace", "t.json"]))
    assert (done.exit_code, done.stdout) == (0, plain.stdout), done.stderr
    shown = line.replace("\x1b", "\\x1b")
    for text in ("GFLOP/s", "BYTES MOVED", "m.py:3", shown, "trace", "fuse", "LLVM", "48x48x48"):
        assert text in done.stderr
    events = slices("t.json")
    assert {"trace", "LLVM", "f"} <= {x["name"] for x in events if x["depth"] == 0}
    products = [x for x in events if "matmul" in x["name"]]
    assert len(products) > 1 and {(x["depth"], x["args"]["source"]) for x in products} == {
        (2, shown)
    }


def test_packed_weights_and_fused_attention_are_counted():
    model = onnx_text.load("g (float[48,64] x) => (float[48,128] y) { y = MatMul(x, w) }", w=W)
    (kernel,) = profiled(model, X)[1].kernels
    assert kernel.bytes == X.nbytes + W.nbytes + 48 * 128 * 4

    def attention(q, k, v):
        weights = np.exp(q @ k.T)
        return weights / weights.sum(axis=-1, keepdims=True) @ v

    q = onnx_text.normal(256, 32) / 8
    kernels = profiled(gk.function(attention), q, q.copy(), q.copy())[1].kernels
    # Two products, and an exp, a sum and a division for each score.
    assert sum(x.operations for x in kernels) == pytest.approx(256 * 256 * (4 * 32 + 3), rel=0.02)
    assert sum(x.bytes for x in kernels) >= 4 * q.nbytes


def test_a_profile_counts_the_calls_of_one_inside_it():
    function = gk.function(layer)
    with gk.profile() as outer:
        _, inner = profiled(function, X, W)
        function(X, W)
    assert (outer.calls, inner.calls) == (2, 1)


@pytest.mark.parametrize("part", [lambda x: x[::-3, ::2], np.transpose])
def test_the_repeated_run_leaves_a_written_view_alone(part):
    def double(x):
        x *= 2

    actual, expected = W.copy(), W.copy()
    double(part(expected))
    profiled(gk.function(double), part(actual))
    np.testing.assert_array_equal(actual, expected)
