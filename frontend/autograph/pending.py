"""Stands in for the runtime of control flow where that is not installed."""

from types import SimpleNamespace
from typing import Any

hooks: Any
runtime: Any
try:
    from graphkiln.frontend.autograph.control_flow import runtime
    from graphkiln.frontend.control import hooks

    READY = True
except ImportError:
    READY = False
    runtime = SimpleNamespace(OVERRIDES={})
    hooks = SimpleNamespace(
        undecided=lambda: False,
        finish=lambda result: result,
        Choice=type("Choice", (), {}),
        Deferred=type("Deferred", (), {}),
    )
OVERRIDES = runtime.OVERRIDES
