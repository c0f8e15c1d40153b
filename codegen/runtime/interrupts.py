"""Lets Python's signal handlers run, and so Ctrl-C work, while compiled code loops.

A poll reads one flag. When it is set, the code calls `on_poll`, and merely running Python runs any
pending handler. `on_poll` clears the flag and starts a timer that sets it again, so nothing ticks
while no code polls, and no signal handler of ours can be displaced by someone else's.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import threading
import time
from functools import cache

_INTERVAL_SECONDS = 0.1

_flag = ctypes.c_bool(True)
_never = ctypes.c_bool(False)


def _set_flag(delay: float = 0) -> None:
    time.sleep(delay)
    _flag.value = True


def on_poll(*_unused: int) -> int:
    """Give the address of the flag for this call to watch from now on."""
    if _thread.get_ident() != threading.main_thread().ident:
        return ctypes.addressof(_never)  # Handlers run in the main thread only.
    try:
        _flag.value = False
        _thread.start_new_thread(_set_flag, (_INTERVAL_SECONDS,))
    except BaseException as error:
        _flag.value = True
        if type(error) is not RuntimeError:
            raise
        return ctypes.addressof(_never)  # No thread can be started, as during shutdown.
    return ctypes.addressof(_flag)


@cache
def addresses() -> dict[str, int]:
    """The runtime symbols of polls."""
    os.register_at_fork(after_in_child=_set_flag)
    # These are never freed, since compiled code may run while the interpreter shuts down.
    ctypes.pythonapi["Py_IncRef"](ctypes.py_object((on_poll, _flag, _never)))
    return {"on_poll": id(on_poll), "poll_flag": ctypes.addressof(_flag)}
