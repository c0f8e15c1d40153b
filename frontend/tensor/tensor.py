"""`Tensor`: an immutable array, which holds an ndarray, or in a trace a traced value."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.codegen.call.plan import Holder
from graphkiln.frontend.tensor.backend import (
    current_version,
    is_array,
    is_traced,
    python_type,
    read_only,
    xp,
)
from graphkiln.frontend.tensor.operands import (
    apply_ufunc,
    follows,
    integers,
    leaves,
    matched,
    owned_array,
    unwrap,
    unwrap_nested,
)
from graphkiln.frontend.tensor.recording import Recorded, plain
from graphkiln.frontend.values import Traced
from graphkiln.frontend.values.convert import detached
from graphkiln.ir.floats import is_bfloat16
from graphkiln.ir.strings import STRING, dtype_name
from graphkiln.ir.types import DType

__all__ = [
    "Tensor",
    "TensorLike",
    "TensorShape",
    "constant",
    "convert_to_tensor",
    "is_tensor",
    "unwrap",
    "wrap",
]


class TensorShape(tuple[int, ...]):
    """A tuple of sizes, with TensorFlow's methods. It also equals a list of the same sizes."""

    __slots__ = ()

    @property
    def rank(self) -> int:
        return len(self)

    def as_list(self) -> list[int]:
        return list(self)

    def num_elements(self) -> int:
        return math.prod(self)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: TensorLike, *other: Any) -> Tensor:
        if other and not (_is_operand(*other) or _are_strings(self, *other)):
            return NotImplemented  # type: ignore[no-any-return]
        operands = (*other, self) if reflected else (self, *other)
        return wrap(apply_ufunc(ufunc, *operands))

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


def _is_operand(value: object) -> bool:
    return isinstance(value, _OPERAND_TYPES)


def _are_strings(tensor: TensorLike, other: object) -> bool:
    return isinstance(other, str | bytes) and tensor.dtype == STRING


def _method(name: str) -> Callable[..., Any]:
    def method(self: TensorLike, *args: Any, **kwargs: Any) -> Any:
        return _call_numpy(getattr(unwrap(self), name), args, kwargs)

    return method


class TensorLike:
    """The operators and NumPy's protocols, which tensors and variables share."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _value(self) -> Any:
            """The array or the traced value, which never changes."""

    def __graphkiln_array__(self) -> Any:
        return self._value

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._value.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self._value.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> int:
        return self.shape.num_elements()

    @property
    def T(self) -> Tensor:
        return wrap(unwrap(self).T)

    def get_shape(self) -> TensorShape:
        return self.shape

    def numpy(self) -> Any:
        """A copy as an ndarray, or as a NumPy scalar if the rank is 0."""
        copy = xp.copy(detached(self), order="C")
        return copy if self.ndim else copy[()]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        # Unlike a plain view, this one cannot be made writable again.
        array = np.asarray(plain(self._value))
        if is_bfloat16(array.dtype):
            view = np.asarray(array.view(np.uint16).data.toreadonly()).view(array.dtype)
        else:
            view = np.asarray(array.data.toreadonly())
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        # Many consumers ignore the read-only flag, so memory is shared only on request.
        return self.__array__(copy=copy is not False).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if not all(map(_is_operand, inputs)) and method == "__call__":
            return NotImplemented
        if method == "at":
            _refuse_write(inputs[0])
            inputs = detached(inputs)
        # What is computed for the caller's own array keeps NumPy's precision.
        if method == "__call__" and "out" not in options and ufunc is not np.ldexp:
            options = {name: unwrap(option) for name, option in options.items()}
            return _wrap_results(apply_ufunc(ufunc, *inputs, **options), [])
        return _call_numpy(getattr(ufunc, method), inputs, options)

    def __array_function__(
        self, function: Any, types: Iterable[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        name = function.__name__
        if name in _WRITERS and args:
            _refuse_write(args[0])
        if name in _MIXERS and "out" not in kwargs:
            args = _match_arguments(args, _MIXERS[name])
        return _call_numpy(current_version(function), args, kwargs)

    def __getitem__(self, key: Any) -> Tensor:
        return wrap(xp.asarray(unwrap(self))[unwrap_nested(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        _refuse_write(self)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Tensor]:
        return map(wrap, unwrap(self))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __bool__(self) -> bool:
        return bool(self._value)

    def __int__(self) -> int:
        return int(self._value)

    def __float__(self) -> float:
        return float(self._value)

    def __complex__(self) -> complex:
        return complex(self._value)

    def __index__(self) -> int:
        return operator.index(self._value)

    def __round__(self) -> int:
        return round(float(self))

    def __format__(self, spec: str) -> str:
        return format(self._value[()], spec)

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __pow__, __rpow__ = _operators(np.power)
    __matmul__, __rmatmul__ = _operators(np.matmul)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__ = _operators(np.right_shift)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __eq__ = _operator(np.equal)  # type: ignore[assignment]
    __ne__ = _operator(np.not_equal)  # type: ignore[assignment]
    __neg__ = _operator(np.negative)
    __pos__ = _operator(np.positive)
    __abs__ = _operator(np.absolute)
    __invert__ = _operator(np.invert)
    __hash__ = None  # type: ignore[assignment]

    # NumPy's methods that change nothing, so that NumPy code takes tensors.
    astype, reshape, transpose = map(_method, ("astype", "reshape", "transpose"))
    ravel, flatten, squeeze, swapaxes = map(_method, ("ravel", "flatten", "squeeze", "swapaxes"))
    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    any, all, cumsum = map(_method, ("any", "all", "cumsum"))

    def item(self, *index: Any) -> Any:
        return detached(self).item(*index)

    def tolist(self) -> Any:
        return detached(self).tolist()


class Tensor(TensorLike):
    """An immutable array. NumPy's functions and operators take tensors, and then give tensors."""

    __slots__ = ("__weakref__", "_follower", "_value", "assign", "assign_add", "assign_sub")
    _value: Any
    # What ops get `instead_of` the value while a tape follows this tensor, or None.
    _follower: Any
    # What an update of a variable gives has these, and a part of a variable has the first.
    assign: Callable[..., Tensor]
    assign_add: Callable[..., Tensor]
    assign_sub: Callable[..., Tensor]

    def __new__(cls, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        to_integers = dtype is not None and np.dtype(dtype).kind in "biu"
        if to_integers and any(python_type(leaf) is float for leaf in leaves(value)):
            raise TypeError(f"Python floats cannot make a Tensor of {np.dtype(dtype)}; use gk.cast")
        return wrap(owned_array(value, dtype))

    def __graphkiln_array__(self) -> Any:
        return self._value if self._follower is None else self._follower.instead_of(self._value)

    def __reduce__(self) -> tuple[Any, ...]:
        from graphkiln.frontend.specs import TensorSpec

        is_declared = type(self._value) is TensorSpec
        return (wrap, (self._value,)) if is_declared else (Tensor, (self.numpy(),))

    def __repr__(self) -> str:
        dtype = dtype_name(self.dtype)
        if is_traced(self._value):
            return f"<gk.Tensor: shape={self.shape}, dtype={dtype}, traced>"
        text = repr(self._value) if self.ndim else str(self._value[()])
        start = "\n" if "\n" in text else ""
        return f"<gk.Tensor: shape={self.shape}, dtype={dtype}, numpy={start}{text}>"

    def __str__(self) -> str:
        if is_traced(self._value):
            return repr(self)
        start = "\n" if self.ndim > 1 else ""
        dtype = dtype_name(self.dtype)
        return f"gk.Tensor({start}{self._value!s}, shape={self.shape}, dtype={dtype})"


_OPERAND_TYPES = (TensorLike, np.ndarray, np.generic, int, float, complex, list, tuple, range)

# NumPy's functions that write to their first argument.
_WRITERS = frozenset(("copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"))

# NumPy's functions that promote some of their arguments, as a ufunc does. None stands for the
# items of the first argument.
_MIXERS: dict[str, slice | None] = {
    **dict.fromkeys(("concatenate", "stack", "hstack", "vstack", "column_stack")),
    **dict.fromkeys(("dot", "vdot", "inner", "outer", "tensordot", "append"), slice(0, 2)),
    "clip": slice(0, 3),
    "where": slice(1, 3),
    "einsum": slice(1, None),
}


def wrap(value: Any) -> Tensor:
    """A tensor that holds `value` itself. Nobody may write to `value` afterwards."""
    tensor = object.__new__(Tensor)
    tensor._follower = None
    if type(value) is Recorded:
        tensor._follower, value = value.for_new_tensor(), value.plain
    elif isinstance(value, Traced) and (tapes := value.region.trace.tapes) is not None:
        value = tapes.for_new_tensor(value)
    tensor._value = read_only(value)
    return tensor


# `wrap` for a real ndarray, as each call of a function does with its results.
wrap_new = Holder(Tensor, "_value", _follower=None)


def _refuse_write(target: object) -> None:
    if isinstance(target, Tensor):
        raise TypeError("a Tensor cannot be changed; .numpy() gives a copy that can")
    if isinstance(target, TensorLike):
        raise TypeError("a Variable is changed only by its own methods, such as assign")


def _match_arguments(args: tuple[Any, ...], where: slice | None) -> tuple[Any, ...]:
    """Apply the dtype rule to the arguments at `where`, if one of those is a tensor."""
    if where is None:
        if not args or not isinstance(args[0], list | tuple):
            return args
        return (_match_arguments(tuple(args[0]), slice(None)), *args[1:])
    result, operands = list(args), args[where]
    if any(isinstance(x, TensorLike) for x in operands) and all(map(_is_operand, operands)):
        result[where] = matched(*operands)
    return tuple(result)


def _call_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for target in leaves(kwargs.get("out")):
        _refuse_write(target)
    if kwargs.get("out") is not None:
        args = detached(args)
    results = function(*unwrap_nested(args), **{k: unwrap_nested(v) for k, v in kwargs.items()})
    if kwargs.get("out") is not None:
        return results
    return _wrap_results(results, [x for x in leaves((args, *kwargs.values())) if is_array(x)])


def _wrap_results(result: Any, borrowed: list[Any]) -> Any:
    """Make tensors of the arrays in `result`, which may be views of the caller's `borrowed`."""
    if isinstance(result, list | tuple):
        items = [_wrap_results(item, borrowed) for item in result]
        return getattr(result, "_make", type(result))(items)
    if type(result) is bytes:
        return wrap(result)
    if not is_array(result):
        return result
    return wrap(xp.copy(result) if borrowed else result)


def constant(
    value: Any, dtype: DTypeLike | None = None, shape: Any = None, name: str | None = None
) -> Tensor:
    """A tensor with a copy of `value`. A scalar fills `shape`, and an array is reshaped to it."""
    tensor = Tensor(value, dtype)
    if shape is None:
        return tensor
    fit = xp.reshape if tensor.ndim else xp.broadcast_to
    return wrap(fit(unwrap(tensor), integers(shape)))


def convert_to_tensor(
    value: Any,
    dtype: DTypeLike | None = None,
    dtype_hint: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`value` as a tensor. `dtype_hint` is followed where an operand would take that dtype."""
    if isinstance(value, TensorLike):
        if dtype is not None and value.dtype != np.dtype(dtype):
            raise ValueError(f"the Tensor is {value.dtype}, not {np.dtype(dtype)}; use gk.cast")
        return value if isinstance(value, Tensor) else wrap(unwrap(value))
    if dtype is None and dtype_hint is not None and follows(value, np.dtype(dtype_hint)):
        dtype = dtype_hint
    return Tensor(value, dtype)


def is_tensor(x: object) -> bool:
    return isinstance(x, TensorLike)
