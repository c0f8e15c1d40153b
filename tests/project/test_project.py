"""What holds for the package as a whole: its imports, its needs and its wheel."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import graphkiln as gk

ROOT = Path(__file__).parents[2]
SERVE_EXTRA = ("starlette", "uvicorn", "orjson", "prometheus_client")
MAY_IMPORT = {
    "ir": set(),
    "lowering": {"ir"},
    "codegen": {"ir", "llvmlite"},
    "frontend": {"ir", "lowering", "codegen"},
    "training": {"ir", "frontend"},
    "formats": {"ir", "lowering", "codegen", "frontend", "training"},
    "viewer": {"ir", "lowering", "codegen", "frontend"},
    "serving": {"ir", "codegen", "frontend", "formats", *SERVE_EXTRA},
    "cli": {"ir", "lowering", "codegen", "frontend", "formats", "viewer", "serving", "click"},
}


def imported_parts(path):
    """The parts of this package, and the other packages, that a file imports anywhere."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield (prefix + alias.name).removeprefix("graphkiln.").partition(".")[0]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    allowed = MAY_IMPORT[folder] | {folder, "numpy"} | sys.stdlib_module_names
    imports = {
        (str(path.relative_to(ROOT)), part)
        for path in (ROOT / folder).rglob("*.py")
        for part in imported_parts(path)
    }
    assert imports
    assert {(path, part) for path, part in imports if part not in allowed} == set()


def imported_on_loading(path):
    """A dotted name for each thing, with its module, that the file's top level imports."""
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_file_needs_itself_in_order_to_load():
    paths = (path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py"))
    parts = {path: ("graphkiln", *path.relative_to(ROOT).with_suffix("").parts) for path in paths}
    files = {".".join(x).removesuffix(".__init__"): path for path, x in parts.items()}
    needs = {
        name: {x if x in files else x.rpartition(".")[0] for x in imported_on_loading(path)}
        for name, path in files.items()
    }
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("graphkiln.ir.core") < order.index("graphkiln.cli.main")


def test_importing_loads_neither_llvmlite_nor_click(tmp_path):
    loaded = python("-c", "import sys, graphkiln; print(*sys.modules)", cwd=tmp_path).split()
    assert {"graphkiln", "llvmlite", "click"}.intersection(loaded) == {"graphkiln"}


def test_the_jit_needs_no_c_compiler(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np, graphkiln as gk\n"
        "print(gk.function(lambda x: np.exp(x - 1) @ x)(np.ones(3)))\n"
    )
    assert python(script, env={**os.environ, "PATH": "", "CC": ""}) == "3.0\n"


def test_the_wheel_holds_the_source_tree_and_nothing_else(tmp_path):
    # A copy, since a stale build/ folder would put deleted files into the wheel.
    source = tmp_path / "source"
    junk = shutil.ignore_patterns(".*", "build", "dist", "__pycache__", "*.egg-info")
    shutil.copytree(ROOT, source, symlinks=True, ignore=junk)
    python("-c", "from setuptools import build_meta; build_meta.build_wheel('..')", cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.startswith(f"graphkiln-{gk.__version__}-")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [path.relative_to(source) for name in MAY_IMPORT for path in (source / name).rglob("*")]
    expected = {path.as_posix() for path in files if (source / path).is_file()}
    expected |= {path.name for path in (source / "src/graphkiln").iterdir() if path.is_file()}
    assert packed == {f"graphkiln/{name}" for name in expected}
