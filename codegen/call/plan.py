"""One way of calling a compiled function, as data.

The arguments fill the first registers of a file of Python objects. `guards` then load more
registers and check them, `inputs` feed the compiled code from registers, each output takes the
next register, and `results` build the returned value. Until the compiled code starts, a check that
does not hold or a load that raises an `Exception` only means that the plan does not match.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn, TypeAlias

from graphkiln.ir.core import Array
from graphkiln.ir.signature import Failure

Register: TypeAlias = int
Axes: TypeAlias = tuple[int, ...]
FailureHandler: TypeAlias = Callable[[Failure, tuple[Any, ...]], NoReturn]
Callbacks: TypeAlias = Mapping[str, Callable[..., Sequence[Any]]]


class Action(IntEnum):
    """What a step does. Those before `IS` append a register, and the others are checks."""

    CONSTANT = 0
    ITEM = 1
    ATTRIBUTE = 2
    CELL = 3
    CALL = 4
    TUPLE = 5
    LIST = 6
    DICT = 7
    IS = 8
    SAME = 9
    TYPE = 10
    EQUALS = 11
    LENGTH = 12
    KEYS = 13
    ABSENT = 14


class Step(NamedTuple):
    action: Action
    registers: tuple[Register, ...] = ()
    value: Any = None


class Form(IntEnum):
    """How a tensor looks in Python. The last two are for rank 0."""

    ARRAY = 0  # exactly an `ndarray`
    SCALAR = 1  # exactly the NumPy scalar type of the dtype
    NUMBER = 2  # exactly a `bool`, `int` or `float`; as an input, of dtype bool, int64 or float64


class Holder:
    """Makes a new array read-only, and puts it in the slot `name` of a new `cls`.

    A plan may call it as any other function, but the native interpreter then enters no Python.
    """

    def __init__(self, cls: type, name: str, **other_slots: object) -> None:
        self.cls, self.name, self.other_slots = cls, name, other_slots

    def __call__(self, array: Array) -> Any:
        array.setflags(write=False)
        holder: Any = object.__new__(self.cls)
        for name, value in {self.name: array, **self.other_slots}.items():
            setattr(holder, name, value)
        return holder


class Binding(NamedTuple):
    """Feeds one input with a register's object or, given `axes`, with `array.transpose(axes)`.

    Dtype and shape must match the input's type. An array that is then not C-contiguous, aligned and
    in native byte order is copied (and copied back if written), or with `exact_layout` is no match.
    A written array must be writeable, and its addresses must lie apart from all other inputs'
    and from each other.
    """

    register: Register
    form: Form = Form.ARRAY
    axes: Axes | None = None
    exact_layout: bool = False


class Output(NamedTuple):
    """Presents one output as it is or, given `axes`, as `array.transpose(axes)`."""

    form: Form = Form.ARRAY
    axes: Axes | None = None


class CallPlan(NamedTuple):
    """`fail(failure, details)` raises the exception of a run-time check, given Python numbers.

    A callback takes a new array for each of its inputs, and returns one value for each output.
    """

    positional: int
    keywords: tuple[str, ...]
    guards: tuple[Step, ...]
    inputs: tuple[Binding, ...]
    outputs: tuple[Output, ...]
    results: tuple[Step, ...]
    returned: Register
    fail: FailureHandler
    callbacks: Callbacks


class PlanBuilder:
    """Numbers the registers: first the positional arguments, then the keywords' values."""

    def __init__(self, positional: int, keywords: Sequence[str] = ()) -> None:
        self._positional = positional
        self._keywords = tuple(keywords)
        self._registers = positional + len(keywords)
        self._steps: list[Step] = []
        self._guards: tuple[Step, ...] = ()
        self._inputs: tuple[Binding, ...] = ()
        self._outputs: tuple[Output, ...] = ()

    def _load(self, action: Action, registers: Sequence[Register], value: Any = None) -> Register:
        self._steps.append(Step(action, tuple(registers), value))
        self._registers += 1
        return self._registers - 1

    def _check(self, action: Action, register: Register, value: Any) -> None:
        self._steps.append(Step(action, (register,), value))

    def constant(self, value: object) -> Register:
        return self._load(Action.CONSTANT, (), value)

    def item(self, container: Register, key: object) -> Register:
        return self._load(Action.ITEM, (container,), key)

    def attribute(self, owner: Register, name: str) -> Register:
        return self._load(Action.ATTRIBUTE, (owner,), name)

    def cell_contents(self, cell: Register) -> Register:
        return self._load(Action.CELL, (cell,))

    def call(self, function: Callable[..., object], *arguments: Register) -> Register:
        return self._load(Action.CALL, arguments, function)

    def tuple_of(self, items: Sequence[Register]) -> Register:
        return self._load(Action.TUPLE, items)

    def list_of(self, items: Sequence[Register]) -> Register:
        return self._load(Action.LIST, items)

    def dict_of(self, items: Mapping[Any, Register]) -> Register:
        return self._load(Action.DICT, tuple(items.values()), tuple(items))

    def check_is(self, register: Register, value: object) -> None:
        self._check(Action.IS, register, value)

    def check_same(self, register: Register, other: Register) -> None:
        self._steps.append(Step(Action.SAME, (register, other)))

    def check_type(self, register: Register, exact_type: type) -> None:
        self._check(Action.TYPE, register, exact_type)

    def check_equals(self, register: Register, value: object) -> None:
        """Of the same exact type and equal. Python's and NumPy's inexact numbers go by their bits.

        Other types go by `==`, so take apart a tuple that may hold numbers.
        """
        self._check(Action.EQUALS, register, value)

    def check_length(self, register: Register, length: int) -> None:
        self._check(Action.LENGTH, register, length)

    def check_keys(self, register: Register, keys: Sequence[object]) -> None:
        """A dict whose keys are `keys`, in that order, each as in `check_equals`."""
        self._check(Action.KEYS, register, tuple(keys))

    def check_absent(self, register: Register, key: object) -> None:
        self._check(Action.ABSENT, register, key)

    def check_that(self, predicate: Callable[..., bool], *arguments: Register) -> None:
        """The predicate must return `True` itself."""
        self.check_is(self.call(predicate, *arguments), True)

    def run(self, inputs: Sequence[Binding], outputs: Sequence[Output]) -> list[Register]:
        """Call the compiled code, once in each plan. Only loads may follow."""
        self._guards, self._steps = tuple(self._steps), []
        self._inputs, self._outputs = tuple(inputs), tuple(outputs)
        self._registers += len(outputs)
        return list(range(self._registers - len(outputs), self._registers))

    def finish(
        self, returned: Register, fail: FailureHandler, callbacks: Callbacks | None = None
    ) -> CallPlan:
        return CallPlan(
            self._positional,
            self._keywords,
            self._guards,
            self._inputs,
            self._outputs,
            tuple(self._steps),
            returned,
            fail,
            callbacks or {},
        )
