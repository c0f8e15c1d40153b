"""Text with places for tensors, as `gk.print` and `gk.strings.format` fill it."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.strings import codes
from graphkiln.frontend.tensor.backend import is_traced, python_type, xp
from graphkiln.frontend.tensor.operands import unwrap
from graphkiln.frontend.tensor.recording import plain
from graphkiln.frontend.tensor.string_arrays import as_strings, holds_strings
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import PLACEHOLDER, as_array, as_size, from_size
from graphkiln.ir import formatting

# The most bytes that a number takes, a complex one included.
_WIDEST_NUMBER = 52


class Template:
    """Collects the operands and attributes of `graph.print` and `graph.format`."""

    def __init__(self, name: str, summarize: Any) -> None:
        self.operands: list[Any] = []
        self._name = name
        self._summarize = max(operator.index(summarize), -1)
        self._texts = [""]
        self._styles: list[str] = []

    @property
    def attrs(self) -> dict[str, Any]:
        texts, styles = tuple(self._texts), tuple(self._styles)
        return {"texts": texts, "styles": styles, "summarize": self._summarize}

    def add_text(self, text: str) -> None:
        if PLACEHOLDER in text and current_trace() is not None:
            raise TraceError(
                f"{self._name} is given text that was made from a traced value, which has no "
                "value until run time",
                'Pass the value itself, as in gk.print("loss", loss), or gk.as_string of it.',
            )
        self._texts[-1] += text

    def add_value(self, value: Any, *, quoted: bool = True) -> None:
        """A tensor, an array, a NumPy scalar or a Python number."""
        if holds_strings(value):
            self._add_strings(as_strings(value), "string" if quoted else "raw")
            return
        value, is_number = unwrap(value), python_type(value) is not None
        if is_number and not is_traced(value):
            self.add_text(repr(value))
            return
        array = np.asarray(plain(value)) if current_trace() is None else as_array(value)
        if array.dtype.kind == "c":
            pairs = xp.stack([array.real, array.imag], axis=-1)
            self._add(pairs, "number" if is_number else "complex")
        else:
            self._add(array, "number" if is_number else "tensor")

    def _add_strings(self, strings: Any, style: str) -> None:
        """Strings that are the same in every call become text, which exported code can print."""
        known = strings.usable_in().known(strings.value) if is_traced(strings) else None
        if known is None:
            self._add(codes.operands_of(self._name, strings)[0], style)
        else:
            self._texts[-1] += formatting.filled(("", ""), [style], self._summarize, [known])

    def _add(self, operand: Any, style: str) -> None:
        self.operands.append(operand)
        self._styles.append(style)
        self._texts.append("")

    def most_bytes(self) -> Any:
        """A bound on the length of the filled text, which has no "raw" operand."""
        total: Any = sum(len(formatting.as_bytes(text)) for text in self._texts)
        for operand, style in zip(self.operands, self._styles, strict=True):
            shape = operand.shape[:-1] if style in ("string", "complex") else operand.shape
            item = 4 * operand.shape[-1] + 3 if style == "string" else _WIDEST_NUMBER
            # An axis shows a "..." beside its ends, or if it is empty its brackets.
            shown = (self._most_shown(size) + 1 for size in shape)
            total += math.prod(shown) * (item + 4 * len(shape) + 2)
        return total

    def _most_shown(self, size: Any) -> Any:
        if self._summarize < 0:
            return size
        ends = 2 * self._summarize
        if is_traced(size):
            return from_size(active_trace().facts.minimum(as_size(size), ends))
        return min(size, ends)
