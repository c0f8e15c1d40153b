"""`Variable`: one array that eager and compiled code read and update in place."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.complex_parts import DTYPES
from graphkiln.frontend.state import access, updates
from graphkiln.frontend.state.scopes import scoped_name
from graphkiln.frontend.tensor.backend import is_traced, xp
from graphkiln.frontend.tensor.operands import unwrap, unwrap_nested
from graphkiln.frontend.tensor.recording import plain
from graphkiln.frontend.tensor.tensor import Tensor, TensorLike, TensorShape, wrap
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import TracedArray, contains_traced
from graphkiln.frontend.values.convert import detached
from graphkiln.ir.core import Array
from graphkiln.ir.types import DType

if TYPE_CHECKING:
    from graphkiln.frontend.capture.inputs import Input
    from graphkiln.frontend.capture.sources import Parameters
    from graphkiln.frontend.capture.variables import Variables

# The attribute that a trace takes as a hidden input.
CONTENTS = "_contents"


class _Readers(threading.local):
    """Each hook is told of this thread's reads, and gives the array to use in the place of one."""

    def __init__(self) -> None:
        self.hooks: list[Callable[[Variable, Any], Any]] = []


readers = _Readers()


def traced_variables() -> Variables | None:
    """What follows variables in the function that this thread is tracing, if it is."""
    capture = current_capture()
    return capture.variables if capture and current_trace() is capture.trace else None


def _in_place(symbol: str) -> Callable[[Variable, Any], NoReturn]:
    def refuse(self: Variable, other: Any) -> NoReturn:
        raise RuntimeError(
            f"`{symbol}=` would replace the variable {self.name!r} by a Tensor: change it with "
            f"assign, assign_add or assign_sub, or write `x = x {symbol} y` to get the Tensor"
        )

    return refuse


def _scatter(combine: np.ufunc | None, *, nd: bool = False) -> Callable[..., Tensor]:
    def rows(self: Variable, sparse_delta: Any, values: Any = None, name: str | None = None) -> Any:
        if isinstance(sparse_delta, updates.IndexedSlices):
            sparse_delta, values = sparse_delta.indices, sparse_delta.values
        elif values is None:
            raise TypeError(f"{self._label()} takes gk.IndexedSlices, or indices and values")
        return self._scatter_at(updates.rows(sparse_delta, self._label), values, combine)

    def elements(self: Variable, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        return self._scatter_at(_positions(self, indices), updates, combine)

    return elements if nd else rows


def _positions(variable: Variable, indices: Any) -> tuple[Any, ...]:
    return updates.positions(indices, variable.ndim, variable._label)


class Variable(TensorLike):
    """An array of a fixed shape and dtype, which keeps its contents between calls.

    It is used as a Tensor is, and each use reads what it holds at that moment. An update gives
    the new value as a Tensor.
    """

    __slots__ = ("__weakref__", CONTENTS, "_name", "_trainable")
    _contents: Array
    _name: str
    _trainable: bool

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        validate_shape: bool = True,
        *,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        shape: Any = None,
    ) -> None:
        self._name = scoped_name("Variable" if name is None else name)
        self._trainable = trainable is None or bool(trainable)
        if callable(initial_value):
            capture = current_capture()
            initial_value = (capture.calls.callee(initial_value) if capture else initial_value)()
        variables, value = traced_variables(), _initial_array(initial_value, dtype)
        if value.dtype not in DTYPES:
            raise TypeError(f"{self._label()} holds numbers, and cannot have dtype {value.dtype}")
        if not validate_shape or (shape is not None and tuple(shape) != value.shape):
            raise ValueError(f"{self._label()} keeps the shape of its initial value, {value.shape}")
        if variables is None:
            self._contents = np.array(plain(value), order="C")
        else:
            variables.create(self, value)

    def __init_subclass__(cls) -> None:
        raise TypeError("gk.Variable cannot be subclassed: hold one in a gk.Module instead")

    @classmethod
    def adopt(cls, array: Array, name: str | None = None, trainable: bool = True) -> Variable:
        """A variable whose memory is `array`, which nothing else should use from now on."""
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned and flags.writeable and array.dtype in DTYPES):
            raise ValueError(f"the array of {name!r} is not writable, aligned and C-contiguous")
        self = object.__new__(cls)
        self._contents = array.view(np.ndarray)
        self._name, self._trainable = name or "Variable", trainable
        return self

    def _memory(self, *, writing: bool = False) -> Any:
        """The array itself, or its stand-in."""
        variables = traced_variables()
        if variables is not None:
            return variables.memory(self, writing=writing)
        return access.prepared(self, True) if writing else self._contents

    @property
    def _value(self) -> Any:
        if variables := traced_variables():
            value: Any = TracedArray.of(variables.read(self))
            value.storage.writeable = False
        else:
            value = access.prepared(self).copy()
            value.setflags(write=False)
        if readers.hooks and variables:
            variables.tell_apart()
        for hook in readers.hooks:
            value = hook(self, value)
        return value

    @property
    def name(self) -> str:
        variables = traced_variables()
        return self._name if variables is None else str(variables.fields(self).get("_name"))

    @property
    def trainable(self) -> bool:
        variables = traced_variables()
        return bool(variables.fields(self).get("_trainable")) if variables else self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if variables := traced_variables():
            variables.fields(self).set("_trainable", bool(trainable))
        else:
            self._trainable = bool(trainable)

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._memory().shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self._memory().dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def read_value(self) -> Tensor:
        return wrap(self._value)

    value = read_value

    def numpy(self) -> Any:
        copy = xp.copy(detached(self) if traced_variables() else access.prepared(self))
        return copy if copy.ndim else copy[()]

    def ref(self) -> Reference:
        """What stands for this variable in a set, or as the key of a dict."""
        if variables := traced_variables():
            variables.pin(self)
        return Reference(self)

    def _label(self) -> str:
        return f"the variable {getattr(self, 'name' if hasattr(self, CONTENTS) else '_name')!r}"

    def _update(self, combine: np.ufunc | None, value: Any, read_value: bool) -> Any:
        array = plain(updates.in_dtype(value, self.dtype, self._label))
        updates.require_shape(array, self.shape, self._label)
        memory = self._memory(writing=True)
        memory[...] = array if combine is None else combine(memory, array)
        return self._updated() if read_value else None

    def _updated(self) -> Tensor:
        """The new value, through which the variable can be updated again."""
        new = self.read_value()
        new.assign, new.assign_add, new.assign_sub = self.assign, self.assign_add, self.assign_sub
        return new

    def assign(
        self, value: Any, use_locking: Any = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._update(None, value, read_value)

    def assign_add(
        self, delta: Any, use_locking: Any = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._update(np.add, delta, read_value)

    def assign_sub(
        self, delta: Any, use_locking: Any = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._update(np.subtract, delta, read_value)

    def _scatter_at(self, index: tuple[Any, ...], values: Any, combine: np.ufunc | None) -> Tensor:
        updates.scatter(self._memory(writing=True), index, values, combine, self._label)
        return self._updated()

    scatter_update, scatter_nd_update = _scatter(None), _scatter(None, nd=True)
    scatter_add, scatter_nd_add = _scatter(np.add), _scatter(np.add, nd=True)
    scatter_sub, scatter_nd_sub = _scatter(np.subtract), _scatter(np.subtract, nd=True)
    scatter_max, scatter_nd_max = _scatter(np.maximum), _scatter(np.maximum, nd=True)
    scatter_min, scatter_nd_min = _scatter(np.minimum), _scatter(np.minimum, nd=True)
    scatter_mul = _scatter(np.multiply)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        return self.read_value()[updates.rows(indices, self._label)]

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        return self.read_value()[_positions(self, indices)]

    def __getitem__(self, key: Any) -> Tensor:
        """A part of the value, whose `assign` writes to that part of the variable."""
        key = unwrap_nested(key)
        if readers.hooks or current_trace():
            part = super().__getitem__(key)
        else:
            part = wrap(np.array(access.prepared(self)[key]))

        def assign(value: Any, name: str | None = None) -> Tensor:
            array = plain(updates.in_dtype(value, self.dtype, self._label))
            updates.require_shape(array, part.shape, self._label, broadcasts=True)
            self._memory(writing=True)[key] = array
            return self._updated()

        part.assign = assign
        return part

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(f"a part of {self._label()} is changed by v[index].assign(value)")

    def __len__(self) -> int:
        return len(self._memory())

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, "+-*/")

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.numpy(), self.name, self.trainable)

    def __deepcopy__(self, memo: object) -> Variable:
        return _rebuilt(self, self.name, self.trainable)

    def __repr__(self) -> str:
        contents = "traced" if traced_variables() else f"numpy={self.numpy()!r}"
        return f"<gk.Variable {self.name!r} shape={self.shape} dtype={self.dtype}, {contents}>"


def _initial_array(value: Any, dtype: DTypeLike | None) -> Any:
    """Whatever does not depend on the trace is converted outside it, and leaves no op there."""
    if contains_traced(value := unwrap_nested(value)):
        return unwrap(Tensor(value, dtype))
    with untraced():
        array = unwrap(Tensor(value, dtype))
    assert not is_traced(array)
    return array


def _rebuilt(value: Any, name: str, trainable: bool) -> Variable:
    variable = Variable(value, trainable)
    variable._name = name
    return variable


class Reference:
    """A variable as a hashable value, which is equal only to others for the same variable."""

    __slots__ = ("_variable",)

    def __init__(self, variable: Variable) -> None:
        self._variable = variable

    def deref(self) -> Variable:
        return self._variable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._variable is self._variable

    def __hash__(self) -> int:
        return id(self._variable)

    def __repr__(self) -> str:
        return f"<Reference to {self._variable._label()}>"


def variable_of(input_: Input, parameters: Parameters) -> Variable | None:
    """The variable whose memory is that input of a trace, in a call with these parameters."""
    source = input_.source
    if type(source.key) is not str or source.key != CONTENTS or not source.parents:
        return None
    owner = source.parents[0].fetch(parameters)
    return owner if isinstance(owner, Variable) else None
