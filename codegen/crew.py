"""Threads that help with the jobs of one compilation, and end when there are none left."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress


class Crew:
    """Jobs gain only if they release the GIL."""

    def __init__(self, helpers: int) -> None:
        self._most = helpers
        self._helpers: list[threading.Thread] = []
        self._waiting: deque[tuple[Callable[[], object], ExitStack]] = deque()
        self._errors: list[BaseException] = []

    def add(self, job: Callable[[], object], resources: ExitStack) -> None:
        """Whoever takes the job closes `resources`, so an interrupt never frees what is in use."""
        self._waiting.append((job, resources.pop_all()))

    def call_for_help(self) -> None:
        if self._waiting and sum(x.is_alive() for x in self._helpers) < self._most:
            helper = threading.Thread(target=self._help, name="graphkiln compiler", daemon=False)
            with suppress(RuntimeError):  # No thread can be started, as during shutdown.
                helper.start()
                self._helpers.append(helper)
                _move_off_this_core(helper)

    def finish(self) -> None:
        """Join in, until all jobs are done."""
        try:
            self._work(discard=False)
        finally:
            self.dismiss()
        if self._errors:
            raise self._errors.pop()

    def dismiss(self) -> None:
        """Drop the jobs that wait, and wait for those that have begun."""
        self._work(discard=True)
        while self._helpers:
            self._helpers.pop().join()

    def _help(self) -> None:
        try:
            self._work(discard=False)
        except BaseException as error:
            self._errors.append(error)

    def _work(self, *, discard: bool) -> None:
        while True:
            try:
                job, resources = self._waiting.popleft()
            except IndexError:
                return
            with resources:
                if not discard:
                    job()


def _move_off_this_core(thread: threading.Thread) -> None:
    """Unless another is idle, Linux leaves a new thread here for longer than most jobs take."""
    if sys.platform == "linux" and thread.native_id and thread.is_alive():
        with suppress(OSError):
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(thread.native_id, allowed - {ctypes.pythonapi["sched_getcpu"]()})
            os.sched_setaffinity(thread.native_id, allowed)
