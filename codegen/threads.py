"""How many threads one call may use in this process."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

MAX_THREADS = 1024


def thread_count() -> int:
    if setting := os.environ.get("GRAPHKILN_THREADS", "").strip():
        if not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
            raise ValueError(
                f"GRAPHKILN_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}"
            )
        return int(setting)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = min(len(affinity(0)) if affinity else os.cpu_count() or 1, MAX_THREADS)
    # This is how Dask and joblib give each worker its share. It may list one for each level.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if share.isdecimal() and int(share):
        return min(int(share), cores)
    return 1 if _is_worker() else cores


def _is_worker() -> bool:
    """Whether `multiprocessing` started this process. It does not tell how many others it did."""
    module = sys.modules.get("multiprocessing.process")
    # A spawned child imports the main module before it knows its parent.
    return bool(module and module.parent_process()) or "--multiprocessing-fork" in sys.orig_argv


def in_forked_workers(action: Callable[[], object]) -> None:
    """Have it done in each child that `multiprocessing` forks, once `thread_count` is its own."""

    def after_any_fork() -> None:
        if module := sys.modules.get("multiprocessing.util"):
            module.register_after_fork(action, lambda registered: registered())

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_any_fork)
