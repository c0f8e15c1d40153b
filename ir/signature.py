"""How a lowered function is called, kept in the attributes of its entry.

The entry of a `loops` module takes, in order: an `index` for each of `sizes`, a memref for each
input and each output, scalars too, and the workspace, aligned to 64 bytes. Arrays are C-contiguous,
and outputs and written inputs overlap nothing else. An output that is `sized_late` is passed as an
`i64` memref that receives its shape, and its memory comes from the `output` helper.
"""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.ir.core import Attrs, Func, Location
from graphkiln.ir.graph.host import Key
from graphkiln.ir.sizes import Size, symbols_of
from graphkiln.ir.types import (
    BYTES,
    I64,
    INDEX,
    BufferType,
    DType,
    MemRefType,
    TensorType,
    Type,
    memory_type,
)


class Input(NamedTuple):
    name: str
    type: TensorType
    written: bool


class Failure(NamedTuple):
    """A run-time check. `message` is a `str.format` template for the check's details."""

    error: str
    message: str
    details: tuple[DType, ...]
    location: Location | None


class Callback(NamedTuple):
    """A call out of the code. `key` is the name that the frontend knows a Python function by, or
    is the tuple that describes one of the ops in `graph/host.py`, such as a print.
    """

    key: str | Key
    sizes: tuple[str, ...]
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]


class Signature(NamedTuple):
    """The failure with the error code `n` is `failures[n - 1]`.

    `work` is a rough count of operations, or -1 if there are loops of unknown length.
    """

    sizes: tuple[str, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[TensorType, ...]
    failures: tuple[Failure, ...] = ()
    callbacks: tuple[Callback, ...] = ()
    workspace_bytes: Size = 0
    work: Size = 0

    def sized_late(self, output: TensorType) -> bool:
        """Whether the shape of `output` depends on values, and not on the inputs' sizes alone."""
        return not symbols_of(output.shape).issubset(self.sizes)

    def output_buffer(self, output: TensorType) -> BufferType:
        """The argument for `output` in the `kernel` stage. A late-sized one starts out empty."""
        return BufferType(0 if self.sized_late(output) else output.size, output.dtype)

    def entry_types(self) -> list[Type]:
        """The arguments of the entry in the `loops` stage."""
        inputs = (memory_type(x.type.dtype) for x in self.inputs)
        outputs = (
            MemRefType(I64) if self.sized_late(x) else memory_type(x.dtype) for x in self.outputs
        )
        return [*[INDEX] * len(self.sizes), *inputs, *outputs, BYTES]

    def to_attrs(self) -> Attrs:
        failures = tuple((*failure[:3], tuple(failure.location or ())) for failure in self.failures)
        return self._replace(failures=failures)._asdict()  # type: ignore[arg-type]

    @staticmethod
    def of(function: Func) -> Signature:
        attrs = function.attrs
        failures = (
            Failure(error, message, details, Location(*where) if where else None)
            for error, message, details, where in attrs["failures"]
        )
        return Signature(
            attrs["sizes"],
            tuple(Input(*fields) for fields in attrs["inputs"]),
            attrs["outputs"],
            tuple(failures),
            tuple(Callback(*fields) for fields in attrs["callbacks"]),
            attrs["workspace_bytes"],
            attrs["work"],
        )
