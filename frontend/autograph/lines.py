"""The text that a code object came from."""

import io
import linecache
import sys
import weakref
from types import CodeType
from typing import Any

# The text that came with unpickled code, by the id of the code.
_RECEIVED: dict[int, str] = {}


def receive_text(code: CodeType, text: str) -> None:
    if id(code) not in _RECEIVED:
        _RECEIVED[id(code)] = text
        weakref.finalize(code, _RECEIVED.pop, id(code))


def source_lines(code: CodeType, namespace: dict[str, Any]) -> list[str]:
    """The text of the file, notebook cell or `python -c` command of `code`. It stays cached."""
    if received := _RECEIVED.get(id(code)):
        return io.StringIO(received).readlines()
    if code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1].splitlines(keepends=True)
    lines = linecache.getlines(code.co_filename, namespace)
    # Newer Pythons keep what was typed at the prompt apart from files.
    if not lines and hasattr(linecache, "_getlines_from_code"):
        lines = linecache._getlines_from_code(code)
    # Code that is frozen, unpickled or moved does not name its file, but its module may.
    return lines or linecache.getlines(namespace.get("__file__") or "")
