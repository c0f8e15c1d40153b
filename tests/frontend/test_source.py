"""Finding the source of a function."""

import ast
import linecache
import subprocess
import sys

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same

X = np.array([1.0, 2.0, 3.0])


def load(path, text):
    path.write_text(text)
    exec(compile(text, str(path), "exec"), scope := {})
    return scope


def constants(function):
    tree = ast.parse(gk.autograph.to_code(function))
    return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]


def test_lambdas_on_one_line():
    first, second, outer = (lambda x: x + 1), (lambda x: x + 2), (lambda k: lambda x: x + k + 3)
    assert [constants(f) for f in (first, second, outer(0))] == [[1], [2], [3]]


AWKWARD = '''
from __future__ import annotations
import numpy as np

def keep(*_):
    return lambda function: function

class _Outer:
    class Inner:
        __scale = 3

        @keep(lambda: 0,
              "two lines")
        def f(self, x: Undefined = (lambda: 1)()) -> Undefined:
            text = """
at the margin"""
            def inner(v: Undefined): return v * self.__scale
# a comment at the margin
            return (np
                .negative(inner(x))
                .sum(
                ) + len(text) + (3 in {1, 2, 3})
        )

table = {
    "f": lambda x:
        x * 7, "g": lambda x: x * 8,
}
if True:
\tdef tabbed(x): return x * 9; "unreachable"
functions = [_Outer.Inner().f, *table.values(), tabbed]
'''


def test_awkward_layouts(tmp_path):
    functions = load(tmp_path / "awkward.py", AWKWARD)["functions"]
    for function, mark in zip(functions, (3, 7, 8, 9), strict=True):
        assert mark in constants(function)
        assert_same(gk.function(function)(X), function(X))


@pytest.mark.parametrize(
    "edited",
    [
        "def f(x):\n    y = x - 1\n    return y\n",
        "def f(x):\n    y = x + 2\n    return y\n",
        "def f(x):\n    y = x + 1\n    return x\n",
        "def f(x):\n    y = 1 + x\n    return y\n",
        "def f(x:\n",
        "",
    ],
)
def test_edited_file_is_no_source(tmp_path, edited):
    f = load(tmp_path / "edited.py", "def f(x):\n    y = x + 1\n    return y\n")["f"]
    (tmp_path / "edited.py").write_text(edited)
    with pytest.raises(gk.TraceError, match="not available"):
        gk.autograph.to_code(f)
    assert_same(gk.function(f)(X), X + 1)


def test_reloaded_file(tmp_path):
    for k in (1, 20):
        assert constants(load(tmp_path / "reloaded.py", f"f = lambda x: x + {k}\n")["f"]) == [k]


def test_code_that_has_lost_its_file_name(tmp_path):
    scope = load(tmp_path / "moved.py", "f = lambda x: x + 8\n")
    scope["__file__"], f = str(tmp_path / "moved.py"), scope["f"]
    f.__code__ = f.__code__.replace(co_filename="<dynamic-code>")
    assert constants(f) == [8]


def test_notebook_cell(monkeypatch):
    name, cell = "<ipython-input-7-abc>", "k = 3\nf = lambda x: x + 4\n"
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
    exec(compile(cell, name, "exec"), scope := {})
    assert constants(gk.function(scope["f"])) == [4]


def test_function_with_rewritten_assert():
    def f(x):
        assert x.ndim == 1, "a vector"
        return x + 5

    assert 5 in constants(f)


def test_command_line_source():
    command = "import graphkiln as gk\ndef f(x): return x + 6\nprint(gk.autograph.to_code(f))"
    assert "x + 6" in subprocess.check_output([sys.executable, "-c", command], text=True)


def test_a_function_without_source_may_first_be_met_inside_a_branch():
    double = eval("lambda x: x * 2")

    def doubled_if_positive(x):
        return double(x) if x > 0 else x

    compiled = gk.function(doubled_if_positive)
    assert [compiled(np.float64(x)) for x in (3, -3)] == [6, -3]
