"""Unpickled copies of a function share one trace, and each has its own captured values."""

import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import onnx
import pytest

import graphkiln as gk
from graphkiln.frontend.function import specialization, tracer
from support.compare import assert_same

X = np.arange(6.0).reshape(2, 3)


def sent(value):
    return pickle.loads(cloudpickle.dumps(value))


@pytest.fixture
def work(monkeypatch):
    """Counts traces and compiles."""
    counts = {"trace": 0, "compile_graph": 0}

    def count(module, name):
        def counted(*args, real=getattr(module, name), **kwargs):  # noqa: B008
            counts[name] += 1
            return real(*args, **kwargs)

        monkeypatch.setattr(module, name, counted)

    count(tracer, "trace")
    count(specialization, "compile_graph")
    return lambda: tuple(counts.values())


def script(text):
    """The globals of a module that cannot be imported."""
    namespace = {"__name__": "a_script", "np": np, "gk": gk}
    exec(text, namespace)
    return namespace


def test_copies_trace_once_and_read_their_own_values(work):
    weights = np.ones(3)

    def helper(x):
        return x * weights

    f = gk.function(lambda x: helper(x) + weights[0] if x.sum() > 0 else x)
    copies = []
    for k in range(5):
        weights[:] = k
        copies.append(sent((f, weights)))
    with ThreadPoolExecutor(5) as pool:
        assert_same(list(pool.map(lambda x: x[0](X), copies)), [X * k + k for k in range(5)])
    copies[2][1][:] = 10
    assert_same([copy(X) for copy, _ in copies], [X * k + k for k in (0, 1, 10, 3, 4)])
    assert work() == (1, 1)

    first = weakref.ref(copies[0][1])
    del copies
    gc.collect()
    assert first() is None


def test_globals_and_helpers_that_differ_are_seen(work):
    text = "w = np.full(3, {}.)\ndef g(x): return x {} w\nf = gk.function(lambda x: g(x) * {})"
    cases = (2, "+", 1), (3, "+", 1), (3, "-", 1), (3, "+", 5), (4, "-", 1)
    results = [sent(script(text.format(*case))["f"])(X) for case in cases]
    assert_same(results, [X + 2, X + 3, X - 3, (X + 3) * 5, X - 4])
    assert work() == (3, 3)


def test_numbers_and_sizes_that_keep_changing_become_run_time_values(work):
    def scaler(factor):
        return gk.function(lambda x: x * factor)

    for k in range(2, 12):
        assert_same(sent(scaler(k + 0.5))(np.ones(k)), np.full(k, k + 0.5))
    assert work() == (4, 4)


def test_methods_update_their_own_variables(work):
    class Counter(gk.Module):
        def __init__(self):
            self.total, self.calls = gk.Variable(0.0), 0

        def doubled(self, x):
            return 2 * x

        @gk.function(input_signature=[gk.TensorSpec([], np.float32)])
        def add(self, x):
            return self.total.assign_add(self.doubled(x))

    counter = Counter()
    for k in range(4):
        counter.total.assign(k)
        add = sent(counter.add)
        assert [add(1.0).numpy(), add(2.0).numpy()] == [k + 2, k + 6]
        assert (add.__self__.total.numpy(), counter.total.numpy()) == (k + 6, k)
    assert work() == (1, 1)


def test_callbacks_are_each_copys_own(work):
    def make(k):
        return gk.function(lambda x: gk.numpy_function(lambda y: y + k, [x], np.float64))

    for k in range(3):
        assert_same(np.asarray(sent(make(k))(X)), X + k)


@gk.function
def shifted(x, by=1):
    return x + by


def test_concrete_functions(work):
    bias = np.ones(3)
    closure = gk.function(lambda x, sign: x + sign * bias)
    concrete = closure.get_concrete_function(gk.TensorSpec([None, 3], np.float64), -1)
    for rows in 1, 2, 1:
        assert_same(sent(concrete)(X[:rows]), X[:rows] - 1)
    assert work() == (2, 1)
    copy = sent(concrete)
    assert copy.structured_input_signature == concrete.structured_input_signature
    assert copy.structured_outputs == concrete.structured_outputs
    with pytest.raises(TypeError, match="signature"):
        copy(X.T)
    by_name = pickle.loads(pickle.dumps(shifted.get_concrete_function(gk.constant(X), 2)))
    assert_same(by_name(gk.constant(X)).numpy(), X + 2)


@gk.function
def apply(model, x):
    return model(x) + 1


@pytest.mark.parametrize(
    "way",
    [
        lambda model: sent(model)(X),
        lambda model: sent(model.signatures["serving_default"])(X)["output_0"],
        lambda model: sent(model.get_concrete_function())(X),
        lambda model: sent(gk.function(lambda x: model(x) + 1))(X) - 1,
        lambda model: apply(sent(model), X) - 1,
    ],
)
def test_loaded_models(tmp_path, work, way):
    def loaded(offset):
        module, constant = gk.Module(), np.full((6, 3), offset)
        module.gain = gk.Variable(1.0, dtype=np.float64)
        spec = gk.TensorSpec([None, 3], np.float64)
        module.__call__ = gk.function(lambda x: x * module.gain + constant.max(0), [spec])
        gk.saved_model.save(module, tmp_path)
        return gk.saved_model.load(tmp_path)

    for offset in np.random.default_rng().integers(1, 10**9, 2).astype(float):
        model, before = loaded(offset), work()[1]
        for gain in 2.0, 3.0, 4.0:
            model.gain.assign(gain)
            assert_same(np.asarray(way(model)), X * gain + offset)
        assert work()[1] == before + 1


def test_imported_models(work):
    def model(constant):
        text = f"""<ir_version: 8, opset_import: ["": 17]>
            g (double[N, 3] x) => (double[N, 3] y) <double c = {{{constant}}}>
            {{ y = Add(x, c) }}"""
        return gk.onnx.load(onnx.parser.parse_model(text))

    one, two = model(1), model(2)
    assert_same([sent(f)(X)["y"] for f in (one, two, one, two)], [X + 1, X + 2] * 2)
    assert work() == (2, 2)
    pinned = one.get_concrete_function(gk.TensorSpec([2, 3], np.float64))
    assert_same(sent(pinned)(X)["y"], X + 1)


def test_source_travels_with_a_function_that_has_no_file():
    program = """
import sys, cloudpickle, graphkiln as gk
def shrink(x):
    while x.max() > 1:
        x = x / 2
    return x
sys.stdout.buffer.write(cloudpickle.dumps(gk.function(lambda x: shrink(x) if x.any() else x)))
"""
    data = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    assert_same(pickle.loads(data)(X), X / 8)
