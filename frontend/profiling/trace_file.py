"""A profile's timeline in Chrome's trace-event format."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from graphkiln.frontend.plain_text import calls_text, printable, source_text
from graphkiln.frontend.profiling.records import Span


def encode(spans: Sequence[Span], left_out: int) -> bytes:
    """Complete events on one track, each before those that lie inside it."""
    track = {"pid": os.getpid(), "tid": 1}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "args": {"name": "graphkiln"}, **track},
        {"ph": "M", "name": "thread_name", "args": {"name": "calling thread"}, **track},
    ]
    ordered = sorted(spans, key=lambda span: (span.start, -span.end))
    # By identity, since one line may be reached through different calls.
    locations = {id(span.location): span.location for span in spans}
    places = {
        key: {"line": printable(str(x)), "source": source_text(x), "in": calls_text(x)} if x else {}
        for key, x in locations.items()
    }
    for span in ordered:
        details: dict[str, object] = dict(places[id(span.location)])
        if span.kind == "kernel":
            rate = round(span.operations / max(span.end - span.start, 1), 3)
            details |= {"operations": span.operations, "bytes": span.bytes, "GFLOP/s": rate}
        # The format counts in microseconds.
        times = {"ts": (span.start - ordered[0].start) / 1e3, "dur": (span.end - span.start) / 1e3}
        name = printable(span.name)
        events.append(
            {"ph": "X", "cat": span.kind, "name": name, **times, **track, "args": details}
        )
    other = {"events left out": str(left_out)}
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns", "otherData": other}).encode()
