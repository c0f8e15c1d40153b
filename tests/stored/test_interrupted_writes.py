"""A kill or a full disk, at any step of any write, loses nothing that was there before."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import invoke
from support.mishaps import NEW, OLD

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /dev/full")

KINDS = ["SavedModel", "Cache"]
KINDS += [
    pytest.param(x, marks=pytest.mark.slow)
    for x in ("NewSavedModel", "Checkpoint", "Export", "Command")
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_mishap_at_each_step(kind, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    command = [sys.executable, "-B", "-m", "support.mishaps", kind, folder]
    environment = os.environ | {"GRAPHKILN_THREADS": "1", "GRAPHKILN_VERIFY": "0"}
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], env=environment)
    results = json.loads(printed)
    # An export's files are all written before the first is moved in, but are moved one by one.
    allowed = {OLD, NEW, "mixed"} if kind == "Export" else {OLD, NEW}
    for mishap in "kill", "fail", "fill":
        found = [found for name, _, found, *_ in results if name == mishap]
        assert {OLD, NEW} <= set(found) <= allowed
    assert sum(outcome == "killed" for _, outcome, *_ in results) >= 5
    for mishap, outcome, found, drafts, drafts_afterwards in results:
        assert outcome == "killed" or not drafts
        if mishap == "fill" and outcome == "failed":
            assert found == OLD
        if kind == "Cache":
            assert outcome != "failed"
        else:
            assert not drafts_afterwards
            assert outcome in ("killed", "failed") or found == NEW


def test_a_full_device_is_named(tmp_path):
    (link := tmp_path / "out.npy").symlink_to("/dev/full")
    result = invoke(["run", "numpy:arange", "--arg", "3", "-o", str(link)])
    assert result.exit_code == 1 and f"{link}: No space left" in result.stderr
