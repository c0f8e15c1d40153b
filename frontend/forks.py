"""Makes a fork wait while another thread imports a module that tracing loads on first use.

That thread does not exist in the child, which would wait for the module for ever.
"""

import _imp
import importlib._bootstrap
import os
import sys
import threading
import time

_PATIENCE_SECONDS = 5
_PACKAGES = {"graphkiln", "llvmlite", "ml_dtypes", "numpy", *sys.stdlib_module_names}


def _is_importing_elsewhere() -> bool:
    references = getattr(importlib._bootstrap, "_module_locks", {}).copy()
    locks = (x() for name, x in references.items() if name.partition(".")[0] in _PACKAGES)
    return any(lock is not None and lock.owner != threading.get_ident() for lock in locks)


def _finish_imports() -> None:
    """No import can begin while the global lock is held, but nor can one go on."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    _imp.acquire_lock()
    while threading.active_count() > 1 and _is_importing_elsewhere():
        if time.monotonic() > deadline:
            break
        _imp.release_lock()
        time.sleep(0.001)
        _imp.acquire_lock()


def guard_forks() -> None:
    if hasattr(os, "register_at_fork"):
        release = _imp.release_lock
        os.register_at_fork(before=_finish_imports, after_in_parent=release, after_in_child=release)
