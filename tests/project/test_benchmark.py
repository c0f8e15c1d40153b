"""The benchmark runs, fills its page, and notices a wrong result. Its times are not judged."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ADD = "add float32 4"


def run(*options, folder=ROOT / "benchmarks"):
    command = [sys.executable, folder / "run.py", "--quick", "--only", f"^{ADD}$", *options]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)


def test_a_wrong_result_fails_the_run_and_gets_no_time(tmp_path):
    folder, results = shutil.copytree(ROOT / "benchmarks", tmp_path / "copy"), tmp_path / "raw.json"
    with (folder / "peers/with_graphkiln.py").open("a") as peer:
        peer.write("\n\ndef add(x, y):\n    return x + y * 1.001\n")
    done = run("--peers", "graphkiln,numpy", "--results", results, folder=folder)
    assert done.returncode == 1
    assert f"Failed: {ADD}, graphkiln: differs from numpy" in done.stderr
    entries = json.loads(results.read_text())["speed"][ADD]
    assert entries["numpy"]["seconds"] > 0
    assert "seconds" not in entries["graphkiln"]


def test_partial_runs_are_merged_and_fill_the_page(tmp_path):
    page, results = Path(shutil.copy(ROOT / "docs/performance.md", tmp_path)), tmp_path / "raw.json"
    for options in (
        ("--peers", "numpy", "--sections", "limits,speed"),
        ("--peers", "graphkiln", "--sections", "speed,cold", "--page", page),
    ):
        done = run(*options, "--results", results)
        assert done.returncode == 0, done.stderr
    entries = json.loads(results.read_text())["speed"][ADD]
    ratio = f"{entries['numpy']['seconds'] / entries['graphkiln']['seconds']:.2f}x"
    text = page.read_text(encoding="utf-8")
    assert any(line.startswith(f"| {ADD} |") and ratio in line for line in text.splitlines())
    assert "| at least 2x | not measured | **no** |" in text
    assert "## Serving" in text
    assert f"{ratio} numpy" in page.with_suffix(".svg").read_text(encoding="utf-8")
