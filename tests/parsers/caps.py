"""Caps on the memory and the processor time of this process, which a busy machine does not trip."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path


class OutOfTime(BaseException):
    pass


def cap_memory(megabytes=1000):
    """From now on, the address space may grow by no more."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + megabytes * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))


@contextmanager
def capped(seconds):
    """Code that does not heed signals gets SIGXCPU a little later, which ends the process."""

    def stop(*_):
        raise OutOfTime(f"it took over {seconds} s")

    used, hard = sum(resource.getrusage(resource.RUSAGE_SELF)[:2]), resource.RLIM_INFINITY
    resource.setrlimit(resource.RLIMIT_CPU, (int(used + 3 * seconds), hard))
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_CPU, (hard, hard))
