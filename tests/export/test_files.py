"""The kinds of file that an export writes, and how they are linked."""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.errors import CodegenError
from support.c_programs import concrete, f32, run_c, sh
from support.tools import needs

needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")


def lookup_in(table):
    return concrete(lambda i: np.sin(table[i]), gk.TensorSpec([], gk.int64))


@needs("cc", "nm")
def test_two_models_link_into_one_program_with_no_linker_at_export(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        patch.setitem(sys.modules, "ziglang", None)
        for name, scale in (("one", 1), ("two", 2)):
            function = lookup_in(np.arange(50000, dtype=np.float32) * scale)
            gk.export({name: function, f"{name}_again": function}, f"lib{name}.a", name=name)
    listed = sh("nm", "-g", "libone.a").decode().split()
    assert sorted(x for x in listed[1:] if len(x) > 1 and not x.startswith("0")) == [
        *("one", "one_again", "one_again_workspace_bytes", "one_workspace_bytes")
    ]
    body = """
        float a, b;
        for (int64_t i = 1; i < 50000; i += 49998) {
            if (one(&i, &a, NULL) || two_again(&i, &b, NULL)) return 1;
            printf("%.4f %.4f ", a, b);
        }
    """
    expected = "".join(f"{np.sin(x):.4f} " for x in (1, 2, 49999, 99998))
    assert run_c(["one", "two"], body, "-L.", "-lone", "-ltwo").decode() == expected


def test_equal_weights_are_held_once():
    table = np.linspace(0, 1, 30000, dtype=np.float32)
    alone = gk.export(lookup_in(table), "f.o", name="f").needs
    both = gk.export({"f": lookup_in(table), "g": lookup_in(table.copy())}, "f.o").needs
    assert table.nbytes < alone.flash_bytes < both.flash_bytes < alone.flash_bytes + 1000


def test_without_any_linker_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(CodegenError, match=r"(?s)no cc or .*pip install ziglang.*\.o"):
        gk.export(concrete(np.negative, f32(2)), "f.so", name="f")
    assert not list(tmp_path.iterdir())


@needs_zig
def test_zig_links_where_the_system_cannot(monkeypatch):
    monkeypatch.setenv("PATH", "")
    gk.export(lookup_in(np.arange(9.0)), "libf.so", name="f")
    out, library = ctypes.c_double(), ctypes.CDLL(os.path.abspath("libf.so"))
    assert library.f(ctypes.byref(ctypes.c_int64(-1)), ctypes.byref(out), None) == 0
    assert out.value == pytest.approx(np.sin(8), rel=1e-15)


def network(x):
    return np.tanh(x @ x.T) @ x


@pytest.mark.slow
@needs_zig
@needs("llvm-nm", "llvm-readobj")
@pytest.mark.parametrize(
    ("suffix", "target", "kind"),
    [
        (".dylib", None, "Mach-O arm64"),
        (".dylib", "macos-x86-64", "Mach-O 64-bit x86-64"),
        (".dylib", "ios-arm64", "Mach-O arm64"),
        (".dll", None, "COFF-x86-64"),
        (".dll", "windows-arm64", "COFF-ARM64"),
        (".so", "android-arm64", "elf64-littleaarch64"),
        (".wasm", None, "WASM"),
    ],
)
def test_other_systems_get_their_own_formats(suffix, target, kind, tmp_path):
    function = concrete(network, f32("n", 40))
    target = gk.export(function, f"net{suffix}", target=target).needs.target
    assert f"Format: {kind}" in sh("llvm-readobj", "-h", f"net{suffix}").decode()
    assert b"network_workspace_bytes" in Path(f"net{suffix}").read_bytes()
    assert Path("net.lib").exists() == (suffix == ".dll")
    (tmp_path / "again").mkdir()
    gk.export(function, f"again/net{suffix}", target=target)
    assert Path(f"again/net{suffix}").read_bytes() == Path(f"net{suffix}").read_bytes()
    gk.export(function, "net.a", target=target)
    assert b"network_workspace_bytes in network.o" in sh("llvm-nm", "--print-armap", "net.a")


@pytest.mark.parametrize(
    ("file", "target"), [("f.so", "cortex-m4"), ("f.dll", "aarch64"), ("f.so", "wasm32")]
)
def test_a_suffix_that_does_not_fit_the_target_is_refused(file, target):
    with pytest.raises(ValueError, match=f"for {target} its name must end in .o or .a"):
        gk.export(concrete(network, f32(2, 2)), file, target=target)


MODEL = """
import numpy as np, graphkiln as gk
w = np.linspace(-1, 1, 90000, dtype=np.float32).reshape(300, 300)
calls = gk.Variable(0)
def f(x):
    calls.assign_add(1)
    gk.print(calls)
    y = np.tanh(x @ w)
    for i in range(3):
        y = np.sort(y + np.sin(y @ w), 0)
    return y[y > 0]
f = gk.function(f).get_concrete_function(gk.TensorSpec([None, 300]))
for name in ("f.a", "f.so"):
    gk.export(f, name, capacity=99, threads=2)
"""


@pytest.mark.slow
@needs("cc")
def test_the_same_input_gives_the_same_bytes(tmp_path):
    for seed in "12":
        (folder := tmp_path / f"folder{seed}").mkdir()
        (folder / "model.py").write_text(MODEL)
        sh(sys.executable, "model.py", cwd=folder, env={**os.environ, "PYTHONHASHSEED": seed})
    for name in ("f.a", "f.so", "f.h"):
        assert Path("folder1", name).read_bytes() == Path("folder2", name).read_bytes()


def test_a_header_that_somebody_wrote_is_kept():
    function = concrete(lambda x: x + 1, f32(2))
    for _ in range(2):
        gk.export(function, "ours.o", name="ours")
    Path("filter.h").write_text("void tune(void);\n")
    with pytest.raises(FileExistsError, match=r"filter\.h, which graphkiln did not write"):
        gk.export(function, "filter.o", name="filter")
    assert Path("filter.h").read_text() == "void tune(void);\n" and not Path("filter.o").exists()


def test_a_list_that_needs_a_capacity_is_refused_with_its_own_lines():
    def doublings(x):
        rows = []
        while x.sum() < 100:
            x = 2 * x
            rows.append(x)
        return np.array(rows)

    with pytest.raises(gk.TraceError, match="returns an array whose size") as caught:
        gk.export(concrete(doublings, f32(2)), "rows.o")
    first = doublings.__code__.co_firstlineno
    assert all(first < place.line <= first + 5 for _, place in caught.value.obstacles)
