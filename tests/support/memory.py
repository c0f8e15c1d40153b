"""How much memory this process holds, for the tests of leaks. It needs Linux."""

import gc
import os
from pathlib import Path


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
