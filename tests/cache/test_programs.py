"""Cached programs do what freshly compiled ones do."""

import contextlib
import os
import runpy
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.cache import encoding
from graphkiln.codegen.targets import jit_target
from graphkiln.frontend.function import compilation
from graphkiln.ir.attributes import Number
from graphkiln.ir.graph import sources
from graphkiln.ir.recipes import Recorder, contiguous, follow
from graphkiln.ir.sizes import floordiv, maximum, symbol
from graphkiln.ir.steps import watching
from graphkiln.ir.types import F64, TensorType
from graphkiln.lowering.pipeline import PASSES

normal = np.random.default_rng(0).standard_normal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def watched(call):
    """The result, and which of the passes and LLVM it has needed."""
    steps = set()
    with watching(lambda name: steps.add(name) or contextlib.nullcontext()):
        result = call()
    return result, {"passes" if name in PASSES else name for name in steps} & {"passes", "LLVM"}


def miss_then_hit(call):
    cold, needed = watched(call)
    assert "passes" in needed
    warm, needed = watched(call)
    assert not needed
    np.testing.assert_array_equal(warm, cold, strict=True)
    return warm


def assert_hit(function, *arguments, **options):
    return miss_then_hit(lambda: gk.function(function, **options)(*arguments))


def with_constant_weights(function, x):
    """Each trace has copies of the captured arrays of its own, as each process would."""
    graph = gk.function(function).get_concrete_function(x).standalone_module()
    for op in graph.entry.body.ops:
        if op.kind is sources.constant:
            op.attrs = {"value": op.attrs["value"].copy()}
    return compilation.compile_graph(graph).run([x])[0]


def test_loops_prints_and_sizes_of_all_kinds_come_back(capsys):
    def program(x):
        while x.sum() < 100:
            x = x * 2
        gk.print("sum", x.sum())
        return np.exp(x[x > 20] / 50)

    x = np.arange(7.0)
    result = assert_hit(program, x, input_signature=[gk.TensorSpec([None], np.float64)])
    np.testing.assert_allclose(result, np.exp(np.array([24, 32, 40, 48]) / 50), rtol=1e-15)
    assert capsys.readouterr().err == "sum 168\n" * 2


def test_whatever_changes_the_code_changes_the_key(monkeypatch):
    x = np.arange(40.0)
    assert_hit(lambda x: x + 0.0, -x)
    assert np.signbit(assert_hit(lambda x: x + -0.0, -x)[0])
    assert assert_hit(lambda x: x + 1.0, x)[1] == 2
    assert assert_hit(lambda x: x - 1.0, x)[1] == 0
    assert assert_hit(lambda x: 1.0 - x, x)[2] == -1
    assert_hit(lambda x: x + 1.0, x[1:])
    assert_hit(lambda x: x + 1.0, x.astype(np.float32))
    assert_hit(lambda x: x + 1.0, x, fastmath=True)
    monkeypatch.setenv("GRAPHKILN_SOME_OPTION", "1")
    assert_hit(lambda x: x + 1.0, x)
    for change in ({"threads": 77}, {"l2_bytes": 1 << 17}):
        target = jit_target()._replace(**change)
        monkeypatch.setattr(compilation, "jit_target", lambda target=target: target)
        assert_hit(lambda x: x + 1.0, x)


def dense(weights):
    return lambda x: x @ (weights.T * 2), normal((8, 300), np.float32)


def thin(weights):
    return lambda x: x @ weights.T, normal(300, np.float32)


def winograd(weights):
    filter_ = np.resize(weights, (3, 3, 64, 64))
    return lambda x: gk.nn.conv2d(x, filter_, 1, "SAME").numpy(), normal((1, 8, 8, 64), np.float32)


def bytes_(weights):
    narrow = (np.resize(weights, (600, 400)) * 20).astype(np.int8)
    x = (normal((8, 600)) * 20).astype(np.int8)
    return lambda x: x.astype(np.int32) @ narrow.astype(np.int32), x


@pytest.mark.parametrize("model", [dense, thin, winograd, bytes_])
def test_weights_are_neither_stored_nor_mixed_up(model, folder):
    weights = normal((400, 300), np.float32)
    function, x = model(weights)
    result = miss_then_hit(lambda: with_constant_weights(function, x))
    np.testing.assert_allclose(result, function(x), rtol=0, atol=1e-3)
    assert max(path.stat().st_size for path in folder.iterdir()) < 60_000

    weights[20, 150] += 1
    function, x = model(weights)
    result, needed = watched(lambda: with_constant_weights(function, x))
    assert needed == {"passes"}
    np.testing.assert_allclose(result, function(x), rtol=0, atol=1e-3)


def test_only_small_arrays_are_kept_without_a_recipe():
    weights = normal((200, 200))
    recorder = Recorder([weights])
    with recorder.recording():
        turned, small, large = (
            contiguous(weights[::-1].T),
            weights[0] + 1,
            contiguous(weights.T + 1),
        )
    arrays = [turned[3:, ::-2], small[::3], weights[5], weights[:0]]
    recipes = recorder.recipes_for(arrays)
    assert sum(len(x) for _, x in recipes.steps if isinstance(x, bytes)) <= small.nbytes
    for again, array in zip(follow(recipes, [weights.copy()]), arrays, strict=True):
        np.testing.assert_array_equal(again, array, strict=True)
    assert recorder.recipes_for([large]) is None


def test_attributes_come_back_exactly():
    size = maximum(floordiv(symbol("n") * 3 + 1, 2), symbol("m")) * symbol("n") - 4
    values = (size, -0.0, True, 1, "1", None, 2**70, np.int8(3), "\ud83d\ude00\n", "\U0001f600")
    values += (TensorType((size, 2), np.dtype("u2")), ((), (1,)), Number(1 << 62, F64))
    again = encoding.decode(
        encoding.from_line(encoding.to_line(encoding.encode(values, None))), None
    )
    assert again == values and repr(again) == repr(values)
    assert again[0].symbols == {"m", "n"}


def test_errors_name_the_lines_that_the_source_has_now(tmp_path):
    source = "def pick(x, i, j):\n    first = x[i]\n{}    return first + x[j]\n"
    for name, gap, misses in (("old.py", "", True), ("new.py", "\n" * 5, False)):
        (tmp_path / name).write_text(source.format(gap))
        pick, steps = gk.function(runpy.run_path(str(tmp_path / name))["pick"]), []
        for indices, line in (([9, 0], 2), ([0, 9], 3 + len(gap))):
            with (
                watching(lambda x, steps=steps: steps.append(x) or contextlib.nullcontext()),
                pytest.raises(IndexError, match="index 9 is out of bounds") as caught,
            ):
                pick(np.ones(3), *map(np.array, indices))
            last = traceback.extract_tb(caught.tb)[-1]
            assert (last.filename, last.lineno) == (str(tmp_path / name), line)
        assert ("schedule" in steps) == misses


def test_damaged_entries_are_rebuilt(folder):
    def program(x):
        return np.cumsum(x * 3)

    assert_hit(program, np.arange(4))
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert assert_hit(program, np.arange(4)).tolist() == [0, 3, 9, 18]


PROGRAM = """
import sys, numpy as np, graphkiln as gk
{}

@gk.function
def program(x):
    while x[0, 0] < 3:
        x = np.tanh(x @ x) + x
    return x.sum()

x = np.ones((300, 300))
assert [program(x) for _ in range(3)] == [3 * x.size] * 3
heavy = "graphkiln.lowering graphkiln.codegen.compiler graphkiln.ir.text llvmlite.binding".split()
heavy.append("graphkiln.frontend.tensor.math")
print(*[name for name in heavy if name in sys.modules])
"""


def start(tmp_path, prelude="", **environment):
    script = tmp_path / f"program{len(prelude)}.py"
    script.write_text(PROGRAM.format(prelude))
    environment = {**os.environ, "GRAPHKILN_THREADS": "2", **environment}
    return subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, env=environment)


def loaded(process):
    output = process.communicate()[0].decode().split()
    assert process.returncode == 0
    return set(output)


def test_a_new_process_loads_neither_the_passes_nor_llvm(tmp_path, folder):
    rivals = [start(tmp_path, "#" * number, PYTHONHASHSEED=str(number)) for number in range(2)]
    assert "graphkiln.lowering" in set.union(*map(loaded, rivals))
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    links_by_itself = (sys.platform, os.uname().machine) == ("linux", "x86_64")
    assert loaded(start(tmp_path)) == (set() if links_by_itself else {"llvmlite.binding"})
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


LATE_OPS = """
from graphkiln.frontend.numpy_ops import registry as r
tables = r.FUNCTIONS, r.METHODS, r.PROPERTIES
early = [dict(table) for table in tables]
r.covered()
assert all(table[key] is old[key] for table, old in zip(tables, early) for key in old)
assert r.PROPERTIES == early[2] and len(r.FUNCTIONS) > len(early[0])
print(*(key for key in r.FUNCTIONS if key not in early[0] and not r._may_be_routine(key)), end="")
"""


def test_every_op_that_is_loaded_late_is_one_that_a_lookup_loads():
    assert subprocess.check_output([sys.executable, "-c", LATE_OPS], cwd="/") == b""


@pytest.mark.slow
@pytest.mark.parametrize("is_undated", [False, True])
def test_an_edit_to_the_compiler_is_a_miss_and_a_process_that_met_one_writes_nothing(
    tmp_path, folder, is_undated
):
    shutil.copytree(Path(gk.__file__).parent, tmp_path / "graphkiln")
    edit = f"open({str(tmp_path / 'graphkiln/lowering/work.py')!r}, 'a').write('# edited')"
    assert "graphkiln.lowering" in loaded(start(tmp_path, edit))
    assert not folder.exists()

    def install():
        for path in (tmp_path / "graphkiln").rglob("*.py") if is_undated else ():
            os.utime(path, (1, 1))

    install()
    assert "graphkiln.lowering" in loaded(start(tmp_path))
    assert "graphkiln.lowering" not in loaded(start(tmp_path))
    edited = tmp_path / "graphkiln/lowering/work.py"
    edited.write_text(edited.read_text().replace("# edited", "# EDITED"))
    install()
    assert "graphkiln.lowering" in loaded(start(tmp_path))


def test_bfloat16_constants_are_told_from_float16_ones():
    bits, x = np.arange(15_000, 15_600, dtype=np.uint16).reshape(30, 20), np.eye(30, dtype="f4")
    for half in (gk.float16, gk.bfloat16):
        weights = bits.view(half)
        result = miss_then_hit(lambda w=weights: with_constant_weights(lambda x: x @ w, x))
        np.testing.assert_array_equal(result, weights.astype("f4"))
