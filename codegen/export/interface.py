"""The C interface of a library, from which its headers and its entry points are both written."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphkiln.codegen.export.names import check_distinct, parameter_names
from graphkiln.ir.core import Array, Module
from graphkiln.ir.signature import Failure, Signature
from graphkiln.ir.sizes import substitute, symbol, symbols_of
from graphkiln.ir.target import Target
from graphkiln.ir.types import TensorType

BAD_SIZE, NO_WORKSPACE, NO_CONTEXT = 1, 2, 3
# In the shape of an output, a size that depends on values.
LATE = symbol("?")


class Lowered(NamedTuple):
    """A function in the `loops` stage. Its last inputs are the variables numbered `state`."""

    module: Module
    state: tuple[int, ...] = ()


class Parameter(NamedTuple):
    """An array. `type` is in terms of the sizes' C names.

    An output whose size depends on values has a `capacity` in elements, and its shape follows it.
    """

    name: str
    type: TensorType
    role: str
    capacity: int | None = None


class ErrorCode(NamedTuple):
    """The code of all the checks that raise one kind of exception in Python."""

    macro: str
    number: int
    failures: tuple[Failure, ...]


class Interface:
    """One function."""

    def __init__(self, name: str, lowered: Lowered, capacity: int, *, threaded: bool) -> None:
        self.name, self.prefix = name, name.upper()
        self.module, self.state = lowered
        self.signature = signature = Signature.of(self.module.entry)
        inputs = signature.inputs[: len(signature.inputs) - len(self.state)]
        self.prints = bool(signature.callbacks)
        self.takes_context = bool(self.state) or self.prints or threaded
        changes_state = any(x.written for x in signature.inputs[len(inputs) :])
        self.only_reads_context = not (changes_state or self.prints or threaded)
        self.errors = self._error_codes()
        outputs = [f"out{number}" for number in range(len(signature.outputs))]
        ours = [*outputs, *(f"{output}_shape" for output in outputs), "workspace", *self.macros]
        ours += ["context"] * self.takes_context
        names = parameter_names([*(x.name for x in inputs), *signature.sizes], ours)
        self.sizes = names[len(inputs) :]
        renamed = dict(zip(signature.sizes, map(symbol, self.sizes), strict=True))
        self.workspace_bytes = substitute(signature.workspace_bytes, renamed)

        def in_c(type_: TensorType) -> TensorType:
            shape = (
                substitute(size, renamed) if symbols_of([size]) <= renamed.keys() else LATE
                for size in type_.shape
            )
            return type_._replace(shape=tuple(shape))

        self.arrays = [
            Parameter(name, in_c(given.type), "in, out" if given.written else "in")
            for name, given in zip(names, inputs, strict=False)
        ]
        self.arrays += [
            Parameter(name, in_c(type_), "out", capacity if signature.sized_late(type_) else None)
            for name, type_ in zip(outputs, signature.outputs, strict=True)
        ]

    @property
    def macros(self) -> list[str]:
        """All that its header may define."""
        capacities = (f"OUT{number}_CAPACITY" for number in range(len(self.signature.outputs)))
        words = (*_MACRO_WORDS, *capacities)
        return [*(f"{self.prefix}_{word}" for word in words), *(x.macro for x in self.errors)]

    def _error_codes(self) -> list[ErrorCode]:
        by_macro: dict[str, list[Failure]] = {}
        for failure in self.signature.failures:
            words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", failure.error)
            kind = "_".join(word.upper() for word in words if word != "Error") or "OTHER"
            macro = f"ERROR_{kind}" + "_RAISED" * (f"ERROR_{kind}" in _MACRO_WORDS)
            by_macro.setdefault(f"{self.prefix}_{macro}", []).append(failure)
        first = 1 + (NO_CONTEXT if self.takes_context else NO_WORKSPACE)
        return [
            ErrorCode(macro, number, tuple(by_macro[macro]))
            for number, macro in enumerate(sorted(by_macro), first)
        ]


_MACRO_WORDS = (
    *("OK", "ERROR_SIZE", "ERROR_WORKSPACE", "ERROR_CONTEXT"),
    *("WORKSPACE_BYTES", "STACK_BYTES", "FLASH_BYTES"),
)


class Field(NamedTuple):
    """A variable, as a member of the context."""

    name: str
    initial: Array
    offset: int


class Context:
    """The caller's struct: the print callback and its pointer, the pool, and then the variables.

    Each header whose functions take it gives it one of the `names`, the first of which is its tag.
    """

    print_offset = 0

    def __init__(
        self,
        names: Sequence[str],
        variables: Sequence[tuple[str, Array]],
        functions: Sequence[Interface],
        target: Target,
    ) -> None:
        self.names, self.name = names, names[0]
        self.prints, self.threads = any(x.prints for x in functions), target.threads
        pointer = target.index_bits // 8
        self.pool_offset = 2 * pointer * self.prints
        end = self.pool_offset + pointer * (self.threads > 1)
        alignment = max([pointer if end else 1, *(array.itemsize for _, array in variables)])
        taken = ["print", "user", "pool", *(macro for x in functions for macro in x.macros)]
        members = parameter_names([name for name, _ in variables], taken)
        offsets = {}
        # With the widest elements first, no compiler has a reason to pad.
        for number, (_, array) in sorted(enumerate(variables), key=lambda x: -x[1][1].itemsize):
            offsets[number], end = end, end + max(array.nbytes, array.itemsize)
        self.fields = [
            Field(members[number], array, offsets[number])
            for number, (_, array) in enumerate(variables)
        ]
        self.bytes = end + -end % alignment

    def symbols(self, name: str) -> list[str]:
        verbs = ["init", "context_bytes", *["destroy"] * (self.threads > 1)]
        return [f"{name}_{verb}" for verb in verbs]


class Library:
    """`headers` has the functions of each header, by its name."""

    def __init__(
        self,
        functions: Mapping[str, Lowered],
        variables: Sequence[tuple[str, Array]],
        target: Target,
        header: str | None,
        capacity: int,
    ) -> None:
        self.target = target
        self.functions = [
            Interface(name, lowered, capacity, threaded=target.threads > 1)
            for name, lowered in functions.items()
        ]
        self.name = header or self.functions[0].name
        self.headers = {header: self.functions} if header else {x.name: [x] for x in self.functions}
        names = [name for name, xs in self.headers.items() if any(x.takes_context for x in xs)]
        self.context = Context(names, variables, self.functions, target) if names else None
        owned = {x.name: [x.name, f"{x.name}_workspace_bytes"] for x in self.functions}
        if self.context:
            for name in names:
                owned.setdefault(name, []).extend(self.context.symbols(name))
        self.symbols = [symbol for symbols in owned.values() for symbol in symbols]
        for name in names:
            owned[name].append(f"{name}_context")
        check_distinct(owned)
