"""All that one trace has reached of the outside world."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from graphkiln.frontend import numpy_ops, structure
from graphkiln.frontend.capture import guards, library
from graphkiln.frontend.capture.attributes import Attributes
from graphkiln.frontend.capture.callbacks import Callbacks
from graphkiln.frontend.capture.calls import Calls
from graphkiln.frontend.capture.containers import (
    COLLECTIONS,
    MAPPINGS,
    Collection,
    Items,
    captured_items,
    is_plain,
)
from graphkiln.frontend.capture.draws import is_generator
from graphkiln.frontend.capture.guards import Check, Guard
from graphkiln.frontend.capture.inputs import Inputs, fits_a_register, native
from graphkiln.frontend.capture.overlap import Overlap
from graphkiln.frontend.capture.sources import Parameters, Source, Step, call, fixed, parameter
from graphkiln.frontend.capture.stand_ins import (
    Subject,
    Unusable,
    is_stand_in,
    real_of,
    stand_in,
    subject_of,
)
from graphkiln.frontend.capture.strings import is_codes, is_string_input
from graphkiln.frontend.capture.tables import DictTable, Store, Table, is_traces_own
from graphkiln.frontend.capture.variability import Site, Variability
from graphkiln.frontend.capture.variables import Variables
from graphkiln.frontend.capture.wrapper import Declared, Wrapper
from graphkiln.frontend.complex_parts import DTYPES
from graphkiln.frontend.control import hooks
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.string_arrays import holds_strings
from graphkiln.frontend.tensor.tensor import Tensor, unwrap, wrap
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import Traced, TracedArray, TracedNumber, TracedScalar
from graphkiln.ir.floats import kind_of

T = TypeVar("T", bound=Table)


class Settings(NamedTuple):
    """`template` holds the TensorSpecs that arguments are declared with, in their places.

    `overlaps` and `sourceless` are learnt from an earlier attempt at the same trace.
    """

    autograph: bool
    will_run: bool
    template: Parameters | None = None
    overlaps: Sequence[Overlap] = ()
    sourceless: bool = False


def _is_referent(reference: weakref.ref[Any], value: object) -> bool:
    return reference() is value


class Capture:
    """`value` turns each object that the trace reaches into what traced code may hold."""

    def __init__(
        self, trace: Trace, parameters: Parameters, settings: Settings, variability: Variability
    ) -> None:
        self.trace = trace
        self.parameters = parameters
        self.settings = settings
        self.variability = variability
        self.inputs = Inputs(trace, variability)
        self.attributes = Attributes(self)
        self.calls = Calls(self)
        self.callbacks = Callbacks(self)
        self.variables = Variables(self)
        self.guards: list[Guard] = []
        self.tables: dict[tuple[type, int], Table] = {}
        self.collections: list[Collection] = []
        # By the id of what traced code holds: that, the caller's object, and its source.
        self.origins: dict[int, tuple[Any, Any, Source]] = {}
        # Stand-ins for objects that the trace made, by the id of the object.
        self.own_objects: dict[int, Any] = {}
        self._known_same: set[tuple[Source, Source]] = set()
        self._by_source: dict[Source, Any] = {}
        self._by_identity: dict[int, tuple[Any, Source]] = {}

    def close(self) -> None:
        """Break the cycles that would keep the caller's objects alive until the next collection."""
        for held, _, _ in self.origins.values():
            if is_stand_in(held):
                subject = subject_of(held)
                subject.receiver, subject.contents = subject.real, None
        for table in self.tables.values():
            table.close()
        self.attributes.own_classes.clear()
        self.variables = Variables(self)
        self.parameters, self.settings = {}, self.settings._replace(template=None)
        self.inputs.entries, self.collections, self.tables, self.origins = [], [], {}, {}
        self.own_objects, self._by_source, self._by_identity = {}, {}, {}

    def guard(self, check: Check, source: Source, expected: Any, *, always: bool = False) -> None:
        """A fixed object needs a guard only on what can change in it, which `always` says."""
        if always or not source.is_fixed:
            self.guards.append(Guard(check, (source,), expected))

    def value_is(self, real: Any, source: Source) -> Any:
        """Specialise on a constant."""
        equality = guards.ALIKE if guards.is_loosely_equal(real) else guards.EQUALS
        self.guard(equality if library.is_value(real) else guards.IS, source, real)
        return real

    def argument(self, name: str, real: Any) -> Any:
        """Unlike other objects it is read whole, so that its arrays are inputs in order."""
        self.inputs.of_arguments = True
        try:
            return self.value(real, parameter(name))
        finally:
            self.inputs.of_arguments = False

    def value(self, real: Any, source: Source) -> Any:
        """What traced code gets in the place of the caller's object."""
        if source not in self._by_source:
            result = self._by_source[source] = self._value(real, source)
            if result is not real:
                self.origins.setdefault(id(result), (result, real, source))
        return self._by_source[source]

    def _value(self, real: Any, source: Source) -> Any:
        cls = type(real)
        if is_string_input(real) and (cls is Tensor or self.inputs.of_arguments):
            return wrap(self.inputs.strings(real, source, self._spec(source)))
        if issubclass(cls, np.ndarray) or (cls is TensorSpec and self.inputs.of_arguments):
            return self._array(real, source)
        if cls in (int, float, complex) or (issubclass(cls, np.generic) and real.dtype in DTYPES):
            return self._number(real, source)
        if issubclass(cls, Traced) or is_stand_in(real):
            return real
        if cls is FunctionType and is_traces_own(real):
            return real
        if cls is slice:
            # Its bounds may be arrays, which can change.
            self.guard(guards.TYPE, source, cls)
            names = ("start", "stop", "step")
            return slice(*(self.value(getattr(real, x), source.part(x)) for x in names))
        if cls is operator.itemgetter:
            keys = self.value_is(real, source).__reduce__()[1]
            return cls(*self.value(keys, fixed(keys, source.name)))
        if library.is_value(real) or library.is_singleton(real):
            return self.calls.held(self.value_is(real, source))
        if id(real) in self._by_identity:
            result, first = self._by_identity[id(real)]
            self._guard_same(first, source)
            return result
        if issubclass(cls, ModuleType):
            # Its globals are then at a fixed address.
            return self._object(self.value_is(real, source), fixed(real, source.name))
        self.guard(guards.TYPE, source, cls)
        if cls is Variable:
            self._by_identity[id(real)], self.origins[id(real)] = (
                (real, source),
                (real, real, source),
            )
            return real
        if hasattr(cls, "__graphkiln_captured__"):
            return real.__graphkiln_captured__(self, source)
        if cls is Tensor:
            return wrap(self.value(unwrap(real), source.attribute("_value", source.name)))
        if issubclass(cls, tuple) and _is_record(real):
            items = captured_items(self, real, source, tuple)
            return self.calls.adopt(tuple.__new__(cls, items))
        if issubclass(cls, Wrapper):
            return self._decorated(real, source)
        if self._is_numpy_decorated(real):
            return self.value(real.__wrapped__, source.part("__wrapped__"))
        if cls in (MethodType, MethodWrapperType, BuiltinFunctionType):
            return self._method(real, source)
        if cls is functools.partial:
            function, args, keywords = (
                self.value(getattr(real, name), source.part(name))
                for name in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)
        return self._object(real, source)

    def _decorated(self, real: Wrapper, source: Source) -> Any:
        function = self.value(real.python_function, source.part("python_function"))
        if real.input_signature is None and real.implements is None:
            return function
        self.guard(guards.EQUALS, source.part("implements"), real.implements)
        self.guard(guards.IS, source.part("input_signature"), real.input_signature)
        return Declared(function, real)

    @staticmethod
    def _is_numpy_decorated(real: Any) -> bool:
        """`np.errstate` as a decorator, which changes nothing in compiled code."""
        is_function = type(real) is FunctionType and "__wrapped__" in vars(real)
        return is_function and real.__code__.co_qualname.startswith("errstate.")

    def _guard_same(self, first: Source, second: Source) -> None:
        if first != second and (first, second) not in self._known_same:
            self._known_same.add((first, second))
            self.guards.append(Guard(guards.SAME, (first, second), None))

    def _number(self, real: Any, source: Source) -> Any:
        is_scalar = isinstance(real, np.generic)
        if is_scalar and type(real) is not native(real.dtype).type:
            self.guard(guards.TYPE, source, type(real))
            cls = native(real.dtype).type
            return self.value(cls(real), call(cls, source))
        # A captured integer scalar is more often a size or a count than data.
        is_data = is_scalar and (self.inputs.of_arguments or kind_of(real.dtype) == "f")
        is_data = is_data or bool((spec := self._spec(source)) and spec.weak)
        is_declared = self.inputs.of_arguments and self.settings.template is not None
        may_vary = not (source.is_fixed or is_declared) and (is_scalar or fits_a_register(real))
        if is_data or (may_vary and self.variability.varies(Site(source, type(real)), repr(real))):
            return self.inputs.scalar(real, source)
        return self.value_is(real, source)

    def _array(self, real: Any, source: Source) -> Any:
        cls = type(real)
        if cls is np.memmap:
            self.guard(guards.TYPE, source, cls)
            plain = self.value(np.asarray(real), call(np.asarray, source))
            if type(plain) is TracedArray:
                plain.storage.is_mapped = True
                self.origins[id(plain)] = plain, real, source
            return plain
        if cls not in (np.ndarray, TensorSpec):
            cause = f"{source} is a {cls.__name__}, which changes the meaning of NumPy's operations"
            return self._unusable(
                real, source, cause, "Convert it with np.asarray before the call."
            )
        if native(real.dtype) not in DTYPES:
            return self._unusable(
                real,
                source,
                f"{source} has the dtype {real.dtype}, which cannot be compiled",
                "Make a Tensor of it with gk.constant."
                if holds_strings(real)
                else f"Use one of {', '.join(sorted(map(str, DTYPES)))}.",
            )
        if cls is TensorSpec and not real.shape:
            return self.inputs.scalar(real, source)
        for overlap in self.settings.overlaps:
            if source in overlap.sources:
                return self._window(overlap, source)
        spec = real if cls is TensorSpec else self._spec(source)
        return self.inputs.array(real, source, spec and spec.with_rank(len(real.shape)))

    def _unusable(self, real: Any, source: Source, cause: str, way_out: str) -> Unusable:
        if self.inputs.of_arguments:
            raise TraceError(cause, way_out)
        self.guard(guards.TYPE, source, type(real))
        return Unusable(cause, way_out)

    def _spec(self, source: Source) -> TensorSpec | None:
        if self.settings.template is None or not self.inputs.of_arguments:
            return None
        return declared_spec(source, self.settings.template)

    def _window(self, overlap: Overlap, source: Source) -> TracedArray:
        if overlap.buffer not in self._by_source:
            real = overlap.buffer.fetch(self.parameters)
            spec = TensorSpec.from_tensor(real)
            self._by_source[overlap.buffer] = self.inputs.array(real, overlap.buffer, spec)
        whole = self._by_source[overlap.buffer]
        window = overlap.windows[overlap.sources.index(source)]
        view = whole.index_map if overlap.is_one_array else window.view(whole.dims[0])
        return TracedArray(whole.storage, view, writeable=window.writeable, region=self.trace.root)

    def _method(self, real: Any, source: Source) -> Any:
        if real.__self__ is None or isinstance(real.__self__, ModuleType):
            return self._object(self.value_is(real, source), fixed(real, source.name))
        owner = self.value(real.__self__, source.part("__self__", source.name.rpartition(".")[0]))
        function = getattr(real, "__func__", None)
        if function is not None and not is_generator(real.__self__):
            return MethodType(self.value(function, source.part("__func__")), owner)
        name = self.value_is(real.__name__, source.part("__name__"))
        return getattr(self.attributes.owner(owner), name)

    def _object(self, real: Any, source: Source) -> Any:
        subject = Subject(self, real, source)
        result = subject.receiver = stand_in(subject)
        whole = self.inputs.of_arguments
        self._by_identity[id(real)] = result, source
        self.origins[id(result)] = result, real, source
        if isinstance(real, MAPPINGS):
            table = self.table(DictTable, real, source)
            subject.contents = Items(subject, table)
            if whole and type(real) is dict and not table.values and all(map(is_plain, real)):
                result = table.values = {}
                table.private = True
                self._by_identity[id(real)] = result, source
            if whole:
                table.read_all()
        elif isinstance(real, COLLECTIONS):
            subject.contents = collection = Collection(subject, source)
            self.collections.append(collection)
            if whole and type(real) is list:
                result, collection.private = [], True
                self._by_identity[id(real)] = result, source
                collection.read_into(result)
        elif whole and structure.is_dataclass(type(real)):
            for name in structure.children(real) or ():
                getattr(result, name)
        return result

    def table(self, kind: type[T], real: Any, source: Source, prefix: str | None = None) -> T:
        """The one table of that kind for the caller's object."""
        table = self.tables.get((kind, id(real)))
        if table is None:
            table = self.tables[kind, id(real)] = kind(self, real, source, prefix)
        elif not (source.is_fixed and table.source.is_fixed):
            self._guard_same(table.source, source)
        assert isinstance(table, kind)
        return table

    def same(self, left: Any, right: Any) -> Any:
        """`left is right`, as the undecorated function would find it."""
        if left is right:
            return True
        hooks.refuse_identity_of_copies(left, right)
        numbers = [x for x in (left, right) if type(x) in (TracedNumber, TracedScalar)]
        if numbers and left.__class__ is right.__class__:
            if left.__class__ in (bool, np.bool_):
                return numpy_ops.call(bool, (left == right,), {})
            if left.__class__ is int:
                left, right = operator.index(left), operator.index(right)
        if id(left) not in self.origins or id(right) not in self.origins:
            if type(left) is type(right) is TracedArray:
                same = hooks.are_one(left, right)
                return same if isinstance(same, bool) else TracedNumber(same)
            return real_of(left) is real_of(right)
        (_, first, one), (_, second, other) = self.origins[id(left)], self.origins[id(right)]
        if first is second:
            self._guard_same(one, other)
        elif type(first) is type(second):
            self.guards.append(Guard(guards.THAT, (one, other), guards.all_distinct))
        return first is second

    def as_key(self, value: Any) -> Any:
        """The real object for a key of a real dict. The trace is then for that object alone."""
        if type(value) is tuple:
            return tuple(map(self.as_key, value))
        if issubclass(type(value), Traced):
            hash(value)
            return value.known()
        if not is_stand_in(value):
            return value
        subject = subject_of(value)
        if subject.source is not None:
            hash(value)
        return subject.real

    def pin(self, subject: Subject) -> None:
        """Specialise on the identity of an object, if possible without keeping it alive."""
        assert subject.source is not None
        try:
            holds: Callable[..., bool] = functools.partial(_is_referent, weakref.ref(subject.real))
        except TypeError:
            self.guard(guards.IS, subject.source, subject.real)
        else:
            self.guard(guards.THAT, subject.source, holds)

    def stores(self) -> list[Store]:
        """What each call must do to the caller's objects."""
        holders: list[Table | Collection] = [*self.tables.values(), *self.collections]
        stores: list[Store] = []
        for holder in holders:
            if found := list(holder.stores()):
                stores += found
                # A write is seen only through the paths that led to this object while tracing.
                alike = [x.source for x in holders if x.group == holder.group]
                guard = Guard(guards.THAT, tuple(alike), guards.all_distinct)
                may_meet = len(alike) > 1 and not all(x.is_fixed for x in alike)
                if may_meet and guard not in self.guards:
                    self.guards.append(guard)
        return stores


def _is_record(real: tuple[Any, ...]) -> bool:
    """Whether a tuple is nothing but its items, so that a copy can stand in for it."""
    return not getattr(real, "__dict__", None) and not hasattr(type(real), "n_fields")


def declared_spec(source: Source, template: Parameters) -> TensorSpec | None:
    """The TensorSpec that `template` has in the place of an input."""
    if is_codes(source) or (source.step is Step.ATTRIBUTE and source.key == "_value"):
        (source,) = source.parents
    try:
        declared = unwrap(source.fetch(template))
    except (LookupError, AttributeError, TypeError):
        return None
    return declared if isinstance(declared, TensorSpec) else None
