"""The commands, as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import commands
from support.tools import needs

MODEL = """\
import numpy as np
import graphkiln as gk

print("loading")

def dense(x, w, scale=1):
    return np.maximum(x @ w, 0) * scale

def stats(data):
    return {"total": data["a"].sum(), "both": (data["a"] + data["b"], 7)}

@gk.function(input_signature=[gk.TensorSpec([None, 2], gk.float32)])
def halve(x):
    return x / 2

def pick(x, i):
    return x[i]

def misspelt(x):
    return np.sum(y)

def positive(x):
    return x[x > 0]

rate = 0.5
"""
X, W = np.arange(6.0).reshape(2, 3) - 2, np.arange(6.0).reshape(3, 2)
DENSE = ("model.py:dense", "--arg", "f32[n,3]", "--arg", "f32[3,2]")
STAGES = ("python", "graph", "optimized", "kernel", "loops", "llvm", "asm")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("model.py").write_text(MODEL)
    Path("broken.py").write_text("def f(x:\n    return x\n")
    Path("script.py").write_text("import sys\nsys.exit(0)\n")
    Path("bad.mlir").write_text("module {\n  nonsense\n}\n")
    np.save("x.npy", X)
    np.savez("w.npz", W)
    yield
    sys.modules.pop("model", None)


def invoke(*arguments, **options):
    return commands.invoke(arguments, catch_exceptions=False, **options)


def output_of(*arguments, **options):
    result = invoke(*arguments, **options)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_python_dash_m_keeps_results_and_progress_apart():
    command = [sys.executable, "-m", "graphkiln", "run", "model:dense", "--arg", "x.npy"]
    done = subprocess.run([*command, "--arg", "w.npz"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "loading\n")
    assert done.stdout == f"{np.maximum(X @ W, 0)}\n"


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("out.npy", np.load),
        ("out.npz", lambda name: dict(np.load(name))["out0"]),
        ("out.csv", lambda name: np.loadtxt(name, delimiter=",")),
        ("out.json", lambda name: json.loads(Path(name).read_text())),
    ],
)
def test_run_saves_its_result(name, load):
    arguments = ("--arg", "x.npy", "--arg", "scale=-0.5", "--arg", "w.npz")
    assert output_of("run", "model.py:dense", *arguments, "-o", name) == ""
    np.testing.assert_array_equal(load(name), np.maximum(X @ W, 0) * -0.5)


def test_run_takes_and_names_structures():
    Path("data.json").write_text('{"a": [1, 2], "b": [0.5, 0.25]}')
    printed = output_of("run", "model.py:stats", "--arg", "data.json")
    assert printed == "total: 3\nboth.0: [1.5  2.25]\nboth.1: 7\n"


def test_text_takes_the_type_in_a_signature():
    Path("row.csv").write_text("a;b\n1;2,5\n")
    output_of("run", "model.py:halve", "--arg", "row.csv", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.float32([[0.5, 1.25]]), strict=True)


def test_a_signature_needs_no_types():
    assert "tensor<?x2xf32" in output_of("dump", "model.py:halve", "--stage", "graph")


def test_all_stages_are_dumped_and_read_back():
    printed = output_of("dump", *DENSE, "--stage", "all")
    assert output_of("dump", *DENSE, "--stage", "all", "-o", "a/b") == ""
    files = {path.stem: path for path in Path("a/b").iterdir()}
    assert sorted(files) == sorted(STAGES)
    texts = {stage: files[stage].read_text() for stage in STAGES}
    assert all(text in printed for text in texts.values())
    for stage in STAGES[1:5]:
        assert output_of("opt", str(files[stage])) == texts[stage]
    for start, stop in [("graph", "optimized"), ("optimized", "kernel"), ("kernel", "loops")]:
        assert output_of("opt", str(files[start]), "--to", stop) == texts[stop]
    assert output_of("opt", "-", "--to", "llvm", input=texts["loops"]) == texts["llvm"]
    assert output_of("opt", str(files["graph"]), "--to", "asm") == texts["asm"]


def test_opt_runs_the_passes_it_is_given():
    Path("waste.py").write_text("import numpy as np\ndef f(x):\n    np.sin(x)\n    return -x\n")
    graph = output_of("dump", "waste.py:f", "--arg", "f64[4]", "--stage", "graph")
    assert "graph.sin" in output_of("opt", "-", "--pass", "fold", input=graph)
    assert "graph.sin" not in output_of(
        "opt", "-", "--pass", "fold", "--pass", "prune", input=graph
    )


def test_avx512_code_uses_its_wide_registers():
    arguments = ("model.py:dense", "--arg", "f32[64,64]", "--arg", "f32[64,64]", "--stage", "asm")
    assert "zmm" in output_of("dump", *arguments, "--target", "x86-64-v4")
    assert "zmm" not in output_of("dump", *arguments, "--target", "x86-64-v3")


@needs("cc")
def test_compile_writes_a_library_and_its_header():
    report = output_of("compile", *DENSE, "-o", "libnet.so", "--name", "net")
    assert [line.split()[0] for line in report.splitlines()] == [
        "target",
        "flash",
        "workspace",
        "stack",
    ]
    assert Path("libnet.so").read_bytes().startswith(b"\x7fELF")
    declaration = (
        "int net(int64_t n, const float *x, const float *w, float *out0, void *workspace);"
    )
    assert declaration in Path("net.h").read_text()


def test_compile_takes_a_capacity_threads_and_a_cpu():
    source = "model.py:positive", "--arg", "f32[9]", "--capacity", "5", "-o", "positive.a"
    output_of("compile", *source, "--threads")
    assert "#define POSITIVE_OUT0_CAPACITY 5" in Path("positive.h").read_text()
    assert "positive_destroy" in Path("positive.h").read_text()
    output_of(
        "compile", *source, "--target", "cortex-m4", "--cpu", "cortex-m7", "--float-abi", "soft"
    )
    assert "eabi, CPU cortex-m7" in Path("positive.h").read_text()


def test_targets_are_listed():
    names = [line.split()[0] for line in output_of("targets").splitlines()]
    assert {"host", "x86-64", "x86-64-v3", "x86-64-v4", "aarch64"} <= set(names)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run model.py", "file.py:function"),
        ("run absent.py:f", "no file absent.py"),
        ("run absent:f", "no module 'absent'"),
        ("run model.py:dens", "Did you mean 'dense'"),
        ("run model.py:rate", "not a function"),
        ("run broken.py:f", "broken.py:1"),
        ("run script.py:f", "__main__"),
        ("run model.py:dense --arg x.npy", "missing a required argument: 'w'"),
        ("run model.py:halve --arg absent.npy", "absent.npy: No such file"),
        ("run model.py:halve --arg x.pkl", "not a type"),
        ("run model.py:halve --arg f32[2,2]", "needs values"),
        ("run model.py:misspelt --arg x.npy", "model.py:20: return np.sum(y)"),
        ("run model.py:dense --arg x.npy --arg x.npy -o kept.npy", "model.py:7"),
        ("run model.py:pick --arg x.npy --arg 5 -o kept.npy", "IndexError"),
        ("run model.py:pick --arg x.npy --arg 0 -o out.txt", "must end in .npy"),
        ("run model.py:pick --arg x.npy --arg 0 -o absent/out.npy", "absent/out.npy: No such"),
        ("dump model.py:halve --stage nonsense", "'optimized'"),
        ("dump model.py:halve --stage asm --target z80", "'aarch64'"),
        ("dump model.py:halve --stage all -o kept.npy", "kept.npy: File exists"),
        ("dump model.py:positive --arg f33[2] --stage graph", "'f33' is not a dtype"),
        ("dump model.py:positive --arg f32[-1] --stage graph", "not '-1'"),
        ("opt bad.mlir", "bad.mlir"),
        ("opt x.npy", "not a text file"),
        ("opt bad.mlir --pass nonsense", "'nonsense' is not one of"),
        ("compile model.py:positive --arg f32[4] -o kept.o", "model.py:23"),
        ("compile model.py:halve -o kept.so --name int", "--name"),
        ("compile model.py:halve -o kept.exe", "must end in one of .o, .a, .so"),
        ("compile model.py:halve -o kept.so --target cortex-m4", "must end in .o or .a"),
        ("compile model.py:halve -o kept.o --threads many", "'many' is not a valid integer"),
        ("compile model.py:halve -o kept.o --capacity 0", "capacity must be a whole number"),
        ("compile model.py:halve -o kept.o --name folder", "folder.h: Is a directory"),
    ],
)
def test_a_mistake_gets_a_few_lines_and_changes_no_file(command, message):
    for name in ("kept.npy", "kept.so", "kept.o"):
        Path(name).write_text("earlier")
    Path("folder.h").mkdir()
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    result = invoke(*command.split(), env={"PATH": "", "CC": ""})
    assert result.exit_code != 0
    assert result.stdout == ""
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert len(result.stderr.splitlines()) <= 7
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_a_function_without_a_signature_takes_its_arguments():
    assert output_of("run", "builtins:max", "--arg", "3", "--arg", "5").strip() == "5"
