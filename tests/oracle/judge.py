"""Has programs run in another process, so that a crash or a hang is one more finding."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

EVERY_PROGRAM = ("jit", "loaded", "exported")
# The ways that cost too much for every program, and of how many programs one takes each.
SAMPLED = {"fenced": 16, "retraced": 32, "linked": 64, "upstream": 32}
ALL_WAYS = (*EVERY_PROGRAM, *SAMPLED)
# For a deadlock, which takes no CPU time.
_LONGEST_WAIT = 900


def ways_for(number):
    sampled = (way for k, (way, period) in enumerate(SAMPLED.items()) if number % period == k)
    return (*EVERY_PROGRAM, *sampled)


class Verdict(NamedTuple):
    """`ways` has each one's `status`, `message` and `seconds`."""

    ways: dict
    facts: dict

    def having(self, status):
        return {way: x["message"] for way, x in self.ways.items() if x["status"] == status}


class Judge:
    """`sources` is a folder with another graphkiln, and `objects` one for compiled code.

    A way may take `seconds` of CPU time.
    """

    def __init__(self, sources=None, seconds=60, objects=""):
        self._seconds, self._process = seconds, None
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "log")
        paths = (sources, Path(__file__).parents[1], os.environ.get("PYTHONPATH"))
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(x) for x in paths if x),
            "ORACLE_OBJECTS": str(objects),
            "PYTHONHASHSEED": "0",
            "GRAPHKILN_CACHE": "0",
            "GRAPHKILN_THREADS": "3",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()
        self._folder.cleanup()

    def _start(self):
        command = [sys.executable, "-m", "oracle.worker", self._folder.name]
        with self._log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(
                command, **pipes, env=self._environment, text=True, cwd=self._folder.name
            )
        self._answers = queue.SimpleQueue()
        threading.Thread(
            target=_listen, args=(self._process.stdout, self._answers), daemon=True
        ).start()

    def _stop(self):
        if process := self._process:
            self._process = None
            process.kill()
            process.stdin.close()
            return process.wait()
        return None

    def _answer(self):
        """If the worker dies or waits forever, what is known of that."""
        try:
            if line := self._answers.get(timeout=_LONGEST_WAIT):
                return json.loads(line)
            status = self._process.wait()
        except queue.Empty:
            status = -signal.SIGPROF
        self._stop()
        what = "hangs" if status == -signal.SIGPROF else f"crashes with the status {status}"
        return {
            "status": "failed",
            "message": f"{what}\n{self._log.read_text()[:1500]}",
            "seconds": 0,
        }

    def verdict(self, source, ways=EVERY_PROGRAM):
        found = {}
        while left := [way for way in ways if way not in found]:
            if not self._process:
                self._start()
            request = {"source": source, "ways": left, "seconds": self._seconds}
            print(json.dumps(request), file=self._process.stdin, flush=True)
            for way in left:
                found[way] = self._answer()
                if not self._process:
                    break
        facts = self._answer() if self._process else {}
        if "status" in facts:
            found[ways[-1]], facts = facts, {}
        return Verdict(found, facts)

    def failure(self, source, way):
        """What goes wrong in one way, if anything."""
        ways = ["jit", way] if way == "exported" else [way]
        return self.verdict(source, ways).having("failed").get(way)


def _listen(pipe, answers):
    with pipe:
        for line in pipe:
            answers.put(line)
    answers.put("")
