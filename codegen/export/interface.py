"""The C interface of one function, from which both its header and its entry points are written."""

from __future__ import annotations

import re
from typing import NamedTuple

from graphkiln.codegen.export.names import parameter_names
from graphkiln.ir.signature import Failure, Signature
from graphkiln.ir.sizes import substitute, symbol
from graphkiln.ir.types import TensorType

BAD_SIZE, NO_WORKSPACE = 1, 2


class Parameter(NamedTuple):
    """An array. `type` is in terms of the sizes' C names."""

    name: str
    type: TensorType
    role: str


class ErrorCode(NamedTuple):
    """The code of all the checks that raise one kind of exception in Python."""

    macro: str
    number: int
    failures: tuple[Failure, ...]


class Interface:
    def __init__(self, name: str, signature: Signature) -> None:
        self.name = name
        self.signature = signature
        self.prefix = name.upper()
        self.errors = self._error_codes()
        outputs = [f"out{number}" for number in range(len(signature.outputs))]
        ours = [f"{self.prefix}_{word}" for word in _MACRO_WORDS]
        ours += [*outputs, "workspace", *(error.macro for error in self.errors)]
        names = parameter_names([*(x.name for x in signature.inputs), *signature.sizes], ours)
        self.sizes = names[len(signature.inputs) :]
        renamed = dict(zip(signature.sizes, map(symbol, self.sizes), strict=True))

        def parameter(name: str, type_: TensorType, role: str) -> Parameter:
            shape = tuple(substitute(size, renamed) for size in type_.shape)
            return Parameter(name, type_._replace(shape=shape), role)

        self.arrays = [
            parameter(name, given.type, "in, out" if given.written else "in")
            for name, given in zip(names, signature.inputs, strict=False)
        ]
        self.arrays += [
            parameter(*pair, "out") for pair in zip(outputs, signature.outputs, strict=True)
        ]

    def _error_codes(self) -> list[ErrorCode]:
        by_macro: dict[str, list[Failure]] = {}
        for failure in self.signature.failures:
            words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", failure.error)
            kind = "_".join(word.upper() for word in words if word != "Error") or "OTHER"
            macro = f"ERROR_{kind}" + "_RAISED" * (f"ERROR_{kind}" in _MACRO_WORDS)
            by_macro.setdefault(f"{self.prefix}_{macro}", []).append(failure)
        return [
            ErrorCode(macro, number, tuple(by_macro[macro]))
            for number, macro in enumerate(sorted(by_macro), NO_WORKSPACE + 1)
        ]


_MACRO_WORDS = ("OK", "ERROR_SIZE", "ERROR_WORKSPACE", "WORKSPACE_BYTES")
