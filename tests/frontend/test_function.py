"""Calling decorated functions: arguments, results, and when they are traced again."""

import collections
import copy
import dataclasses
import functools
import gc
import inspect
import pickle
import sys
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.scenarios import agrees

X = np.array([1.0, 2.0, 3.0])
M = np.arange(6.0).reshape(2, 3)
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: object
    label: str = "box"


def traces(function):
    return function.experimental_get_tracing_count()


def test_all_spellings_of_a_call_share_a_trace():
    @gk.function
    def f(x, scale=2.0, *, shift=1.0):
        return x * scale + shift

    for _ in range(3):
        for result in (f(X), f(X, 2.0), f(x=X), f(shift=1.0, x=X, scale=2.0), f(X, shift=1.0)):
            assert_same(result, X * 2 + 1)
    assert traces(f) == 1
    with pytest.raises(TypeError, match=r"f\(\) missing a required argument: 'x'"):
        f(scale=1.0)
    with pytest.raises(TypeError, match="unexpected keyword argument 'other'"):
        f(X, other=1)


@agrees
def test_variadic_parameters(jit):
    @jit
    def f(first, /, *rest, **named):
        return first + sum(rest) + sum(named.values()), list(named), len(rest)

    return [f(X), f(X, X, 2), f(X, first=X, b=1), f(X, b=1, first=X), f(X, X, 2), f(X)]


@agrees
def test_structures_in_and_out(jit):
    @jit
    def f(tree):
        pair, box = tree["pair"], tree["boxes"][0]
        inner = collections.OrderedDict(z=pair.left + 1, a=None)
        return Pair(Box(box.content * pair.right, box.label), [inner, ("text", 3, 2.5, True)])

    return [f({"pair": Pair(X * k, 2), "boxes": [Box(M * k)]}) for k in range(3)]


@agrees
def test_argument_that_refers_to_itself(jit):
    parent = Box([X])
    parent.content.append(Box(parent))
    return jit(lambda box: box.content[1].content.content[0] * 2)(parent)


@agrees
def test_result_types(jit):
    f = jit(lambda x, s, z: (x.sum(), x[0] > 0, s * 2, z * 2, z[...], len(x), float(x[0]), x.dtype))
    return [f(X, np.float32(2), np.array(3)) for _ in range(3)]


@pytest.mark.parametrize("callable_", [np.tanh, np.sum, abs, functools.partial(np.add, X), X.dot])
def test_library_callables(callable_):
    assert_same(gk.function(callable_)(X), callable_(X), ulps=4)


@agrees
def test_results_share_memory_as_undecorated(jit):
    @jit
    def f(m):
        new = m * 2
        return m, m[1, ::-1], m.T, m.reshape(-1), m + 0, new, new, new[0], new.T, np.ones(2)

    found = []
    for m in (M.copy(), M.copy(), M.T.copy().T, np.repeat(M, 2, 1)[:, ::2], M.copy()):
        results = [m, *f(m), *f(m)]
        found += [results, [[(a is b, np.shares_memory(a, b)) for a in results] for b in results]]
        found.append([result.flags.writeable for result in results])
    return found


def test_results_belong_to_the_caller():
    f = gk.function(lambda: (np.arange(3.0), [], {"a": [1]}))
    for _ in range(3):
        array, items, mapping = f()
        assert_same((array, items, mapping), (np.arange(3.0), [], {"a": [1]}))
        array[:] = -1
        items.append(1)
        mapping["a"].append(2)


def test_layouts_share_a_trace_where_the_meaning_does():
    f = gk.function(lambda m: m * 2)
    for m in (M.T.copy().T, M, np.repeat(M, 2, 1)[:, ::2], M[::-1], M.astype(">f8")):
        assert_same(f(m), m * 2)
    assert traces(f) == 1


def test_tensor_results_are_immutable():
    f = gk.function(lambda x: (gk.convert_to_tensor(x), gk.square(x)))
    same, squared = f(x := X.copy())
    x[:] = 0
    assert isinstance(same, gk.Tensor)
    assert_same((same.numpy(), squared.numpy()), (X, X * X))


@pytest.mark.parametrize(("reduce_retracing", "count"), [(None, 4), (True, 2), (False, 6)])
def test_changing_sizes_and_numbers(reduce_retracing, count):
    def f(x, y, k):
        return (x + y).mean() * k, np.arange(len(x)) + k, x[1:], k / 2

    compiled = gk.function(f, reduce_retracing=reduce_retracing)
    for n in range(2, 8):
        x = np.arange(n, dtype=np.float32)
        assert_same(compiled(x, x, n * 3), f(x, x, n * 3), ulps=2)
    assert traces(compiled) == count
    for arguments in ((x, x[:1], 1), (x[:1], x[:1], 1), (x, x, 1.5)):
        assert_same(compiled(*arguments), f(*arguments), ulps=2)


def test_a_value_that_the_function_needs_stays_specialised():
    def f(x, k, rate):
        return x * rate, f"k={k}"

    compiled = gk.function(f, reduce_retracing=True)
    for k, rate in ((1, 0.1), (2, 0.2), (2, 0.3), (3, 0.4), (3, 0.5)):
        assert_same(compiled(X, k, rate), f(X, k, rate))
    assert traces(compiled) == 3


def test_run_time_numbers_stay_python_numbers():
    f = gk.function(lambda x, k: (x * k, 1 / k, type(k) is int), reduce_retracing=True)
    single = X.astype(np.float32)
    for k in (1, 2, 4):
        assert_same(f(single, k), (single * k, 1 / k, True))
    with pytest.raises(ZeroDivisionError):
        f(single, 0)


def test_explain_gives_each_reason():
    gain = 1.0
    f = gk.function(lambda x, mode: x * gain + np.random.rand())
    assert "not been traced" in f.explain()
    f(X, "a"), f(M, "a"), f(M, "b")
    gain = 2.0
    f(M, "b")
    for words in (
        "the first call",
        "x was float64[3] and is float64[2, 3]",
        "mode was 'a' and is 'b'",
        "gain was 1.0 and is 2.0",
        "calls back into Python: rand",
        "kernels: 1",
    ):
        assert words in f.explain()


def test_run_time_failure_names_the_line():
    @gk.function
    def f(x, i):
        return x[i]  # fails

    for _ in range(3):
        with pytest.raises(IndexError, match=r"(?s)test_function.py:\d+: index 3 is out.*# fails"):
            f(X, np.int64(3))
    assert f(X, np.int64(2)) == 3


def user_frames(caught):
    frames = traceback.extract_tb(caught.tb)
    return [(frame.name, frame.line) for frame in frames if frame.filename == __file__][1:]


def test_traceback_shows_the_users_source():
    def inner(options):
        for _ in range(2):
            if not options:
                return options["missing"]

    def outer(x):
        return inner({})

    with pytest.raises(KeyError) as caught:
        gk.function(outer)(X)
    expected = [("outer", "return inner({})"), ("inner", 'return options["missing"]')]
    assert user_frames(caught) == expected


def test_traceback_of_a_run_time_raise():
    @gk.function
    def f(x):
        if x[0] > 0:
            raise KeyError("positive")

    with pytest.raises(KeyError) as caught:
        f(X)
    assert caught.value.args == ("positive",)
    assert user_frames(caught) == [("<compiled>", 'raise KeyError("positive")')]


class Scaler:
    def __init__(self, weight):
        self.weight = weight

    @gk.function
    def apply(self, x):
        """Scale."""
        return x * self.weight

    @gk.function(input_signature=[gk.TensorSpec([None], np.float64)])
    def twice(self, x):
        return self.apply(self.apply(x))

    @staticmethod
    @gk.function
    def negate(x):
        return -x

    @classmethod
    @gk.function
    def named(cls, x):
        return x, cls.__name__


def test_methods_share_traces_and_keep_nothing_alive():
    references = []
    for k in range(3):
        scaler = Scaler(X * k)
        assert_same((scaler.apply(X), scaler.twice(X)), (X * X * k, X * (X * k) ** 2))
        assert_same((scaler.negate(X), scaler.named(X)), (-X, (X, "Scaler")))
        assert_same(scaler.apply.get_concrete_function(X)(X), X * X * k)
        references += [weakref.ref(scaler), weakref.ref(scaler.weight)]
    assert (scaler.apply.__name__, scaler.apply.__doc__) == ("apply", "Scale.")
    assert list(inspect.signature(scaler.apply).parameters) == ["x"]
    assert traces(Scaler.twice) == 1
    del scaler
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_tracing_leaves_no_cycle_around_the_arguments():
    scaler, x = Scaler(X.copy()), X.copy()
    references = [weakref.ref(value) for value in (scaler, scaler.weight, x)]
    gc.disable()
    try:
        gk.function(lambda scaler, parts: scaler.apply(parts["x"][0]))(scaler, {"x": [x]})
        del scaler, x
        assert [reference() is None for reference in references] == [True] * 3
    finally:
        gc.enable()


def test_a_dropped_function_is_collected():
    def make():
        weight = X.copy()
        f = gk.function(lambda x: x * weight)
        f(X), f(X), f(X)
        return weakref.ref(f), weakref.ref(weight)

    references = make()
    gc.collect()
    assert [reference() is None for reference in references] == [True, True]


def test_a_hit_enters_no_python_frame():
    f, entered = gk.function(lambda x: np.tanh(x) * X), []
    f(X), f(X)
    sys.setprofile(lambda frame, event, _: entered.append(frame) if event == "call" else None)
    try:
        f(X)
    finally:
        sys.setprofile(None)
    assert entered == []


@gk.function
def decorated_in_place(x):
    return x + 1


def plain(x):
    return x * 2


def test_pickle_and_copy():
    direct = gk.function(plain, input_signature=[gk.TensorSpec([None], np.float64)])
    for f, expected in ((decorated_in_place, X + 1), (direct, X * 2), (Scaler(3).apply, X * 3)):
        f(X)
        for duplicate in (pickle.loads(pickle.dumps(f)), copy.copy(f), copy.deepcopy(f)):
            assert_same(duplicate(X), expected)
            assert duplicate.input_signature == f.input_signature


def test_first_calls_from_threads_trace_once():
    barrier, f = threading.Barrier(4), gk.function(lambda x: np.cumsum(x) * X.sum())

    def call(k):
        barrier.wait()
        return f(X * k)

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(call, range(4))), [np.cumsum(X * k) * 6 for k in range(4)])
    assert traces(f) == 1


def test_running_eagerly():
    f = gk.function(lambda x: (x * 2, gk.executing_eagerly()))
    assert [f(X)[1] for _ in range(3)] == [False] * 3
    gk.config.run_functions_eagerly(True)
    try:
        assert gk.config.functions_run_eagerly()
        assert_same(f(X), (X * 2, True))
    finally:
        gk.config.run_functions_eagerly(False)
    assert (f(X)[1], traces(f), gk.executing_eagerly()) == (False, 1, True)
