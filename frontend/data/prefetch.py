"""Runs the earlier stages of a pipeline on a thread of their own, ahead of the reader."""

from __future__ import annotations

import sys
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from graphkiln.frontend.data.blocks import Blocks, Key
from graphkiln.frontend.data.stages import Downstream
from graphkiln.frontend.state import access

# A thread cannot be stopped inside the user's code. It then ends when that returns.
_PATIENCE_SECONDS = 1.0


@dataclass(eq=False)
class Prefetch(Downstream):
    depth: int

    def blocks(self, key: Key, size: int) -> Blocks:
        worker = _Worker(self.source.blocks(key, size), self.depth)
        worker.start()
        try:
            while (block := worker.take()) is not None:
                yield block
        finally:
            worker.stop()


class _Worker(threading.Thread):
    """It does not refer to its reader, and takes no lock, so collecting the reader can stop it."""

    def __init__(self, blocks: Blocks, depth: int) -> None:
        super().__init__(name="graphkiln-prefetch", daemon=True)
        self._blocks = blocks
        self._depth = depth
        self._is_wanted = True
        # Those of the reader, when it last asked.
        self._holds = access.waiting.holds
        # Blocks, and last of all None or an exception.
        self._made: SimpleQueue[Any] = SimpleQueue()
        self._taken: SimpleQueue[None] = SimpleQueue()

    def run(self) -> None:
        try:
            access.waiting.holds = self._holds
            with closing(self._blocks):
                for count, block in enumerate(self._blocks, 1):
                    self._made.put(block)
                    if count >= self._depth:
                        self._taken.get()
                    if not self._is_wanted:
                        break
                    access.waiting.holds = self._holds
        except BaseException as error:
            self._made.put(error)
        else:
            self._made.put(None)

    def take(self) -> Any:
        self._holds = access.waiting.holds
        while self.is_alive() or not self._made.empty():
            with suppress(Empty):
                outcome = self._made.get(timeout=_PATIENCE_SECONDS)
                break
        else:
            raise RuntimeError("an iterator that prefetches cannot be used after a fork")
        if isinstance(outcome, BaseException):
            raise outcome
        self._taken.put(None)
        return outcome

    def stop(self) -> None:
        self._is_wanted = False
        self._taken.put(None)
        if threading.current_thread() is not self and not sys.is_finalizing():
            self.join(_PATIENCE_SECONDS)
