"""How JIT code is called: `int32_t call(int64_t *frame)`, with the GIL held.

The frame is an array of words: a header, the sizes, then the addresses of the inputs, the outputs
and the workspace. The caller fills in the sizes that the inputs' shapes show, and
`int32_t measure(int64_t *frame)` checks those and works out the others.
"""

from __future__ import annotations

from enum import IntEnum

from graphkiln.ir.loops.helpers import FAILURE_DETAILS
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import Size, Symbolic, symbol

CALL = "graphkiln.call"
MEASURE = "graphkiln.measure"
DATA_TABLE = "graphkiln.data"  # The address of each array in `Module.data`, filled in on loading.
SHARED_FUNCTION = "graphkiln.shared"  # What an object that several programs call defines.

# The header's words.
SERVICES = 0  # the Python object that answers each `Request`
POLL_FLAG = 1  # the address of a byte that is set when it is time to look for signals
DETAILS = 2
HEADER_WORDS = DETAILS + FAILURE_DETAILS

UNBOUND = -1  # a size that no input has shown yet


class Status(IntEnum):
    """What `call` and `measure` return, apart from the positive codes of failures."""

    OK = 0
    RAISED = -1  # A Python exception is set.
    OUT_OF_MEMORY = -2
    WRONG_SHAPE = -3


class Request(IntEnum):
    """The first of three integers that `SERVICES` is called with. It returns a nonzero address."""

    OUTPUT = 0  # the output's number, and its size in bytes
    CALLBACK = 1  # the callback's number, and the address of its arguments


class FrameLayout:
    """Which word holds what."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.given = [size for spec in signature.inputs for size in spec.type.shape]
        self.needed: list[Size] = [signature.workspace_bytes]
        for output in signature.outputs:
            if not signature.sized_late(output):
                self.needed += [*output.shape, output.size * output.dtype.itemsize]
        sizes = [*map(symbol, signature.sizes), *self.given, *self.needed]
        distinct = dict.fromkeys(size for size in sizes if isinstance(size, Symbolic))
        self.sizes = {size: HEADER_WORDS + number for number, size in enumerate(distinct)}
        self.inputs = HEADER_WORDS + len(self.sizes)
        self.outputs = self.inputs + len(signature.inputs)
        self.workspace = self.outputs + len(signature.outputs)
        self.words = self.workspace + 1

    @property
    def needs_measuring(self) -> bool:
        return len(self.sizes) > len(self.signature.sizes)
