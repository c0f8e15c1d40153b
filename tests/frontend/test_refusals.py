"""What cannot be compiled is refused with the user's line, the cause and a way out."""

import datetime
import io
import itertools
import math
import os
import pathlib
import queue
import runpy
import time
import uuid

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.scenarios import refused

X = np.array([1.0, 2.0, 3.0])
COUNTER, STREAM, QUEUE, FILE = (
    itertools.count(),
    (k for k in range(9)),
    queue.Queue(),
    io.StringIO(),
)
CLOCKS = {"wall": time.time}
MASKED, WORDS = np.ma.masked_array(X, [0, 1, 0]), np.array(["a"])

OPAQUE = {
    "time.time": lambda x: x * time.time(),  # refused
    "CLOCKS": lambda x: x * CLOCKS["wall"](),  # refused
    "perf_counter": lambda x: x * next(iter(time.perf_counter, None)),  # refused
    "datetime.now": lambda x: x * datetime.datetime.now().second,  # refused
    "getpid": lambda x: x * os.getpid(),  # refused
    "urandom": lambda x: x * uuid.uuid4().int,  # refused
    "stat": lambda x: x * pathlib.Path("weights.npy").exists(),  # refused
    "open": lambda x: x * len(open(__file__).read()),  # refused  # noqa: SIM115
    "load": lambda x: x * np.load("weights.npy"),  # refused
    "eval": lambda x: eval("x"),  # refused
    "COUNTER": lambda x: x * next(COUNTER),  # refused
    "STREAM": lambda x: x * sum(STREAM),  # refused
    "QUEUE": lambda x: QUEUE.put(x),  # refused
    "FILE.write": lambda x: FILE.write("text"),  # refused
    "MaskedArray": lambda x: x + MASKED,  # refused
    "dtype <U1": lambda x: x * len(WORDS),  # refused
    "function that was made while tracing": lambda x: lambda: x,  # refused
    "generator that was made while tracing": lambda x: (v for v in [x]),  # refused
    "turned into text": lambda x: f"{x}",  # refused
    "str_ that cannot": lambda x: np.random.choice(["a", "b"]),  # refused
    "changes a list": lambda x: np.random.shuffle([1, 2]),  # refused
}


@pytest.mark.parametrize("words", OPAQUE)
def test_refusal(words):
    with refused(words):
        gk.function(OPAQUE[words])(X)


@pytest.mark.parametrize(
    ("argument", "words"),
    [(MASKED, "x is a MaskedArray"), (WORDS, "dtype <U1"), (X.astype(object), "dtype object")],
)
def test_unsupported_argument(argument, words):
    with refused(words):
        gk.function(lambda x: x)(argument)  # refused


def test_unused_captured_value_is_not_refused():
    words = WORDS
    assert_same(gk.function(lambda x, show=False: words if show else x + 1)(X), X + 1)


def test_unusable_value_is_still_watched():
    words = WORDS
    f = gk.function(lambda: words is None)
    assert f() is False
    words = None
    assert f() is True


def test_overlap_of_different_dtypes():
    def f(a, b):
        a += b

    x = X.copy()
    with refused("dtypes differ"):
        gk.function(f)(x, x.view(np.int64))  # refused


def test_branch_without_autograph():
    with refused("as a condition"):
        gk.function(lambda x: x if x[0] else -x, autograph=False)(X)  # refused


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("x if x[0] else -x", "needs the function's source"),
        ("x is f", "`is`"),
        ("x is (f if len(x) else None)", "`is`"),
        ("f.__class__", "`__class__`"),
        ("f.__class__()", "`__class__`"),
        ("time()", "time"),
    ],
)
def test_without_source(body, words):
    exec(f"from time import time\ndef f(x):\n    return {body}", scope := {})
    with pytest.raises(gk.TraceError, match=f"(?s)<string>:3: .*{words}"):
        gk.function(scope["f"])(X)


def test_callback_that_would_miss_a_store():
    state = {"scale": 1}

    def f(x):
        state["scale"] = 2
        return gk.numpy_function(lambda v: v * state["scale"], [x], np.float64)  # refused

    with refused(r"after a store to state\['scale'\]"):
        gk.function(f)(X)


def test_plain_value_appended_in_a_branch_and_counted():
    history = []

    def f(x):
        if x[0] > 0:
            history.append("positive")  # refused
        return len(history)

    with refused("outer list history inside a branch"):
        gk.function(f)(X)
    assert history == []


def test_refusal_inside_a_library_names_the_users_line(tmp_path):
    (path := tmp_path / "site-packages" / "clock.py").parent.mkdir()
    path.write_text("import time\ndef stamp(x):\n    return x * time.time()\n")
    stamp = runpy.run_path(str(path))["stamp"]
    with refused(r"time.time cannot .*inside stamp, at .*clock.py:3"):
        gk.function(lambda x: stamp(x))(X)  # refused


def test_endless_recursion():
    def f(x):
        return f(x + 1)

    with pytest.raises(gk.TraceError, match="recursion"):
        gk.function(f)(X)


@pytest.mark.parametrize("shape", [(2, 2), 8])
def test_an_array_is_not_resized_in_place(shape):
    def f():
        x = np.ones(4)
        x.resize(shape, refcheck=False)  # refused
        return x

    with refused("resize"):
        gk.function(f)()


@pytest.mark.parametrize(
    "consume", [sum, math.prod, math.fsum, max, sorted, lambda items: np.fromiter(items, float)]
)
def test_a_refusal_in_a_generator_does_not_just_end_it(consume):
    def f(x):
        def items():
            yield 2.0
            yield os.getpid()  # refused

        return x * consume(items())

    with refused("getpid"):
        gk.function(f)(X)


@pytest.mark.parametrize("dtype", ["U2", object, [("a", "i4")]])
def test_an_iterator_fills_an_array_that_is_not_compiled(dtype):
    def f(x):
        return x * len(np.fromiter((k for k in (1, 2, 3)), dtype))

    assert_same(gk.function(f)(X), f(X))
