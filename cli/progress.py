"""A line on a terminal that says which step of a long compile is running."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO, cast

from graphkiln.ir.steps import watching

_PATIENCE, _TICK = 1.0, 0.1
# Steps with less than this between them are one piece of work.
_LONGEST_GAP = 0.5


@contextmanager
def showing_progress() -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield
        return
    line = _StatusLine(sys.stderr)
    with watching(line.step), redirect_stderr(cast(TextIO, line)):
        yield


class _StatusLine:
    """It stands in for the stream, to get out of the way of whatever else is written."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.RLock()
        self._steps: list[str] = []
        self._began = self._paused = -math.inf
        self._shown = ""
        self._is_line_free = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._lock:
            if text:
                self._show("")
                self._is_line_free = str(text).endswith("\n")
            return self._stream.write(text)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        if not self._steps and time.monotonic() - self._paused > _LONGEST_GAP:
            self._began = time.monotonic()
        self._steps.append(name)
        done = threading.Event()
        ticker = threading.Thread(target=self._tick, args=(done,), daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()
            with self._lock:
                self._steps.pop()
                self._paused = time.monotonic()
                self._update()

    def _tick(self, done: threading.Event) -> None:
        self._update()
        while not done.wait(_TICK):
            self._update()

    def _update(self) -> None:
        with self._lock:
            seconds = time.monotonic() - self._began
            is_due = self._steps and self._is_line_free and seconds >= _PATIENCE
            self._show(f"Compiling: {self._steps[-1]} ({seconds:.1f} s)" if is_due else "")

    def _show(self, text: str) -> None:
        if text != self._shown:
            self._stream.write(f"\r\x1b[K{text}")
            self._stream.flush()
            self._shown = text
