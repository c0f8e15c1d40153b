"""Runs a function of a test file in a new process, which may hang, fork, or take signals."""

import os
import subprocess
import sys


def run_alone(function, *arguments, timeout=240, **environment):
    """Give what it printed. It must end well."""
    path, name = function.__code__.co_filename, function.__name__
    script = f"import runpy; runpy.run_path({path!r})[{name!r}](*{arguments!r})"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
