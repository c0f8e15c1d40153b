"""The commands on a saved model, whose source is gone."""

import ctypes

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.cli.main import main
from support.tools import needs

W = np.arange(18, dtype=np.float32).reshape(3, 6)
X = np.float32([[1, 0, 2], [0, -1, 0]])


class Model(gk.Module):
    def __init__(self):
        self.w = gk.Variable(W, name="kernel\x1b[2J")

    @gk.function(input_signature=[gk.TensorSpec(["batch", 3])])
    def predict(self, x):
        return {"scores": gk.nn.relu(x @ self.w)}

    @gk.function(input_signature=[])
    def total(self):
        return gk.reduce_sum(self.w)


@pytest.fixture
def graphkiln(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Model()
    gk.saved_model.save(model, "m", {"serving_default": model.predict, "sum": model.total})
    gk.saved_model.save(model, "unnamed")
    np.savetxt("x.csv", X, delimiter=",")

    def run(*words, status=0):
        result = CliRunner().invoke(main, words)
        assert result.exit_code == status, result.output
        return result.output

    return run


def test_show(graphkiln):
    text = graphkiln("show", "m")
    lines = [
        "Signature serving_default",
        "input  x: float32[batch, 3]",
        "scores: float32[batch, 6]",
    ]
    lines += [
        "matmul 1",
        "Signature sum",
        "Variables: 1, 72 bytes",
        r"kernel\x1b[2J: float32[3, 6]",
    ]
    assert [line for line in lines if line not in text] == []
    assert graphkiln("show", "--dir", "m", "--tag_set", "serve") == text
    assert "predict(x=float32[batch, 3])" in graphkiln("show", "--dir", "m", "--all")
    assert "matmul" not in graphkiln("show", "m", "--signature_def", "sum")


def test_show_a_python_function(graphkiln, tmp_path):
    (tmp_path / "source.py").write_text("def f(a, b):\n    return a + b, a\n")
    text = graphkiln("show", "source.py:f", "--arg", "i8[n]", "--arg", "2")
    assert "input  a: int8[n]" in text and "output output_1: int8[n]" in text


def test_run(graphkiln):
    graphkiln("run", "m", "--arg", "x.csv", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(X @ W, 0), strict=True)
    assert graphkiln("run", "m:sum") == "output_0: 153.\n"
    assert graphkiln("run", "unnamed:total") == "153.\n"


def test_dump_takes_the_signature_or_narrows_it(graphkiln):
    assert '["batch"]' in graphkiln("dump", "m", "--stage", "graph")
    assert "tensor<8x6xf32>" in graphkiln("dump", "m", "--stage", "graph", "--arg", "f32[8,3]")
    assert "graph.matmul" in graphkiln("dump", "unnamed:predict", "--stage", "optimized")


@needs("cc")
def test_compile(graphkiln, tmp_path):
    graphkiln("compile", "m", "--arg", "f32[2,3]", "-o", "libm.so")
    scores, workspace = np.empty((2, 6), np.float32), np.empty(1 << 20, np.uint8)
    start = workspace[-workspace.ctypes.data % 64 :]
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (X, scores, start))
    assert ctypes.CDLL(tmp_path / "libm.so").predict(*pointers) == 0
    np.testing.assert_array_equal(scores, np.maximum(X @ W, 0))


def test_compile_all_signatures(graphkiln, tmp_path):
    graphkiln("compile", "m", "--all", "--name", "net", "-o", "net.o")
    header = (tmp_path / "net.h").read_text()
    assert "int net_serving_default(" in header and "int net_sum(" in header


def test_mistakes(graphkiln, tmp_path):
    assert "with one of: predict, total" in graphkiln("run", "unnamed", status=1)
    assert "no signature or function 'x'" in graphkiln("run", "m:x", status=1)
    assert "no such file or folder" in graphkiln("show", "gone", status=1)
    assert "expected" in graphkiln("dump", "m", "--stage", "graph", "--arg", "f32[2,4]", status=1)
    (weights,) = (tmp_path / "m").glob("*.safetensors")
    weights.write_bytes(b"")
    assert graphkiln("show", "m", status=1).startswith(f"Error: m/{weights.name}: it is truncated")


def test_text_takes_the_dtypes_of_saved_graphs_at_any_depth(graphkiln, tmp_path):
    model = gk.Module()
    model.offset = gk.Variable(1.0)
    model.total = gk.function(lambda d, k: d["x"].sum() + d["pair"][0] * d["pair"][1] * k)
    for size in 2, 3:
        model.total({"x": np.ones(size, np.float32), "pair": (X[0], X[1])}, X[0])
    gk.saved_model.save(model, "nested")
    (tmp_path / "d.json").write_text('{"pair": [[1, 2, 3], [4, 5, 6]], "x": [1, 2]}')
    (tmp_path / "k.csv").write_text("1,1,2")
    assert "[ 7. 13. 39.]" in graphkiln("run", "nested:total", "--arg", "d.json", "--arg", "k.csv")
    (tmp_path / "k.csv").write_text("1,1,1e60")
    text = graphkiln("run", "nested:total", "--arg", "d.json", "--arg", "k.csv", status=1)
    assert "k.csv holds values that k's dtype, float32, cannot" in text
    assert "  offset: float32[]" in graphkiln("show", "nested")
