"""Beyond a limit each parser raises its own error, which states the limit, at little cost."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_each_excess_is_refused_under_caps_on_memory_and_time():
    command = [sys.executable, "-m", "parsers.excesses"]
    refusals = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
    assert refusals
    for limit, module, message in refusals:
        assert module.startswith("graphkiln.") and limit in message
