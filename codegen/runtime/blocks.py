"""Blocks of memory that are used again once given back, so that their pages stay mapped.

They hold workspaces and, by way of NumPy's `PyDataMem_Handler`, large results. Spare ones are on a
list, the latest first. Nobody waits long for its lock, but turns to the C library instead, so a
fork or a stalled thread cannot hang the others.
"""

from __future__ import annotations

from graphkiln.codegen.runtime.builder import Operand, Program, Routine, Word

_ALIGNMENT = 64
# The C library seldom returns less than this to the system, and asking it is quicker.
SMALLEST_RESULT = 32 << 10

# The words of the state. The first is also the link to the first spare block.
FIRST, LOCKED, SPARE_BYTES, MOST_BYTES, HAS_SWEEPER, HUGE_PAGE_ADVICE, _SWEEPS, _MADE = range(8)
# The words before a block. `_START` is what the C library gave.
_NEXT, _CAPACITY, _START, _SWEEPS_WHEN_GIVEN = range(-4, 0)

_LOCK_TRIES = 2000
_HUGE_PAGE = 2 << 20
# A new block takes the place of as many spare bytes, but these may stay.
_SLACK_BYTES, _SLACK_BLOCKS = 64 << 20, 256
# A block that lies unused from one sweep to the next is freed, unless all are this little.
_SECONDS_BETWEEN_SWEEPS, _UNSWEPT_BYTES = 2, 1 << 20
_ANY = 1 << 60


def _state(r: Routine) -> Word:
    r.program.definitions["@state"] = "@state = dso_local global [8 x i64] zeroinitializer"
    return r.address_of("@state")


def lock(r: Routine) -> None:
    """Gives 1 if the list is now this thread's."""
    with r.count(_LOCK_TRIES):
        r.give_if(_state(r).atomic_replace(LOCKED, 0, 1), 1)


def trim(r: Routine, bytes_: Word, blocks: Word, sweeps: Word) -> None:
    """Keep at most so many bytes and blocks, and none that was given back before that sweep."""
    r.give_if(r.call(lock).equals(0))
    state = _state(r)
    link, doomed = r.variable(state.at(FIRST)), r.variable(0)
    kept_bytes, kept_blocks = r.variable(0), r.variable(0)
    with r.loop() as walking:
        walking.leave_if((block := link[0]).equals(0))
        fits = (kept_bytes + block[_CAPACITY] <= bytes_) & (kept_blocks < blocks)
        stays = fits & (block[_SWEEPS_WHEN_GIVEN] >= sweeps)
        with r.when(stays):
            kept_bytes.set(kept_bytes + block[_CAPACITY])
            kept_blocks.set(kept_blocks + 1)
            link.set(block.at(_NEXT))
        with r.when(~stays):
            link[0], block[_NEXT] = block[_NEXT], doomed
            doomed.set(block)
    state[SPARE_BYTES] = kept_bytes
    state.atomic_store(LOCKED, 0)
    with r.loop() as freeing:
        freeing.leave_if(doomed.equals(0))
        start = doomed[_START]
        doomed.set(doomed[_NEXT])
        r.call("free", start)


def new_block(r: Routine, size: Word) -> Operand:
    state, place = _state(r), r.array(1)
    # Room that is never touched costs nothing, and serves a somewhat larger result later.
    capacity = size + (size >> 4)
    # Streams that start at one place in their pages would compete for the same cache sets.
    state[_MADE] = made = state[_MADE] + 1
    lead = (size >= 8 * SMALLEST_RESULT).choose(made % 6 * 512 + 1024, _ALIGNMENT)
    is_huge = (size >= _HUGE_PAGE) & state[HUGE_PAGE_ADVICE].differs(0)
    alignment = is_huge.choose(_HUGE_PAGE, _ALIGNMENT)
    r.give_if(r.call("posix_memalign", place, alignment, lead + capacity, returns="i32").differs(0))
    with r.when(is_huge):
        r.call("madvise", place[0], lead + size & -_HUGE_PAGE, state[HUGE_PAGE_ADVICE])
    block = place[0] + lead
    block[_START], block[_CAPACITY] = place[0], capacity
    return block


def take(r: Routine, size: Word, most: Word) -> Operand:
    """The smallest spare block of `size` to `most` bytes, or a new one, or 0."""
    state = _state(r)
    r.give_if((size < 0) | (size > _ANY))
    with r.when(r.call(lock).differs(0)):
        link, best, limit = r.variable(state.at(FIRST)), r.variable(0), r.variable(most)
        with r.loop() as walking:
            walking.leave_if((block := link[0]).equals(0))
            with r.when(((capacity := block[_CAPACITY]) >= size) & (capacity <= limit)):
                best.set(link)
                limit.set(capacity - 1)
                walking.leave_if(capacity <= size + (size >> 4))
            link.set(block.at(_NEXT))
        with r.when(best.differs(0)):
            block = best[0]
            best[0], state[SPARE_BYTES] = block[_NEXT], state[SPARE_BYTES] - block[_CAPACITY]
            state.atomic_store(LOCKED, 0)
            r.give(block)
        state.atomic_store(LOCKED, 0)
    rest = state[SPARE_BYTES] - size
    r.call(trim, (rest > _SLACK_BYTES).choose(rest, _SLACK_BYTES), _SLACK_BLOCKS, 0)
    block = r.call(new_block, size)
    r.give_if(block.differs(0), block)
    r.call(trim, 0, 0, 0)
    return r.call(new_block, size)


def take_workspace(r: Routine, size: Word) -> Operand:
    """It is soon given back, so a larger block will do than for a result."""
    return r.call(take, size, size * 2)


def give_back(r: Routine, block: Word) -> None:
    state = _state(r)
    r.give_if(block.equals(0))
    is_too_much = state[SPARE_BYTES] + block[_CAPACITY] > state[MOST_BYTES]
    with r.when(~is_too_much), r.when(r.call(lock).differs(0)):
        block[_NEXT], block[_SWEEPS_WHEN_GIVEN], state[FIRST] = state[FIRST], state[_SWEEPS], block
        state[SPARE_BYTES] += block[_CAPACITY]
        state.atomic_store(LOCKED, 0)
        with r.when(state[HAS_SWEEPER].equals(0) & (state[SPARE_BYTES] > _UNSWEPT_BYTES)):
            _start_sweeper(r, state)
        r.give()
    r.call("free", block[_START])


def _start_sweeper(r: Routine, state: Word) -> None:
    thread, routine = r.array(1), r.address_of(r.program.define(sweep))
    with r.when(state.atomic_replace(HAS_SWEEPER, 0, 1)):
        with r.when(r.call("pthread_create", thread, 0, routine, 0, returns="i32").differs(0)):
            state.atomic_store(HAS_SWEEPER, 0)
            r.give()
        r.call("pthread_detach", thread[0])


def sweep(r: Routine, _: Word) -> None:
    """A thread that ends once there is little left to free."""
    state = _state(r)
    with r.loop() as sweeping:
        r.call("sleep", _SECONDS_BETWEEN_SWEEPS)
        r.call(trim, _ANY, _ANY, state[_SWEEPS])
        state.atomic_add(_SWEEPS, 1)
        # Resigning comes first, so that a block that is given back just now is not overlooked.
        state.atomic_add(HAS_SWEEPER, -1)
        sweeping.leave_if(state.atomic_load(SPARE_BYTES) <= _UNSWEPT_BYTES)
        sweeping.leave_if(~state.atomic_replace(HAS_SWEEPER, 0, 1))


def array_malloc(r: Routine, _: Word, size: Word) -> Operand:
    return r.call(take, size, size + (size >> 2))


def array_calloc(r: Routine, context: Word, count: Word, itemsize: Word) -> Operand:
    block = r.call(array_malloc, context, count * itemsize)
    r.give_if(block.equals(0))
    return r.call("memset", block, 0, count * itemsize)


def array_realloc(r: Routine, context: Word, old: Word, size: Word) -> Operand:
    block = r.call(array_malloc, context, size)
    with r.when(block.differs(0) & old.differs(0)):
        r.call("memcpy", block, old, size.min(old[_CAPACITY]))
        r.call(give_back, old)
    return block


def array_free(r: Routine, _: Word, block: Word, _size: Word) -> None:
    r.call(give_back, block)


def program() -> Program:
    """It also defines `handler`, NumPy's structure in version 1, and the name of its `capsule`."""
    program = Program(take_workspace, give_back, trim)
    functions = (array_malloc, array_calloc, array_realloc, array_free)
    pointers = ", ".join(f"ptr {program.define(function)}" for function in functions)
    name = "graphkiln" + "\\00" * 118
    program.definitions["@handler"] = (
        f'@handler = global {{[127 x i8], i8, [5 x ptr]}} {{[127 x i8] c"{name}", i8 1, '
        f"[5 x ptr] [ptr null, {pointers}]}}"
    )
    program.definitions["@capsule"] = '@capsule = constant [12 x i8] c"mem_handler\\00"'
    return program
