"""Named helpers: what upstream dialects cannot say.

A module declares the helpers that it calls, and code generation supplies their meaning. Only the
entry function calls those that can end the call. When one does, all heap memory is released.
"""

from typing import NamedTuple

from graphkiln.ir.types import BYTES, I1, I32, I64, INDEX, MemRefType, Type

FAILURE_DETAILS = 4


class Helper(NamedTuple):
    name: str
    arguments: tuple[Type, ...]
    results: tuple[Type, ...] = ()


# Ends the call with an error code and its details. A float detail is the bits of a float64.
FAIL = Helper("graphkiln_fail", (I32, *[I64] * FAILURE_DETAILS))

# Inside `scf.parallel`: a number below the target's `threads` that no other running task has.
WORKER = Helper("graphkiln_worker", (), (INDEX,))

# Ends the call if the user has pressed Ctrl-C. Cheap enough for every pass of a loop.
POLL = Helper("graphkiln_poll", ())

# In a strand: a constant that tells where in program order the ops that follow stand. Of several
# strands that end the call, the earliest counts.
POSITION = Helper("graphkiln_position", (INDEX,))

# Just before a fork: whether its strands should have the threads. If not, their kernels do.
SPREAD = Helper("graphkiln_spread", (I1,))

# Takes a constant slot number and a size in bytes, and gives the slot's heap memory, aligned to 64
# bytes. A slot that has to grow loses its contents. A negative size ends the call as out of memory.
RESERVE = Helper("graphkiln_reserve", (INDEX, INDEX), (BYTES,))

# The memory that `RESERVE` last gave for a slot.
RESERVED = Helper("graphkiln_reserved", (INDEX,), (BYTES,))

# Takes a constant output number and a size in bytes, and gives the memory of a late-sized output.
OUTPUT = Helper("graphkiln_output", (INDEX, INDEX), (BYTES,))

# The nanoseconds of the system's monotonic clock.
CLOCK = Helper("graphkiln_clock", (), (I64,))

BY_NAME = {
    x.name: x for x in (FAIL, WORKER, POLL, POSITION, SPREAD, RESERVE, RESERVED, OUTPUT, CLOCK)
}


def callback(number: int, sizes: int, arrays: tuple[MemRefType, ...]) -> Helper:
    """Calls `Signature.callbacks[number]` on its sizes, inputs and outputs. It may end the call."""
    return Helper(f"{CALLBACK_PREFIX}{number}", (*[INDEX] * sizes, *arrays))


CALLBACK_PREFIX = "graphkiln_callback_"
