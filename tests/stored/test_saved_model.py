"""A loaded model gives what the undecorated functions of the saved one give."""

import copy
import dataclasses
import functools
import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import graphkiln as gk
from support import compare

assert_same = functools.partial(compare.assert_same, rtol=1e-5, atol=1e-5)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((5, 3)).astype(np.float32)
W = RNG.standard_normal((3, 40)).astype(np.float32)


@pytest.fixture
def reload(tmp_path):
    def save_and_load(obj, signatures=None):
        gk.saved_model.save(obj, tmp_path / "model", signatures)
        return gk.saved_model.load(tmp_path / "model")

    return save_and_load


class Dense(gk.Module):
    def __init__(self, w):
        self.w = gk.Variable(w, name="w")
        self.b = gk.Variable(np.ones(w.shape[1], w.dtype), name="b")

    @gk.function
    def __call__(self, x):
        return gk.tanh(x @ self.w + self.b)


class Network(gk.Module):
    def __init__(self):
        super().__init__("network")
        self.layers = [Dense(W), "not saved", Dense(W.T)]
        self.tied = {"first": self.layers[0].w, 7: self.layers[2]}
        self.calls = gk.Variable(0, trainable=False, name="calls")

    @gk.function(input_signature=[gk.TensorSpec(["batch", 3], name="features")])
    def __call__(self, x):
        self.calls.assign_add(1)
        return {"y": self.layers[2](self.layers[0](x)), "count": self.calls.read_value()}

    @gk.function(input_signature=[])
    def reset(self):
        self.calls.assign(0)


def network_in_numpy(x):
    return np.tanh(np.tanh(x @ W + 1) @ W.T + 1)


def test_a_module_keeps_its_variables_state_and_structure(reload):
    original = Network()
    original(X)
    loaded = reload(original)
    for count, rows in enumerate((X, X[:1], X[:0], X[:3], X[:4]), 2):
        result = loaded(rows)
        assert list(result) == ["y", "count"]
        assert_same(result["y"].numpy(), network_in_numpy(rows))
        assert result["count"].numpy() == count
    assert loaded._saved_call.experimental_get_tracing_count() == 1
    loaded.reset()
    assert (loaded.calls.numpy(), original.calls.numpy(), loaded.name) == (0, 1, "network")
    assert loaded.tied["first"] is loaded.layers[0].w and loaded.tied[7] is loaded.layers[2]
    assert loaded.layers[1] is None
    for kind in ("variables", "trainable_variables"):
        assert [(x.name, x.shape) for x in getattr(loaded, kind)] == [
            (x.name, x.shape) for x in getattr(original, kind)
        ]


def test_the_default_signature_has_names_in_order(reload):
    signature = reload(Network()).signatures["serving_default"]
    assert signature.structured_input_signature == (
        (),
        {"features": gk.TensorSpec(["batch", 3], name="features")},
    )
    assert list(signature.structured_outputs) == ["y", "count"]
    assert signature.structured_outputs["y"].shape == ("batch", 3)
    assert_same(signature(features=X)["y"].numpy(), network_in_numpy(X))
    assert signature(X)["count"].numpy() == 2


def test_named_signatures(reload):
    def split(z, parts):
        return z + parts["b"], (z * parts["a"], None)

    spec = gk.TensorSpec([None], np.float64)
    concrete = gk.function(split).get_concrete_function(spec, {"b": spec, "a": spec})
    double = gk.function(lambda v: v * 2, [gk.TensorSpec([2], np.int8, name="v:0")])
    loaded = reload(gk.Module(), {"split": concrete, "double": double})
    assert list(loaded.signatures) == ["split", "double"]
    z, a, b = RNG.standard_normal((3, 4))
    result = loaded.signatures["split"](parts_a=a, z=z, parts_b=b)
    assert_same(result, {"output_0": z + b, "output_1.0": z * a})
    assert_same(loaded.signatures["double"](**{"v:0": [1, 2]}), {"output_0": np.int8([2, 4])})


def test_every_traced_signature_is_kept(reload):
    def f(x, power=2, *rest, flip=False, act=np.tanh, **more):
        y = act(x**power) + sum(rest) + sum(more.values())
        return -y if flip else y

    compiled = gk.function(f)
    calls = [
        ((X,), {}),
        ((X, 3), {}),
        ((X.astype(np.float64),), {"flip": True}),
        ((X[0], 2, X[1], 0.5), {"extra": X[2]}),
    ]
    for args, kwargs in calls:
        compiled(*args, **kwargs)
    loaded = reload(compiled)
    assert loaded.signatures == {}
    for args, kwargs in calls:
        assert_same(loaded(*args, **kwargs), f(*args, **kwargs))
    for args, kwargs in ((X, 4), {}), ((X[:2],), {}), ((X,), {"act": np.sin}):
        with pytest.raises(ValueError, match=r"(?s)no graph for.*float32\[5, 3\], power=3"):
            loaded(*args, **kwargs)


def test_sizes_and_numbers_that_varied_stay_open(reload):
    def f(x, scale):
        return x * scale, len(x) / scale

    compiled = gk.function(f)
    for n in range(2, 7):
        compiled(np.ones(n, np.float32), n / 2)
    loaded = reload(compiled)
    for n in range(20, 26):
        x = np.arange(n, dtype=np.float32)
        assert_same(loaded(x, n / 7), f(x, n / 7))
    assert loaded._saved_call.experimental_get_tracing_count() == 1
    with pytest.raises(ZeroDivisionError):
        loaded(x, 0.0)


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def positive_prefix_sums(x):
    kept = x[x > 0]
    for i in range(1, len(kept)):
        kept[i] += kept[i - 1]
    return kept, np.unique(x.astype(np.int32))


def spectrum(z):
    z *= 2
    return np.fft.fft(z), z[0]


class Pair(NamedTuple):
    low: np.ndarray
    high: np.ndarray


@pytest.mark.parametrize(
    ("function", "spec", "arguments"),
    [
        (collatz, gk.TensorSpec([], np.int64), [np.int64(27), np.int64(1)]),
        (positive_prefix_sums, gk.TensorSpec([None], np.float32), [X.ravel(), -np.abs(X[0])]),
        (spectrum, gk.TensorSpec([4], np.complex128), [np.arange(4) * (1 + 2j)]),
        (lambda x: (x @ W).T.copy()[::2], gk.TensorSpec([None, 3]), [X, X[::-2]]),
        (lambda x: ["label", None, 2.5, x.sum()], gk.TensorSpec([5, 3]), [X]),
    ],
)
def test_programs(reload, function, spec, arguments):
    loaded = reload(gk.function(function, input_signature=[spec]))
    for argument in arguments:
        mine, theirs = copy.copy(argument), copy.copy(argument)
        assert_same((loaded(mine), mine), (function(theirs), theirs))


def test_records_come_back_as_named_tuples(reload):
    @dataclasses.dataclass
    class Range:
        start: np.ndarray
        stop: np.ndarray

    compiled = gk.function(lambda pair: Range(pair.low.min(), pair.high.max()))
    compiled(Pair(X, W))
    result = reload(compiled)(Pair(X, W))
    assert (type(result).__name__, result.start, result.stop) == ("Range", X.min(), W.max())


def test_large_constants_inside_nested_composites(reload):
    def inner(x):
        return x @ np.array(W.tolist(), np.float32)

    named = gk.function(inner, experimental_implements="inner")
    outer = gk.function(
        lambda x: named(x) + np.float32([*range(40)]),
        [gk.TensorSpec([None, 3])],
        experimental_implements="outer",
    )
    assert_same(reload(outer)(X), X @ W + np.arange(40, dtype=np.float32))


def test_tensors_give_tensors(reload):
    loaded = reload(gk.function(lambda x: x + 1, [gk.TensorSpec([None, 3])]))
    assert type(loaded(X)) is np.ndarray
    assert_same(loaded(gk.constant(X)).numpy(), X + 1)
    assert_same(loaded([[1, 2, 3]]), np.float32([[2, 3, 4]]))


def test_captured_state_is_shared_between_functions(reload):
    total, scale = np.zeros(3, np.float32), gk.Variable(2.0)
    spec = [gk.TensorSpec([3])]

    def add(x):
        total[:] += x

    functions = {"add": gk.function(add, spec), "read": gk.function(lambda: total * scale, [])}
    functions["add"](X[0])
    holder = gk.Module()
    holder.functions = functions
    loaded = reload(holder).functions
    loaded["add"](X[1])
    assert_same(loaded["read"]().numpy(), (X[0] + X[1]) * 2)
    assert_same(total, X[0])


def test_what_changed_since_the_trace_is_saved_as_it_is_now(reload):
    settings = {"gain": 1.0}
    compiled = gk.function(lambda x: x * settings["gain"])
    compiled(X)
    settings["gain"] = 3.0
    assert_same(reload(compiled)(X), X * 3)


def test_objects_that_share_a_methods_traces(reload):
    first, same, other = Dense(W), Dense(2 * W), Dense(W.T)
    first(X), same(X), other(X @ W)
    assert_same(reload(same)(X).numpy(), np.tanh(X @ (2 * W) + 1))
    assert len(reload(other)._saved_call.graphs) == 1


def test_failures_keep_their_types(reload):
    class TooLargeError(ValueError):
        pass

    def f(x, i):
        if x[i] > 10:
            raise TooLargeError(f"{x[i]:.1f} is too large")
        return x[i] + x[3]

    loaded = reload(gk.function(f, [gk.TensorSpec([None]), gk.TensorSpec([], np.int64)]))
    with pytest.raises(ValueError, match=r"^11\.0 is too large$") as caught:
        loaded([0, 11, 0, 0], 1)
    assert type(caught.value).__name__ == "TooLargeError"
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        loaded([0, 1, 2, 3], 9)
    # Inside another function the size is known, and `x[3]` is out of range for it.
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        gk.function(lambda x: loaded(x, 0))(X[0])


def test_composing(reload):
    loaded = reload(Network())

    def outer(x, passes):
        for _ in range(passes):
            x = loaded(x)["y"] + loaded.signatures["serving_default"](x[:1])["y"]
        return x

    expected = X
    for _ in range(3):
        expected = network_in_numpy(expected) + network_in_numpy(expected[:1])
    result = gk.function(outer)(gk.constant(X), np.int64(3))
    np.testing.assert_allclose(result, expected, atol=1e-5)
    assert loaded.calls.numpy() == 6
    with pytest.raises(ValueError, match="does not match its signature"):
        gk.function(lambda x: loaded(x.T))(X)


def test_overlapping_arguments_are_refused(reload):
    def shift(x, y):
        x += 1
        return x + y

    loaded = reload(gk.function(shift, [gk.TensorSpec([3])] * 2))
    x = X[0].copy()
    with pytest.raises(gk.TraceError, match="shares memory"):
        loaded(x, x)
    assert_same(x, X[0])


def test_saving_a_loaded_model_over_itself(reload):
    first = reload(Network())
    first.layers[2].b.assign_add(np.ones(3, np.float32))
    second = reload(first)
    expected = np.tanh(np.tanh(X @ W + 1) @ W.T + 2)
    for model in (first, second, second.signatures["serving_default"]):
        assert_same(model(X)["y"].numpy(), expected)
    assert list(second.signatures["serving_default"].structured_input_signature[1]) == ["features"]


def test_pickling(reload):
    loaded = pickle.loads(pickle.dumps(reload(Network())))
    assert_same(loaded.signatures["serving_default"](X)["y"].numpy(), network_in_numpy(X))
    assert loaded(X)["count"].numpy() == loaded.calls.numpy() == 2


def test_all_that_cannot_be_saved_is_named_at_once(tmp_path):
    log = []

    def noisy(x):
        log.append(x)
        return x + np.random.rand()

    holder = gk.Module()
    holder.noisy = gk.function(noisy, [gk.TensorSpec([2])])
    holder.ranged = gk.function(lambda x: (x, range(3)), [gk.TensorSpec([2])])
    with pytest.raises(gk.TraceError) as caught:
        gk.saved_model.save(holder, tmp_path / "model")
    line = noisy.__code__.co_firstlineno + 2
    for words in (f":{line}: noisy calls rand", "noisy changes log", "returns a range"):
        assert words in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("obj", "signatures", "message"),
    [
        (gk.function(lambda x: x), None, "nothing to save"),
        (lambda x: x, None, "nothing to save"),
        (gk.Module(), lambda x: x, "is a function: give a gk.function"),
        (gk.Module(), gk.function(lambda x: x), "has 0 graphs"),
    ],
)
def test_nothing_to_save(tmp_path, obj, signatures, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gk.saved_model.save(obj, tmp_path / "model", signatures)


def test_a_new_process_needs_no_source(tmp_path):
    gk.saved_model.save(Network(), tmp_path / "model")
    np.save(tmp_path / "x.npy", X)
    script = (
        "import numpy as np, graphkiln as gk\n"
        "model = gk.saved_model.load('model')\n"
        "np.save('y.npy', model(np.load('x.npy'))['y'])\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_same(np.load(tmp_path / "y.npy"), network_in_numpy(X))


@pytest.mark.parametrize(
    "default", [np.float32(2), np.array([1, -0.0, 3], ">f8"), gk.constant([2.0]), np.array(2j)]
)
def test_an_array_as_a_default(reload, default):
    def scale(x, by=default):
        return x * by

    function = gk.function(scale)
    function(X)
    assert_same(reload(function)(X), scale(X))


def test_each_order_of_a_dict_keeps_its_graph(reload):
    join = gk.function(lambda parts: np.concatenate([*parts.values()]))
    orders = [{"a": X[0], "b": X[1]}, {"b": X[1], "a": X[0]}]
    for parts in orders:
        join(parts)
    loaded = reload(join)
    for parts in orders:
        assert_same(loaded(parts), np.concatenate([*parts.values()]))


def test_a_trace_for_another_layout_is_not_saved_for_c_order(reload):
    as_stored = gk.function(lambda x: x.ravel("K"))
    as_stored(np.asfortranarray(X))
    assert_same(reload(as_stored)(X), X.ravel("K"))


def test_a_signature_of_unknown_rank_is_not_dropped_silently(reload):
    model = Dense(W)
    model.double = gk.function(lambda x: 2 * x, input_signature=[gk.TensorSpec(None)])
    with pytest.raises(gk.TraceError, match="the rank of an argument is unknown"):
        reload(model)


def test_the_attribute_that_a_function_rebinds_is_named(reload):
    class Filter:
        level = X[0]

        @gk.function(input_signature=[gk.TensorSpec([3])])
        def step(self, x):
            self.level = self.level / 2 + x

    with pytest.raises(gk.TraceError, match=r"step changes self\.level"):
        reload(Filter())
