"""The native interpreter of tables: one builtin function that serves every compiled function.

A call's memory is an array of words: the number of slots in use, the slots, scratch words and the
frame. The slots hold the arguments, which are borrowed, and then objects that the call owns.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from graphkiln.codegen import frame
from graphkiln.codegen.call import layout
from graphkiln.codegen.call.table import INSTRUCTION_WORDS, Code, Header, Kind, Record
from graphkiln.codegen.runtime import blocks
from graphkiln.codegen.runtime.builder import Condition, Operand, Program, Routine, Word
from graphkiln.codegen.runtime.process import NUMPY_API, c_address, numpy_address
from graphkiln.codegen.runtime.recycling import recycler

# Where an object could be returned: an exception is set, or the plan does not match.
_RAISED, _MISMATCH = 0, 1
# The other outcomes of binding the inputs.
_BOUND, _NEEDS_COPIES, _UNUSUAL = 2, 3, 4

_PY_EQ = 2
_MAX_RANK = 64
_STACK_WORDS = 128
_METH_FASTCALL_KEYWORDS = 0x80 | 0x02


class _Call:
    """The table and the memory of a call, as a routine sees them."""

    def __init__(self, r: Routine, table: Word, memory: Word) -> None:
        self.r, self.table, self.memory = r, table, memory

    def section(self, field: Header) -> Word:
        return self.table.at(self.table[field])

    @property
    def scratch(self) -> Word:
        return self.memory.at(self.table[Header.SCRATCH])

    @property
    def frame(self) -> Word:
        return self.memory.at(self.table[Header.FRAME])

    def operand(self, word: Word) -> Word:
        in_slot = (word & 1).differs(0)
        return in_slot.choose(self.memory[in_slot.choose(word >> 1, 0)], word)

    def own(self, value: Word) -> Word:
        """Put a new reference in the next slot. If there is none, return with its exception."""
        self.r.give_if(value.equals(0), _RAISED)
        used = self.memory[0]
        self.memory[used], self.memory[0] = value, used + 1
        return value

    def call_with_newest(self, function: Word, count: int) -> Word:
        arguments = self.memory.at(self.memory[0] - count)
        return self.r.call("PyObject_Vectorcall", function, arguments, count, 0)

    def release_down_to(self, used: Word) -> None:
        with self.r.count(self.memory[0], start=used) as slot:
            self.r.call("Py_DecRef", self.memory[slot])
        self.memory[0] = used


def _size(word: Word, words: Word) -> Word:
    return (word < 0).choose(words[(word < 0).choose(word ^ -1, 0)], word)


def run_instructions(r: Routine, table: Word, memory: Word, section: Word) -> None:
    """Gives the last instruction's address, or 0 if one fails, with or without an exception."""
    call, place = _Call(r, table, memory), r.variable(table.at(table[section]))
    with r.loop():
        instruction = place + 0
        code, p, q = instruction[0], instruction[3], instruction[4]
        r.give_if(code.equals(Code.END), instruction)
        x, y = call.operand(instruction[1]), call.operand(instruction[2])
        place.set(instruction.at(INSTRUCTION_WORDS))
        with r.switch(code) as case:
            with case(Code.APPLY):
                call.own(r.call(p, x, y))
            with case(Code.CALL):
                with r.count(p) as n:
                    call.scratch[n] = call.operand(place[n])
                call.own(r.call("PyObject_Vectorcall", x, call.scratch, p, 0))
                place.set(place.at(p))
            with case(Code.TUPLE):
                items = call.own(r.call("PyTuple_New", p))
                with r.count(p) as n:
                    r.call("PyTuple_SetItem", items, n, r.call("Py_NewRef", call.operand(place[n])))
                place.set(place.at(p))
            with case(Code.SAME):
                r.give_if(x.differs(y))
            with case(Code.FIELD):
                r.give_if(x[p].differs(q))
            with case(Code.TEST):
                r.give_if(r.call(p, x, y, _PY_EQ, returns="i32").differs(q))
            with case(Code.LENGTH):
                r.give_if(r.call("PyObject_Size", x).differs(q))
            with case(Code.STORE):
                r.give_if(r.call(p, x, q, y, returns="i32") < 0)
            with case(Code.MASK):
                x[p] &= q


def _bind_array(call: _Call, record: Word, array: Word) -> tuple[Condition, Word]:
    """Whether the array can be passed as it is, and its size in bytes. Returns on a mismatch."""
    r, words = call.r, call.frame
    dtype, wanted = array[layout.ARRAY_DTYPE], record[Record.DTYPE]
    rank, flags = (array.narrow("i32", 8 * n) for n in (layout.ARRAY_RANK, layout.ARRAY_FLAGS))
    itemsize, required = dtype[layout.DTYPE_ITEMSIZE], record[Record.FLAGS]
    kind, wanted_kind = (x.narrow("i8", layout.DTYPE_KIND) for x in (dtype, wanted))
    differences = (kind ^ wanted_kind) | (itemsize ^ wanted[layout.DTYPE_ITEMSIZE])
    # bfloat16 shares its kind with records and with other libraries' dtypes.
    scalar_types = dtype[layout.DTYPE_SCALAR_TYPE] ^ wanted[layout.DTYPE_SCALAR_TYPE]
    differences |= kind.equals(ord("V")).choose(scalar_types, 0)
    differences |= (rank ^ record[Record.RANK]) | (flags & required ^ required)
    r.give_if(differences.differs(0), _MISMATCH)

    span, wrong_strides = r.variable(itemsize), r.variable(0)
    with r.count(rank) as done:
        entry = record.at((rank - done - 1) * 2 + Record.AXES)
        size, axis = r.variable(entry[0]), entry[1]
        extent = array[layout.ARRAY_SHAPE][axis]
        with r.when(size < 0):
            place = words.at(size ^ -1)
            size.set(place[0].equals(frame.UNBOUND).choose(extent, place[0]))
            place[0] = extent
        r.give_if(size.differs(extent), _MISMATCH)
        stride = array[layout.ARRAY_STRIDES][axis]
        wrong_strides.set(wrong_strides | extent.equals(1).choose(0, stride ^ span))
        span.set(span * extent)
    native = dtype.narrow("i8", layout.DTYPE_BYTE_ORDER).differs(ord(">"))
    contiguous = wrong_strides.equals(0) | span.equals(0)
    return native & contiguous & (flags & layout.ALIGNED).differs(0), span + 0


def bind_inputs(r: Routine, table: Word, memory: Word) -> Operand:
    """Fill the frame, but for inputs that need copying, whose addresses stay 0.

    Each input has two scratch words: a number's value, and the address at which an array ends.
    """
    call, outcome = _Call(r, table, memory), r.variable(_BOUND)
    first, words = table[Header.FIRST_INPUT], call.frame
    inputs, count = words.at(first), table[Header.FIRST_OUTPUT] - first
    with r.count(first, start=frame.HEADER_WORDS) as n:
        words[n] = frame.UNBOUND
    with r.records(call.section(Header.INPUTS), count) as (n, record):
        value, scratch = call.operand(record[Record.OPERAND]), call.scratch.at(n * 2)
        type_ = value[layout.TYPE]
        wrong = type_.differs(record[Record.TYPE]) & type_.differs(record[Record.OTHER_TYPE])
        r.give_if(wrong, _MISMATCH)
        inputs[n], scratch[1] = scratch, 0
        with r.switch(record[Record.KIND]) as case:
            with case(Kind.ARRAY):
                as_it_is, span = _bind_array(call, record, value)
                data = value[layout.ARRAY_DATA]
                inputs[n], scratch[1] = data, span.equals(0).choose(0, data + span)
                with r.when(~as_it_is, rare=True):
                    r.give_if(record[Record.COPY].equals(0), _MISMATCH)
                    r.give_if(table[Header.WRITES].differs(0), _UNUSUAL)
                    inputs[n] = 0
                    outcome.set(_NEEDS_COPIES)
            with case(Kind.BOXED):
                scratch[0] = value[layout.VALUE]
            with case(Kind.INTEGER):
                scratch[0] = r.call("PyLong_AsLongLongAndOverflow", value, scratch.at(1))
                r.give_if(scratch[1].differs(0), _UNUSUAL)
    with r.when(table[Header.WRITES].differs(0)):
        _refuse_overlap(call, inputs, count)
    with r.when((measure := table[Header.MEASURE]).differs(0)):
        r.give_if(r.call(measure, words, returns="i32").differs(frame.Status.OK), _UNUSUAL)
    return outcome


def _refuse_overlap(call: _Call, inputs: Word, count: Word) -> None:
    """Sweeps the inputs by address. The table keeps their order, which seldom changes."""
    r, order = call.r, call.section(Header.ORDER)
    with r.count(count, start=1) as done:
        entry, place = order[done], r.variable(done)
        with r.loop() as sinking:
            sinking.leave_if(place.equals(0))
            sinking.leave_if(inputs[(before := order[place - 1]) >> 1] <= inputs[entry >> 1])
            order[place] = before
            place.set(place - 1)
        order[place] = entry
    reach, written_reach = r.variable(0), r.variable(0)
    with r.count(count) as rank:
        n, is_written = order[rank] >> 1, (order[rank] & 1).differs(0)
        end = call.scratch[n * 2 + 1]
        r.give_if(end.differs(0) & (inputs[n] < is_written.choose(reach, written_reach)), _MISMATCH)
        reach.set((end > reach).choose(end, reach))
        written_reach.set((is_written & (end > written_reach)).choose(end, written_reach))


def set_handler(r: Routine, handler: Word) -> None:
    r.call("Py_DecRef", r.call("PyDataMem_SetHandler", handler))


def new_array(r: Routine, record: Word, words: Word, strides: Word) -> Operand:
    """A C-contiguous tensor. Given room for `strides`, its axes may be in any order."""
    rank, dtype, shape = record[Record.RANK], record[Record.DTYPE], r.array(_MAX_RANK)
    span, previous = r.variable(dtype[layout.DTYPE_ITEMSIZE]), r.variable(0)
    with r.count(rank.min(_MAX_RANK)) as done:
        entry = record.at((rank - done - 1) * 2 + Record.AXES)
        shape[entry[1] & _MAX_RANK - 1] = extent = _size(entry[0], words)
        with r.when(strides.differs(0)):
            strides[entry[1]] = span
        span.set(span * extent)
    with r.when(span >= blocks.SMALLEST_RESULT):
        previous.set(r.call("PyDataMem_SetHandler", r.external("handler")))
        r.give_if(previous.equals(0))
        with r.when(previous.differs(r.external("default_handler")), rare=True):
            r.call(set_handler, previous)
    arguments = r.external("ndarray"), r.call("Py_NewRef", dtype), rank, shape, strides
    array = r.call("PyArray_NewFromDescr", *arguments, 0, 0, 0)
    with r.when(previous.differs(0)):
        r.call(set_handler, previous)
        r.call("Py_DecRef", previous)
    return array


def _copy_inputs(call: _Call) -> None:
    r, first, strides = call.r, call.table[Header.FIRST_INPUT], call.r.array(_MAX_RANK)
    inputs, count = call.frame.at(first), call.table[Header.FIRST_OUTPUT] - first
    with r.records(call.section(Header.INPUTS), count) as (n, record), r.when(inputs[n].equals(0)):
        array = call.operand(record[Record.OPERAND])
        copy = call.own(r.call(new_array, record, call.frame, strides))
        r.give_if(r.call("PyArray_CopyInto", copy, array, returns="i32") < 0, _RAISED)
        inputs[n] = copy[layout.ARRAY_DATA]


def _execute(call: _Call, bound: Word) -> None:
    """Run the compiled code, which leaves its outputs in the next slots. Returns on an error."""
    r, table, words = call.r, call.table, call.frame
    first, place = table[Header.FIRST_OUTPUT], words.at(table[Header.WORKSPACE])
    status = r.variable(frame.Status.OK)
    # This comes first, or a new result could push the spare workspace out.
    with r.when((size := _size(table[Header.WORKSPACE_BYTES], words)) > 0):
        place[0] = r.call("take_workspace", size)
        status.set(place[0].equals(0).choose(frame.Status.OUT_OF_MEMORY, frame.Status.OK))
    with r.records(call.section(Header.OUTPUTS), table[Header.WORKSPACE] - first) as (n, record):
        words[first + n] = call.own(r.call(new_array, record, words, 0))[layout.ARRAY_DATA]
    used = call.memory[0]
    with r.when(bound.equals(_NEEDS_COPIES), rare=True):
        _copy_inputs(call)
    words[frame.SERVICES] = call.operand(table[Header.SERVICES])
    with r.when(status.equals(frame.Status.OK)):
        status.set(r.call(table[Header.CALL], words, returns="i32"))
    with r.when(status.differs(frame.Status.OK), rare=True):
        r.give_if(status.equals(frame.Status.RAISED), _RAISED)
        for integer in (status, words):
            call.own(r.call("PyLong_FromLongLong", integer))
        r.give(call.call_with_newest(table[Header.RAISE_STATUS], 2))
    call.release_down_to(used)


def follow_table(r: Routine, table: Word, memory: Word) -> Operand:
    """Gives a new reference to the result, `_RAISED` or `_MISMATCH`."""
    call, section = _Call(r, table, memory), r.variable(Header.RESULTS)
    with r.when(r.call(run_instructions, table, memory, Header.GUARDS).equals(0)):
        with r.when(r.call("PyErr_Occurred").differs(0)):
            is_ordinary = r.call("PyErr_ExceptionMatches", r.external("Exception"), returns="i32")
            r.give_if(is_ordinary.equals(0))
            r.call("PyErr_Clear")
        r.give(_MISMATCH)
    with r.when(table[Header.CALL].differs(0)):
        bound = r.call(bind_inputs, table, memory)
        r.give_if(bound.equals(_MISMATCH), _MISMATCH)
        section.set(bound.equals(_UNUSUAL).choose(Header.FALLBACK, Header.RESULTS))
        with r.when(bound.differs(_UNUSUAL)):
            _execute(call, bound)
    end = r.call(run_instructions, table, memory, section)
    r.give_if(end.equals(0), _RAISED)
    result = call.operand(end[1])
    r.give_if(result.equals(table[Header.MISMATCH]), _MISMATCH)
    return r.call("Py_NewRef", result)


def _try_table(r: Routine, table: Word, arguments: Word) -> Word:
    stack = r.array(_STACK_WORDS)
    memory, result = r.variable(stack), r.variable(_RAISED)
    with r.when(table[Header.MEMORY_WORDS] > _STACK_WORDS):
        memory.set(r.call("PyMem_Malloc", table[Header.MEMORY_WORDS] * 8))
        with r.when(memory.equals(0), rare=True):
            r.call("PyErr_NoMemory")
    with r.when(memory.differs(0)):
        count = table[Header.ARGUMENTS]
        with r.count(count) as n:
            memory[n + 1] = arguments[n]
        memory[0] = count + 1
        call = _Call(r, table, memory)
        workspace = call.frame.at(table[Header.WORKSPACE])
        workspace[0] = 0
        result.set(r.call(follow_table, table, memory))
        with r.when(workspace[0].differs(0)):
            r.call("give_back", workspace[0])
        call.release_down_to(count + 1)
        with r.when(memory.differs(stack)):
            r.call("PyMem_Free", memory)
    return result


def dispatch(r: Routine, state: Word, arguments: Word, positional: Word, names: Word) -> Operand:
    """`state` is the list `[routes, miss]`. A nested call may replace the tuple of routes."""
    routes, result = r.call("Py_NewRef", state[layout.LIST_ITEMS][0]), r.variable(_MISMATCH)
    keywords = r.variable(0)
    with r.when(names.differs(0)):
        keywords.set(names[layout.LENGTH].equals(0).choose(0, names))
    with r.count(routes[layout.LENGTH]) as n:
        table = routes[n + layout.TUPLE_ITEMS][layout.TUPLE_ITEMS][layout.ARRAY_DATA]
        expected = r.variable(table[Header.KEYWORDS])
        with r.when(keywords.differs(0) & expected.differs(0)):
            equal = r.call("PyObject_RichCompareBool", keywords, expected, _PY_EQ, returns="i32")
            expected.set((equal > 0).choose(keywords, 0))
            result.set((equal < 0).choose(_RAISED, _MISMATCH))
        with r.when(positional.equals(table[Header.POSITIONAL]) & keywords.equals(expected)):
            result.set(_try_table(r, table, arguments))
        with r.when(result.differs(_MISMATCH)):
            r.call("Py_DecRef", routes)
            r.give(result)
    r.call("Py_DecRef", routes)
    return r.call("PyObject_Vectorcall", state[layout.LIST_ITEMS][1], arguments, positional, names)


def _resolve(name: str) -> int:
    if name in NUMPY_API:
        return numpy_address(name)
    if name in (blocks.take_workspace.__name__, blocks.give_back.__name__):
        return recycler().library.address(name)
    objects = {
        "ndarray": np.ndarray,
        "Exception": Exception,
        "handler": recycler().handler,
        "default_handler": recycler().default_handler,
    }
    return id(objects[name]) if name in objects else c_address(name)


@cache
def _method_definition() -> int:
    """The address of a `PyMethodDef`, which must outlast every builtin that is made from it."""
    program = Program(dispatch)
    fields = f"ptr @name, ptr @dispatch, i32 {_METH_FASTCALL_KEYWORDS}, ptr null"
    program.definitions["@name"] = '@name = private constant [5 x i8] c"call\\00"'
    program.definitions["@method"] = f"@method = global {{ptr, ptr, i32, ptr}} {{{fields}}}"
    return program.load(_resolve).address("method")


def builtin_for(state: list[Any]) -> Callable[..., Any]:
    """The garbage collector sees `state` through the builtin, so cycles through it are freed."""
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    builtin: Callable[..., Any] = new_function(_method_definition(), state, None)
    return builtin
