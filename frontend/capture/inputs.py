"""Arrays and numbers that the compiled code reads from the caller when it runs."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from graphkiln.codegen.call.plan import Axes, Form
from graphkiln.codegen.call.portable import is_writeable
from graphkiln.frontend.capture.sources import Parameters, Source, call
from graphkiln.frontend.capture.strings import codes_of, is_codes
from graphkiln.frontend.capture.variability import Site, Variability
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import Storage, Traced, TracedArray, TracedNumber, TracedScalar, View
from graphkiln.frontend.values.strings import TracedStrings, mark_string_op
from graphkiln.ir.core import Array, Value
from graphkiln.ir.floats import bfloat16, is_bfloat16
from graphkiln.ir.sizes import Shape, Size, Symbolic, evaluate, symbol, symbols_of
from graphkiln.ir.strings import CODE, STRING, dtype_name
from graphkiln.ir.types import DType, TensorType


class Input(NamedTuple):
    """`type` has the caller's order of axes. The graph takes `array.transpose(axes)`.

    An input that is no `argument` is captured, and is a constant in exported code. `declared` is
    the shape as a TensorSpec spells it.
    """

    source: Source
    form: Form
    type: TensorType
    argument: bool
    declared: tuple[int | str | None, ...]
    axes: Axes | None = None
    written: bool = False
    exact_layout: bool = False
    native_order: bool = False

    @property
    def dtype(self) -> DType:
        """As a TensorSpec spells it. The `type` of strings is that of their codes."""
        return STRING if is_codes(self.source) else self.type.dtype

    def violation(self, parameters: Parameters, sizes: dict[Size, int]) -> str | None:
        """In words, how the object does not fit. Symbols get their values in `sizes`."""
        try:
            value = self.source.fetch(parameters)
        except Exception:
            return f"{self.source} is gone"
        if isinstance(value, TensorSpec):
            declared = (self.declared, self.dtype, self.form is Form.NUMBER)
            fits = (value.shape, value.dtype, value.weak) == declared
        else:
            fits = type(value) is self.python_type() and self._fits(value, sizes)
        if not fits and self.dtype == STRING:
            return f"{self.source} is no longer strings of the shape {self.type.shape[:-1]}"
        if not fits:
            was = type_text(self.type, self.form)
            return f"{self.source} was {was} and is {describe(value)}"
        if isinstance(value, np.ndarray):
            if self.written and not value.flags.writeable:
                return f"{self.source} is read-only"
            if self.native_order and not value.dtype.isnative:
                return f"{self.source} is byte-swapped"
            if self.exact_layout and not is_packed(value, self.axes):
                return f"{self.source} has another layout in memory"
        elif self.axes:
            return f"{self.source} is declared, which means C order, and was traced in another"
        return None

    def python_type(self) -> Any:
        if self.form is Form.NUMBER:
            return type(self.type.dtype.type().item())
        return np.ndarray if self.form is Form.ARRAY else self.type.dtype.type

    def _fits(self, value: Any, sizes: dict[Size, int]) -> bool:
        if self.form is Form.NUMBER:
            return fits_a_register(value)
        shape, dtype = self.type
        return (native(value.dtype), value.ndim) == (dtype, len(shape)) and all(
            actual == (sizes.setdefault(size, actual) if isinstance(size, Symbolic) else size)
            for size, actual in zip(shape, value.shape, strict=True)
        )


def type_text(type_: TensorType, form: Form) -> str:
    if form is Form.ARRAY:
        return f"{dtype_name(type_.dtype)}[{', '.join(map(str, type_.shape))}]"
    return f"a {type_.dtype} {'scalar' if form is Form.SCALAR else 'number'}"


def describe(value: Any) -> str:
    if type(value) in (np.ndarray, TensorSpec):
        return type_text(TensorType(value.shape, value.dtype), Form.ARRAY)
    return f"a {type(value).__name__}"


def native(dtype: DType) -> DType:
    """The one spelling of `dtype`: in native byte order, and `int64` rather than `longlong`."""
    if dtype.kind in "biufc":
        return np.dtype(f"{dtype.kind}{dtype.itemsize}")
    return bfloat16() if is_bfloat16(dtype) else dtype


def fits_a_register(number: object) -> bool:
    return type(number) in (bool, float, complex) or (
        type(number) is int and -(2**63) <= number < 2**63
    )


def is_packed(array: Array, axes: Axes | None) -> bool:
    """Whether compiled code can use the array where it lies, with its axes in that order."""
    array = array.transpose(axes) if axes else array
    return bool(array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative)


def _memory_order(array: Array) -> Axes | None:
    """The order of axes, other than its own, in which the array is contiguous."""
    if array.flags.c_contiguous:
        return None
    axes = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return axes if array.transpose(axes).flags.c_contiguous else None


class Entry(NamedTuple):
    """An input while it is traced: the caller's object, its graph argument and its stand-in."""

    input: Input
    real: Any
    argument: Value
    traced: Traced
    view: View | None = None

    @property
    def storage(self) -> Storage | None:
        return self.traced.storage if isinstance(self.traced, TracedArray) else None

    @property
    def written(self) -> bool:
        return self.storage is not None and self.storage.value is not self.argument


class Inputs:
    """Makes the inputs of one trace. They count as arguments while `of_arguments` is set."""

    def __init__(self, trace: Trace, variability: Variability) -> None:
        self.entries: list[Entry] = []
        self.of_arguments = False
        self._trace = trace
        self._variability = variability
        self._symbols: dict[Hashable, Symbolic] = {}

    def scalar(self, real: Any, source: Source) -> Traced:
        """A Python number, a NumPy scalar, or a TensorSpec of rank 0."""
        is_number = type(real) in (bool, int, float, complex)
        dtype = np.dtype(type(real)) if is_number else native(real.dtype)
        is_number = is_number or (isinstance(real, TensorSpec) and real.weak)
        type_, form = TensorType((), dtype), Form.NUMBER if is_number else Form.SCALAR
        argument = self._trace.argument(type_)
        traced: Traced = TracedNumber(argument) if is_number else TracedScalar(argument)
        traced.region = self._trace.root
        self.entries.append(
            Entry(Input(source, form, type_, self.of_arguments, ()), real, argument, traced)
        )
        return traced

    def array(
        self, real: Array | TensorSpec, source: Source, spec: TensorSpec | None
    ) -> TracedArray:
        """`spec` overrides the sizes that would be chosen from the array and its history."""
        shape = self._declared_shape(spec) if spec else self._observed_shape(real, source)
        dtype, axes, strides, writeable = native(real.dtype), None, None, True
        if isinstance(real, np.ndarray):
            axes, writeable = _memory_order(real), is_writeable(real)
            strides = None if axes or real.flags.c_contiguous else real.strides
        stored = tuple(shape[axis] for axis in axes) if axes else shape
        argument, root = self._trace.argument(TensorType(stored, dtype)), self._trace.root
        storage = Storage(
            argument, external=True, writeable=writeable, strides=strides, region=root
        )
        storage.is_swapped = not real.dtype.isnative
        view = View.whole(stored)
        if axes:
            view = view.transposed([axes.index(axis) for axis in range(len(axes))])
        traced = TracedArray(storage, view, region=root)
        declared = spec.shape if spec else tuple(n if isinstance(n, int) else "" for n in shape)
        type_ = TensorType(shape, dtype)
        described = Input(source, Form.ARRAY, type_, self.of_arguments, declared, axes)
        self.entries.append(Entry(described, real, argument, traced, view))
        return traced

    def strings(self, real: Any, source: Source, spec: TensorSpec | None) -> TracedStrings:
        """A string tensor or its spec. The width of the codes is never part of a trace."""
        source, held = call(codes_of, source), unwrap(real)
        spec = held if type(held) is TensorSpec else spec and spec.with_rank(held.ndim)
        shape = self._declared_shape(spec) if spec else self._observed_shape(held, source)
        declared = spec.shape if spec else tuple(n if isinstance(n, int) else "" for n in shape)
        type_ = TensorType((*shape, width := self._trace.fresh_symbol("width")), CODE)
        # It is in scope everywhere, though it may be met first inside a branch or a loop.
        self._trace.region.symbols.discard(str(width))
        traced = TracedStrings(argument := self._trace.argument(type_))
        traced.region = self._trace.root
        if self.of_arguments:
            mark_string_op("argument").location = None
        described = Input(source, Form.ARRAY, type_, self.of_arguments, declared)
        self.entries.append(Entry(described, codes_of(real), argument, traced))
        return traced

    def present_value(self, value: object, otherwise: Any) -> Any:
        """What a varying number or size is in the call being traced. None if there is no call."""
        if type(value) is not TracedNumber:
            return otherwise
        sizes: dict[Size, Any] = {}
        for entry in self.entries:
            if entry.traced is value:
                return entry.real
            sizes.update(zip(entry.input.type.shape, getattr(entry.real, "shape", ()), strict=True))
        known = {str(size): n for size, n in sizes.items() if isinstance(size, Symbolic)}
        if value.symbolic is None or not symbols_of([value.symbolic]) <= known.keys():
            return otherwise
        is_known = all(type(known[name]) is int for name in symbols_of([value.symbolic]))
        return evaluate(value.symbolic, known) if is_known else None

    def _declared_shape(self, spec: TensorSpec) -> Shape:
        def size(declared: int | str | None) -> Size:
            if declared is None:
                return self._trace.fresh_symbol()
            return symbol(declared) if isinstance(declared, str) else declared

        return tuple(map(size, spec.shape))

    def _observed_shape(self, real: Any, source: Source) -> Shape:
        shape: list[Size] = list(real.shape)
        for axis, size in enumerate(real.shape):
            site = Site(source, len(shape), axis)
            # Sizes 0 and 1 change the meaning of broadcasting and of `squeeze`.
            if self._variability.varies(site, size) and size > 1:
                course = self._variability.course(site)
                if course not in self._symbols:
                    self._symbols[course] = self._trace.fresh_symbol()
                shape[axis] = self._symbols[course]
        return tuple(shape)
