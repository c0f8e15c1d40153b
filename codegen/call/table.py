"""Turns a plan into the table of words that the native interpreter follows.

The interpreter has few instructions, since it is compiled on its first use. Most of a plan's steps
become calls of CPython's own functions. An operand is the address of an object that the route keeps
alive, or `2 * n + 1` for slot `n` of the call's memory.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphkiln.codegen import frame
from graphkiln.codegen.call import layout, portable
from graphkiln.codegen.call.plan import Action, Axes, Binding, CallPlan, Form, Holder, Output, Step
from graphkiln.codegen.runtime.process import c_address
from graphkiln.codegen.runtime.recycling import recycler
from graphkiln.codegen.runtime.services import Services
from graphkiln.ir.core import Array
from graphkiln.ir.signature import Input
from graphkiln.ir.sizes import Size, Symbolic
from graphkiln.ir.types import INT64, TensorType

if TYPE_CHECKING:
    from graphkiln.codegen.executable import Executable


class Code(IntEnum):
    """An instruction is its code, the operands `x` and `y`, and the words `p` and `q`.

    The first three fill the next slot. `CALL` and `TUPLE` are followed by `p` more operands.
    """

    APPLY = 0  # the C function p(x, y)
    CALL = 1  # x(*operands)
    TUPLE = 2
    SAME = 3  # x is y
    FIELD = 4  # word p of x is q
    TEST = 5  # the C function p(x, y, Py_EQ) gives the int q
    LENGTH = 6  # len(x) is q
    STORE = 7  # the C function p(x, q, y) succeeds
    MASK = 8  # word p of x keeps only the bits q
    END = 9


INSTRUCTION_WORDS = 5


class Header(IntEnum):
    """The first words of a table. Lists of records are given as word offsets into the table."""

    POSITIONAL = 0
    KEYWORDS = 1  # a tuple, or 0
    ARGUMENTS = 2
    MEMORY_WORDS = 3
    SCRATCH = 4  # where in the call's memory the scratch words start
    FRAME = 5  # and where the frame does
    GUARDS = 6
    RESULTS = 7  # its last instruction's `x` is what the call returns
    FALLBACK = 8  # likewise, for finishing in Python a call that is too unusual
    CALL = 9  # the compiled code, or 0
    MEASURE = 10
    INPUTS = 11
    OUTPUTS = 12
    FIRST_INPUT = 13  # this and the next two are words of the frame
    FIRST_OUTPUT = 14
    WORKSPACE = 15
    WORKSPACE_BYTES = 16  # a size
    WRITES = 17  # whether any input is written
    SERVICES = 18  # an operand
    RAISE_STATUS = 19
    MISMATCH = 20  # what the fallback gives if the plan does not match after all
    ORDER = 21  # for each input, `2 * n + 1` if it is written and else `2 * n`; calls sort these


class Record(IntEnum):
    """The words of an input or an output. A size is a number, or `~n` for word `n` of the frame."""

    WORDS = 0  # the record's length
    DTYPE = 1
    RANK = 2
    OPERAND = 3
    TYPE = 4
    OTHER_TYPE = 5
    KIND = 6
    FLAGS = 7  # those that the array must have
    COPY = 8  # whether it may be copied to make it contiguous
    AXES = 9  # for each axis of the tensor: its size, then which of the array's axes it is


class Kind(IntEnum):
    ARRAY = 0
    BOXED = 1  # holds its value in the word `layout.VALUE`
    INTEGER = 2


class Route(NamedTuple):
    """The table, and all the objects that it points to."""

    table: Array
    objects: list[Any]


def route_for(plan: CallPlan, executable: Executable | None) -> Route:
    return _TableWriter(plan, executable).route()


class _TableWriter:
    def __init__(self, plan: CallPlan, executable: Executable | None) -> None:
        self._plan = plan
        self._executable = executable
        self._words = [0] * len(Header)
        self._objects: list[Any] = [executable]
        self._slots = 1  # The first counts the slots in use.
        self._longest_call = 0
        self._registers = [self._new_slot() for _ in range(plan.positional + len(plan.keywords))]

    def route(self) -> Route:
        plan, executable, words = self._plan, self._executable, self._words
        words[Header.POSITIONAL], words[Header.ARGUMENTS] = plan.positional, len(self._registers)
        words[Header.KEYWORDS] = self._object(plan.keywords) if plan.keywords else 0
        self._start(Header.GUARDS)
        self._steps(plan.guards)
        if executable is None:
            self._emit(Code.END)
            self._start(Header.RESULTS)
        else:
            self._around_call(executable)
        self._steps(plan.results)
        self._emit(Code.END, self._registers[plan.returned])
        # Spare slots for copies of the inputs, and for the arguments of an error.
        words[Header.SCRATCH] = self._slots + len(plan.inputs) + 2
        scratch = max(self._longest_call, 2 * len(plan.inputs))
        words[Header.FRAME] = words[Header.SCRATCH] + scratch
        words[Header.MEMORY_WORDS] = words[Header.FRAME] + (
            executable.layout.words if executable else 1
        )
        return Route(np.array(words, np.int64), self._objects)

    def _around_call(self, executable: Executable) -> None:
        plan, signature = self._plan, executable.signature
        services = 0
        if signature.callbacks or any(executable.late_outputs):
            services = self._call(partial(Services, signature, plan.callbacks, recycler().empty))
        self._emit(Code.END)

        self._start(Header.FALLBACK)
        finish = partial(portable.finish_plan, plan, executable)
        self._emit(Code.END, self._call(finish, *self._registers))
        self._slots -= 1

        self._start(Header.INPUTS)
        for binding, spec in zip(plan.inputs, signature.inputs, strict=True):
            self._input(executable, binding, spec)
        self._start(Header.ORDER)
        self._words += [2 * n + spec.written for n, spec in enumerate(signature.inputs)]
        self._start(Header.OUTPUTS)
        for type_, late in zip(signature.outputs, executable.late_outputs, strict=True):
            self._record(executable, TensorType((type_.rank,), INT64) if late else type_, {})

        self._start(Header.RESULTS)
        arrays = [self._new_slot() for _ in plan.outputs]
        for number, (output, array) in enumerate(zip(plan.outputs, arrays, strict=True)):
            if executable.late_outputs[number]:
                array = self._call(Services.late_output, services, self._object(number), array)
            self._registers.append(self._present(output, array))

        for field, word in {
            Header.CALL: executable.call_address,
            Header.MEASURE: executable.measure_address,
            Header.FIRST_INPUT: executable.layout.inputs,
            Header.FIRST_OUTPUT: executable.layout.outputs,
            Header.WORKSPACE: executable.layout.workspace,
            Header.WORKSPACE_BYTES: _size_word(executable.layout, signature.workspace_bytes),
            Header.WRITES: any(spec.written for spec in signature.inputs),
            Header.SERVICES: services,
            Header.RAISE_STATUS: self._object(partial(executable.raise_status, plan.fail)),
            Header.MISMATCH: self._object(portable.MISMATCH),
        }.items():
            self._words[field] = word

    def _start(self, section: Header) -> None:
        self._words[section] = len(self._words)

    def _object(self, value: object) -> int:
        self._objects.append(value)
        return id(value)

    def _new_slot(self) -> int:
        self._slots += 1
        return 2 * self._slots - 1

    def _emit(self, code: Code, x: int = 0, y: int = 0, p: int = 0, q: int = 0) -> None:
        self._words += (code, x, y, p, q)

    def _apply(self, function: str, x: int, y: int = 0) -> int:
        self._emit(Code.APPLY, x, y, c_address(function))
        return self._new_slot()

    def _test(self, function: str, x: int, y: int, expected: int) -> None:
        self._emit(Code.TEST, x, y, c_address(function), expected)

    def _gather(self, code: Code, x: int, operands: Sequence[int]) -> int:
        self._emit(code, x, p=len(operands))
        self._words += operands
        self._longest_call = max(self._longest_call, len(operands))
        return self._new_slot()

    def _call(self, function: object, *operands: int) -> int:
        return self._gather(Code.CALL, self._object(function), operands)

    def _steps(self, steps: Sequence[Step]) -> None:
        for action, registers, value in steps:
            operands = [self._registers[register] for register in registers]
            if action >= Action.IS:
                self._check(action, operands, value)
            else:
                self._registers.append(self._load(action, operands, value))

    def _load(self, action: Action, operands: list[int], value: Any) -> int:
        match action:
            case Action.CONSTANT:
                return self._object(value)
            case Action.ITEM:
                return self._apply("PyObject_GetItem", operands[0], self._object(value))
            case Action.ATTRIBUTE | Action.CELL:
                # Only an interned name finds its attribute in the cache of the type.
                name = sys.intern("cell_contents" if action == Action.CELL else value)
                return self._apply("PyObject_GetAttr", operands[0], self._object(name))
            case Action.TUPLE:
                return self._gather(Code.TUPLE, 0, operands)
            case Action.LIST:
                return self._apply("PySequence_List", self._gather(Code.TUPLE, 0, operands))
            case Action.DICT:
                items = zip(value, operands, strict=True)
                return self._fill(self._apply("PyDict_New", 0), "PyDict_SetItem", items)
            case Action.CALL if isinstance(value, Holder):
                self._emit(Code.MASK, operands[0], p=layout.ARRAY_FLAGS, q=~layout.WRITEABLE)
                slots = [(name, self._object(x)) for name, x in value.other_slots.items()]
                holder = self._apply("PyType_GenericAlloc", self._object(value.cls))
                return self._fill(holder, "PyObject_SetAttr", [(value.name, operands[0]), *slots])
        return self._call(value, *operands)

    def _fill(self, container: int, function: str, items: Iterable[tuple[object, int]]) -> int:
        for key, operand in items:
            self._emit(Code.STORE, container, operand, c_address(function), self._object(key))
        return container

    def _check(self, action: Action, operands: list[int], value: Any) -> None:
        x = operands[0]
        match action:
            case Action.IS:
                self._emit(Code.SAME, x, self._object(value))
            case Action.SAME:
                self._emit(Code.SAME, x, operands[1])
            case Action.TYPE:
                self._emit(Code.FIELD, x, p=layout.TYPE, q=self._object(value))
            case Action.EQUALS:
                self._check_equals(x, value)
            case Action.LENGTH:
                self._emit(Code.LENGTH, x, q=value)
            case Action.ABSENT:
                self._test("PySequence_Contains", x, self._object(value), 0)
            case Action.KEYS:
                self._test("PyObject_IsInstance", x, self._object(dict), 1)
                keys = self._apply("PySequence_Tuple", x)
                self._emit(Code.LENGTH, keys, q=len(value))
                for position, key in enumerate(value):
                    self._check_equals(self._load(Action.ITEM, [keys], position), key)

    def _check_equals(self, x: int, value: Any) -> None:
        self._check(Action.TYPE, [x], type(value))
        if isinstance(value, float):
            (bits,) = struct.unpack("q", struct.pack("d", value))
            self._emit(Code.FIELD, x, p=layout.VALUE, q=bits)
        elif portable.is_compared_by_bits(value):
            self._check(Action.IS, [self._call(portable.same_value, x, self._object(value))], True)
        else:
            self._test("PyObject_RichCompareBool", x, self._object(value), 1)

    def _input(self, executable: Executable, binding: Binding, spec: Input) -> None:
        dtype = spec.type.dtype
        type_, other_type = portable.python_types(binding.form, dtype)
        kind = Kind.INTEGER if type_ in (int, bool) else Kind.BOXED
        fields = {
            Record.OPERAND: self._registers[binding.register],
            Record.TYPE: self._object(type_),
            Record.OTHER_TYPE: self._object(other_type),
            Record.KIND: Kind.ARRAY if binding.form == Form.ARRAY else kind,
            Record.FLAGS: layout.WRITEABLE if spec.written else 0,
            Record.COPY: not binding.exact_layout,
        }
        self._record(executable, spec.type, fields, binding.axes)

    def _record(
        self,
        executable: Executable,
        type_: TensorType,
        fields: dict[Record, int],
        axes: Axes | None = None,
    ) -> None:
        record = [fields.get(field, 0) for field in Record if field != Record.AXES]
        for size, axis in zip(type_.shape, axes or range(type_.rank), strict=True):
            record += (_size_word(executable.layout, size), axis % type_.rank)
        record[Record.WORDS], record[Record.RANK] = len(record), type_.rank
        record[Record.DTYPE] = self._object(type_.dtype)
        self._words += record

    def _present(self, output: Output, array: int) -> int:
        if output.form == Form.SCALAR:
            return self._load(Action.ITEM, [array], ())
        if output.form == Form.NUMBER:
            return self._call(np.ndarray.item, array)
        if output.axes is None:
            return array
        return self._call(methodcaller("transpose", output.axes), array)


def _size_word(frame_layout: frame.FrameLayout, size: Size) -> int:
    return ~frame_layout.sizes[size] if isinstance(size, Symbolic) else size
