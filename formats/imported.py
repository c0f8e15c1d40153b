"""A model from another framework as a `gk.Function`."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphkiln.formats.stubs import identifiers, with_signature
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function import templates
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.function.eager import is_any_thread_watched
from graphkiln.frontend.function.options import Options
from graphkiln.frontend.function.parameters import ParameterList
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.structure import map_leaves
from graphkiln.frontend.tensor.tensor import wrap
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import TracedArray, as_array
from graphkiln.frontend.values.convert import as_ndarray, unwrapped
from graphkiln.ir.core import Value
from graphkiln.lowering.composites.recognition import recognize

if TYPE_CHECKING:
    from graphkiln.frontend.function.concrete import ConcreteFunction


class SizesNeededError(TraceError):
    """No one graph is right for all sizes of the inputs, though there may be one for each."""

    def __init__(self, cause: str) -> None:
        way_out = "If that follows from the inputs' sizes, fix those with TensorSpecs or --arg."
        super().__init__(cause, way_out)


class ImportedModel(NamedTuple):
    """`run` takes traced arrays by name, and gives them by name. It should be picklable.

    The `optional` inputs are given by name or left out. In a `resizable` model the sizes of the
    inputs are defaults, which `get_concrete_function` may replace by any others.
    """

    name: str
    inputs: Mapping[str, TensorSpec]
    run: Callable[[dict[str, Any]], Mapping[str, Any]]
    optional: Mapping[str, TensorSpec] = {}
    resizable: bool = False


class ImportedFunction(Function):
    """Takes the model's inputs by position or by name, and gives a dict of its outputs."""

    __slots__ = ()

    def __init__(self, model: ImportedModel) -> None:
        spelled = identifiers([*model.inputs, *model.optional], "input")
        parameters = [Parameter(spelled[x], Parameter.POSITIONAL_OR_KEYWORD) for x in model.inputs]
        signature = Signature([*parameters, Parameter("_optional", Parameter.VAR_KEYWORD)])
        function = with_signature(model.name, signature, self._run)
        vars(function)["keyword_aliases"] = {text: spelled[text] for text in model.inputs}
        super().__init__(function, Options(tuple(model.inputs.values())))
        # The versions of it that have other signatures. That for None has a graph for each size.
        self._versions: dict[tuple[TensorSpec, ...] | None, Function] = {}
        self._model = model
        self._digest = ""

    def _publish(self, call: Callable[..., Any]) -> None:
        """A model has no Python code, so it is compiled even when functions run eagerly."""
        self.__call__ = self.call_compiled if is_any_thread_watched() else call

    def _run(self, parameters: dict[str, Any]) -> Any:
        model, (*required, optional) = self._model, parameters.values()
        if current_trace() is None:
            return self.call_compiled(*required, **optional)
        for name in optional.keys() - model.optional.keys():
            known = ", ".join(map(repr, model.inputs))
            raise TypeError(f"{self.__name__}() has no input {name!r}: it takes {known}")
        given = dict(zip(model.inputs, required, strict=True))
        given |= templates.conform(self.__name__, optional, model.optional)
        return self._outputs(given)

    def _outputs(self, given: dict[str, Any]) -> dict[str, Any]:
        inputs, block = (
            {name: as_ndarray(x) for name, x in given.items()},
            active_trace().builder.block,
        )
        start, values = len(block.ops), list[Value]()
        outputs = dict(self._model.run(inputs))
        gives_tensors = any(unwrapped(x) is not x for x in given.values())

        def owned(output: Any) -> Any:
            values.append(as_array(output).read())
            array = TracedArray.of(values[-1])
            return wrap(array) if gives_tensors else array

        results: dict[str, Any] = map_leaves(owned, outputs)
        recognize(block, start, values)
        return results

    @property
    def is_resizable(self) -> bool:
        resizable: bool = self._model.resizable
        return resizable

    def _version(self, signature: tuple[TensorSpec, ...] | None) -> Function:
        if signature not in self._versions:
            options = Options(signature, reduce_retracing=False, is_copy=self._options.is_copy)
            version = Function(self.python_function, options)
            version._concretes.owner = self
            self._versions.setdefault(signature, version)
        return self._versions[signature]

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_capture() is not None:
            return super()._miss(*args, **kwargs)
        if None not in self._versions:
            try:
                return super()._miss(*args, **kwargs)
            except SizesNeededError:
                pass
        args, kwargs = self.conform(args, kwargs)
        return self._version(None).call_compiled(*args, **kwargs)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The graph for the model's own signature, with the sizes that TensorSpecs here fix."""
        parameters = ParameterList(self.python_function)
        given = parameters.bind(args, kwargs, partial=True)
        declared = dict(zip(parameters.positional, self._model.inputs.values(), strict=True))
        specs = {k: x for k, x in given.items() if isinstance(x, TensorSpec)}
        if self.is_resizable:
            arrays = ((k, x) for k, x in given.items() if type(x) is np.ndarray and k in declared)
            specs |= {k: TensorSpec(x.shape, x.dtype) for k, x in arrays}
        signature = tuple(_narrowed(declared, specs, resizable=self._model.resizable).values())
        given |= dict(zip(declared, signature, strict=True)) | {
            k: x for k, x in given.items() if k not in specs
        }
        # What is wrong with the given specs is said in terms of the model's own.
        templates.conform(self.__name__, _comparable(specs, declared, self._model), declared)
        args, kwargs = parameters.spread(given)
        if signature == self.input_signature:
            return super().get_concrete_function(*args, **kwargs)
        return self._version(signature).get_concrete_function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        self._digest = self._digest or pickled_digest(self._model)
        return ImportedFunction, (self._model,), self._digest

    def __setstate__(self, digest: Any) -> None:
        self._digest = digest
        self.note_copy(digest)


def pickled_digest(value: object) -> str:
    """What is equal for values that pickle alike. The pickle is not kept."""
    digest = hashlib.sha256()
    pickle.Pickler(SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL).dump(value)
    return digest.hexdigest()


def _comparable(
    specs: Mapping[str, TensorSpec], declared: Mapping[str, TensorSpec], model: ImportedModel
) -> dict[str, TensorSpec]:
    """`specs`, with the model's size wherever they leave it open or are free to differ."""
    comparable = {}
    for name, spec in specs.items():
        own, shape = declared[name].shape, spec.shape
        if shape is UNKNOWN_RANK:
            shape = own
        elif len(own) == len(shape):
            pairs = zip(own, shape, strict=True)
            shape = tuple(n if type(n) is int and not model.resizable else m for m, n in pairs)
        comparable[name] = TensorSpec(shape, spec.dtype)
    return comparable


def _narrowed(
    declared: Mapping[str, TensorSpec], specs: Mapping[str, TensorSpec], *, resizable: bool
) -> dict[str, TensorSpec]:
    """A named size that one spec fixes or renames is changed in all inputs."""
    shapes = {name: spec.shape for name, spec in declared.items()}
    named: dict[str, int | str] = {}

    def chosen(own: Any, asked: Any) -> Any:
        if type(own) is str and asked is not None and type(named.get(own)) is not int:
            named[own] = asked
        return asked if own is None or (resizable and type(own) is int) else own

    for name, spec in specs.items():
        if shapes[name] is UNKNOWN_RANK:
            shapes[name] = spec.shape
        elif spec.shape is not UNKNOWN_RANK and len(spec.shape) == len(shapes[name]):
            shapes[name] = tuple(map(chosen, shapes[name], spec.shape))
    return {
        name: TensorSpec(
            shape if shape is UNKNOWN_RANK else [named.get(n, n) for n in shape],  # type: ignore[arg-type]
            declared[name].dtype,
            declared[name].name,
        )
        for name, shape in shapes.items()
    }
