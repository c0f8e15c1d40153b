"""`gk.print`, which prints on each call of a function, where Python's prints while tracing."""

from __future__ import annotations

import pprint
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.stand_ins import opened_deeply, real_of
from graphkiln.frontend.control.dispatch import intercept
from graphkiln.frontend.control.undecided import is_growing, unknown_length
from graphkiln.frontend.strings import codes
from graphkiln.frontend.strings.templates import Template
from graphkiln.frontend.tensor.backend import python_type
from graphkiln.frontend.tensor.string_arrays import holds_strings
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import Traced
from graphkiln.frontend.values.convert import is_tensor
from graphkiln.ir import formatting
from graphkiln.ir.floats import is_inexact_number
from graphkiln.ir.graph import host

_FILE = "file://"


class _Gap:
    """Stands for a value while the structure around it is laid out."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __repr__(self) -> str:
        return f"\0{self._number:02}\0"


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> None:
    """Print tensors, arrays, Python values and structures of them, in program order.

    `summarize` items are shown at each end of an axis, or all for -1. `output_stream` is
    `sys.stderr` by default, or `sys.stdout`, any other text stream, or "file://" and a path.
    """
    if not (isinstance(sep, str) and isinstance(end, str)):
        raise TypeError("sep and end must be strings")
    stream = _stream(output_stream)
    leaves, nesting = structure.flatten(opened_deeply(inputs), is_growing)
    if any(map(is_growing, leaves)):
        raise unknown_length("printed")

    def print_decided(*decided: Any) -> None:
        template = Template("gk.print", summarize)
        _fill(template, nesting.rebuild(decided), sep)
        template.add_text(end)
        _deliver(template, stream)

    intercept(print_decided, *leaves)


def _stream(stream: Any) -> Any:
    for name in ("stderr", "stdout"):
        if stream is None or real_of(stream) is getattr(sys, name):
            return name
    if not (stream.startswith(_FILE) if isinstance(stream, str) else _is_writable(stream)):
        raise ValueError(f'output_stream must be a text stream or "{_FILE}" and a path')
    return stream


def _is_writable(stream: Any) -> bool:
    return hasattr(real_of(stream), "write")


def _is_value(leaf: Any) -> bool:
    is_array = isinstance(leaf, Traced | np.ndarray | np.integer | np.bool_) or is_inexact_number(
        leaf
    )
    return is_array or is_tensor(leaf) or python_type(leaf) is not None


def _fill(template: Template, inputs: Sequence[Any], sep: str) -> None:
    if len(inputs) == 1 and is_tensor(inputs[0]) and holds_strings(inputs) and not inputs[0].ndim:
        template.add_value(inputs[0], quoted=False)
        return
    for position, input_ in enumerate(inputs):
        template.add_text(sep if position else "")
        if isinstance(input_, str):
            template.add_text(input_)
            continue
        values: list[Any] = []
        outline = structure.map_leaves(partial(_set_aside, values), input_)
        # The gaps carry their numbers, because the keys of dicts get sorted.
        for k, part in enumerate(pprint.pformat(outline).split("\0")):
            if k % 2:
                template.add_value(values[int(part)])
            else:
                template.add_text(part)


def _set_aside(values: list[Any], leaf: Any) -> Any:
    if not _is_value(leaf):
        return leaf
    values.append(leaf)
    return _Gap(len(values) - 1)


def _deliver(template: Template, stream: Any) -> None:
    attrs, capture = template.attrs, current_capture()
    if type(stream) is str and not stream.startswith(_FILE):
        codes.on_host(host.print_, template.operands, (), **attrs, stream=stream)
    elif capture is None or current_trace() is None:
        _write(stream, attrs, template.operands)
    else:
        # A graph may be saved and sent elsewhere, so it names no file: Python does the writing.
        callbacks, target = capture.callbacks, capture.callbacks.pack(stream, [])
        write = callbacks.once_per_call(lambda *arrays: _write(target(()), attrs, arrays))
        callbacks.add("gk.print", write, template.operands, ())


def _write(stream: Any, attrs: dict[str, Any], operands: Sequence[Any]) -> tuple[()]:
    text = formatting.filled(**attrs, operands=operands)
    if isinstance(stream, str):
        with open(stream.removeprefix(_FILE), "ab") as file:
            file.write(formatting.as_bytes(text))
    else:
        host.write(text, stream)
    return ()
