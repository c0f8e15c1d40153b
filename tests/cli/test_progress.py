"""Progress, as a terminal gets it."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

SOURCE = """\
import time

from graphkiln.lowering.pipeline import PASSES

def slowly(module, target, fuse=PASSES["fuse"].transform):
    time.sleep(1.4)
    print("meanwhile")
    time.sleep(0.3)
    return fuse(module, target)

PASSES["fuse"] = PASSES["fuse"]._replace(transform=slowly)

def slow(x):
    return x + 1
"""
ERASE = "\r\x1b[K"


def on_a_terminal(*arguments, **options):
    """What goes to standard output, and what goes to the terminal at standard error."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    environment = {**os.environ, "TERM": "xterm", **options.pop("env", {})}
    command, shown = [sys.executable, *arguments], b""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=environment, **options
    ) as process:
        os.close(theirs)
        with suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
        os.close(ours)
        output = process.stdout.read()
    assert process.returncode == 0, shown
    return output.decode(), shown.decode()


def test_a_long_compile_shows_its_step_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "m.py").write_text(SOURCE)
    command = ("-m", "graphkiln", "run", "m.py:slow", "--arg", "1")
    piped = subprocess.Popen(
        [sys.executable, *command], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    output, shown = on_a_terminal(*command, cwd=tmp_path)
    assert (output, piped.communicate()) == ("2\n", (b"2\n", b"meanwhile\n"))
    seconds = [float(x) for x in re.findall(r"Compiling: fuse \((.*?) s\)", shown)]
    assert len(seconds) > 1 and min(seconds) >= 1
    assert [line.rpartition(ERASE)[2] for line in shown.split("\r\n")] == ["meanwhile", ""]


@pytest.mark.full
def test_the_examples_download_shows_progress(tmp_path):
    pytest.importorskip("huggingface_hub")
    example = Path(__file__).parents[2] / "examples/gpt2.py"
    script = f"import runpy; runpy.run_path({str(example)!r})['load']()"
    environment = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_DISABLE_PROGRESS_BARS": "0"}
    _, shown = on_a_terminal("-c", script, env=environment)
    assert re.search(r"model\.safetensors.*\d+%", shown)
