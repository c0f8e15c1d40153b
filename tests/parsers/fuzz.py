"""Feeds altered inputs to our parsers. Each may succeed or raise its own error, and nothing else.

    cd tests && python -m parsers.fuzz EXAMPLES SEED NAME...

This prints the outcomes as JSON. A fault comes with the seed of its example, by which
`python -m parsers.fuzz 0 EXAMPLE_SEED NAME` repeats it with a traceback.
"""

import ast
import importlib
import json
import os
import random
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import hypothesis
from hypothesis import strategies as st
from parsers.caps import cap_memory, capped

# By module.
TARGETS = {
    "own_formats": ("ir_text", "manifest", "checkpoint", "safetensors_file"),
    "user_input": ("argument", "table", "json_data", "numpy_file", "config_file", "request_body"),
    "importers": ("onnx_file", "tflite_file"),
    "graphs": ("edited_graph", "edited_graph_compiled"),
}


def set_up(name, folder):
    """The errors that a target may raise, and its function of a source of random numbers."""
    (module,) = (module for module, names in TARGETS.items() if name in names)
    return getattr(importlib.import_module(f"parsers.{module}"), name)(Path(folder))


def _hides_an_allocation(error):
    """Our error is no excuse for having asked for the memory first."""
    while error is not None and not hasattr(error, "shape") and not _is_bare(error):
        error = error.__cause__ or error.__context__
    return isinstance(error, MemoryError) and not _is_from_python_parser(error)


def _is_from_python_parser(error):
    """It raises MemoryError at its own limit on nesting."""
    return traceback.extract_tb(error.__traceback__)[-1].filename == ast.__file__


def _is_bare(error):
    return type(error) is MemoryError and not error.args


def fuzz(errors, attempt, examples, seed):
    counts, faults = Counter(), {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.integers(0, 2**48))
    def each(example_seed):
        try:
            with capped(seconds=20):
                counts[attempt(random.Random(example_seed)) or "accepted"] += 1
        except BaseException as error:
            if isinstance(error, errors) and not _hides_an_allocation(error):
                counts["refused"] += 1
                return
            counts["faults"] += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}"
            faults.setdefault(kind, f"seed {example_seed}: {error!s:.200}")

    each()
    return {**counts, **faults}


if __name__ == "__main__":
    examples, seed, *names = int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            errors, attempt = set_up(name, folder)
            cap_memory()
            if examples:
                print(json.dumps({name: fuzz(errors, attempt, examples, seed)}), flush=True)
            else:
                attempt(random.Random(seed))
