"""`gk.print`. The expected texts are those that TensorFlow 2.22 prints."""

import collections
import io
import sys

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module

c = gk.constant
Point = collections.namedtuple("Point", "x y")

CASES = [
    (
        [c([0.1, 1 / 3, 1e10, 1e-5, np.nan, -np.inf, -0.0, 123456789.0, 1e5, 1e6])],
        {"summarize": -1},
        "[0.1 0.333333343 1e+10 1e-05 nan -inf -0 123456792 100000 1e+06]\n",
    ),
    (
        [c([0.1, 1 / 3, 1e10, 1e15], gk.float64), c([0.1], gk.float16), c([True, False])],
        {},
        "[0.1 0.33333333333333331 10000000000 1e+15] [0.0999755859] [1 0]\n",
    ),
    (
        [gk.reshape(gk.range(512), (8, 8, 8))],
        {"summarize": 1},
        "[[[0 ... 7]\n  ...\n  [56 ... 63]]\n\n ...\n\n [[448 ... 455]\n  ...\n  [504 ... 511]]]\n",
    ),
    ([gk.range(7), gk.range(6), gk.zeros([0])], {}, "[0 1 2 ... 4 5 6] [0 1 2 3 4 5] []\n"),
    (
        ["a{}", c('hé\n"'), [c("s"), "t", 1.0, None, c(2.0)], {"b": c([1, 2]), "a": (c(1),)}],
        {},
        """a{} "hé\\n\\"" ["s", 't', 1.0, None, 2] {'a': (1,), 'b': [1 2]}\n""",
    ),
    ([c('hé\n"')], {}, 'hé\n"\n'),
    ([c(1), Point(c(2), True)], {"sep": "-", "end": "!"}, "1-Point(x=2, y=True)!"),
    ([], {}, "\n"),
]


@pytest.mark.parametrize(("inputs", "options", "expected"), CASES)
def test_text_is_tensorflows(capsys, inputs, options, expected):
    def show(inputs):
        gk.print(*inputs, **options)

    for run in (show, gk.function(show)):
        run(inputs)
        assert capsys.readouterr() == ("", expected)


def test_it_prints_on_each_call_in_order_and_python_prints_while_tracing(capsys):
    @gk.function
    def count(n):
        print("tracing")
        for i in range(n):
            if i % 2:
                gk.print("odd", i, i / 2, i > 1, output_stream=sys.stdout)
            else:
                gk.print("even", n, 1j * n, output_stream=sys.stdout)

    count(np.int32(4)), count(np.int32(1))
    assert capsys.readouterr().out.splitlines() == [
        "tracing",
        *("even 4 (0,4)", "odd 1 0.5 False", "even 4 (0,4)", "odd 3 1.5 True"),
        "even 1 (0,1)",
    ]


def test_it_sees_writes_and_comes_before_a_failure(capsys):
    @gk.function
    def bump(x, i):
        gk.print(x)
        x[0] += 1
        gk.print(x)
        return x[i]

    with pytest.raises(IndexError):
        bump(np.arange(2), np.int64(5))
    assert capsys.readouterr().err == "[0 1]\n[1 1]\n"


def test_a_value_whose_type_depends_on_the_path_prints_as_it_is(capsys):
    @gk.function
    def show(x):
        gk.print([x if x > 0 else None], {"sign": "+" if x > 0 else "-"})

    show(np.float32(2)), show(np.float32(-2))
    assert capsys.readouterr().err == "[2] {'sign': '+'}\n[None] {'sign': '-'}\n"


def test_other_streams_and_files(tmp_path):
    stream, path = io.StringIO(), f"file://{tmp_path / 'log'}"

    @gk.function
    def show(x):
        gk.print(x, output_stream=stream)
        gk.print(x, output_stream=path)

    show(c(1)), show(c(2))
    assert stream.getvalue() == (tmp_path / "log").read_text() == "1\n2\n"
    with pytest.raises(ValueError, match="output_stream"):
        gk.print(1, output_stream="log.txt")


def test_it_prints_once_though_the_first_call_is_rehearsed(capsys):
    @gk.function
    def show(x):
        gk.print(x)
        return gk.numpy_function(np.sqrt, [x], gk.float32)

    assert (show(c(4.0)).numpy(), capsys.readouterr().err) == (2, "4\n")


def test_text_made_from_a_traced_value_is_refused():
    with pytest.raises(gk.TraceError, match="Pass the value itself"):
        gk.function(lambda x: gk.print(f"loss {x:.2f}"))(np.float32(1))


def test_the_graph_says_all_that_it_prints(capsys):
    show = gk.function(lambda x: gk.print('"é\\', x, gk.as_string(x), summarize=1))
    module = show.get_concrete_function(gk.TensorSpec([None], gk.int32)).standalone().module
    interpret(parse_module(print_module(module)), [np.arange(3, dtype=np.int32)])
    assert capsys.readouterr().err == '"é\\ [0 ... 2] ["0" ... "2"]\n'
