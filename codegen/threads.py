"""How many threads one call may use in this process."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress

MAX_THREADS = 1024

_followers: list[Callable[[int], object]] = []


def thread_count(pool_is_complete: bool = True) -> int:
    """The workers of a pool can be counted only once they have all been started."""
    threads = _share(pool_is_complete)
    for follower in _followers:
        follower(threads)
    return threads


def follow_share(follower: Callable[[int], object]) -> None:
    """Have it told the number of threads whenever that is worked out, as it is after a fork."""
    _followers.append(follower)


def _share(pool_is_complete: bool) -> int:
    if setting := os.environ.get("GRAPHKILN_THREADS", "").strip():
        if not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
            raise ValueError(
                f"GRAPHKILN_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}"
            )
        return int(setting)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = min(len(affinity(0)) if affinity else os.cpu_count() or 1, quota())
    if not _is_child():
        return cores
    # This is how Dask and joblib give each worker its share. It may list one for each level.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if share.isdecimal() and int(share):
        return min(int(share), cores)
    if not _is_in_a_pool():
        return cores
    return max(cores // (_count_workers() or cores), 1) if pool_is_complete else 1


def quota(groups: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> int:
    """The cores' worth of time that this process's control groups allow, rounded up."""

    def read(path: str) -> str:
        with suppress(OSError), open(path, errors="surrogateescape") as file:
            return file.read()
        return ""

    cores = MAX_THREADS
    for line in read(groups).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # A limit may be on any group above, and a container sees its own as the root.
        steps = group.rstrip("/").split("/")
        for depth in range(len(steps)):
            folder = "/".join([mount, controllers, *steps[: depth + 1]])
            match " ".join(read(f"{folder}/{name}") for name in names).split():
                case [time, period] if time.isdecimal() and period.isdecimal():
                    cores = min(cores, max(-(-int(time) // max(int(period), 1)), 1))
    return cores


def _is_child() -> bool:
    """Whether `multiprocessing` started this process."""
    module = sys.modules.get("multiprocessing.process")
    # A spawned child imports the main module before it knows its parent.
    return bool(module and module.parent_process()) or "--multiprocessing-fork" in sys.orig_argv


def _is_in_a_pool() -> bool:
    """A child that is still importing the main module may be, and does not know its task yet."""
    process = sys.modules["multiprocessing.process"].current_process()
    task = getattr(getattr(process, "_target", None), "__module__", None)
    is_importing = hasattr(process, "_inheriting")
    return is_importing or task in ("multiprocessing.pool", "concurrent.futures.process")


def _count_workers() -> int:
    """The children of our parent that were started as we were. 0 if the system does not tell."""

    def origin(process: str) -> tuple[bytes, bytes] | None:
        try:
            with open(f"/proc/{process}/stat", "rb") as stat:
                parent = stat.read().rpartition(b")")[2].split()[1]
            with open(f"/proc/{process}/cmdline", "rb") as command:
                # Spawned workers differ in the numbers of their pipes.
                return parent, command.read().translate(None, b"0123456789")
        except (OSError, IndexError):
            return None

    if (own := origin("self")) is None:
        return 0
    return sum(origin(name) == own for name in os.listdir("/proc") if name.isdecimal())


def in_forked_workers(action: Callable[[], object]) -> None:
    """Have it done in each child that `multiprocessing` forks, once `thread_count` is its own."""

    def after_any_fork() -> None:
        if module := sys.modules.get("multiprocessing.util"):
            module.register_after_fork(action, lambda registered: registered())

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_any_fork)


in_forked_workers(lambda: thread_count(pool_is_complete=False))
