"""`gk.composites`: fused lowerings that users write as NumPy code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from graphkiln.codegen.call.portable import is_writeable
from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.capture.sources import fixed
from graphkiln.frontend.composites.calls import returned_leaves
from graphkiln.frontend.control.dispatch import call
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.concrete import ConcreteFunction
from graphkiln.frontend.function.decorator import function
from graphkiln.frontend.function.standalone import Standalone, standalones
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.values import TracedArray
from graphkiln.ir.core import Value
from graphkiln.ir.graph import control
from graphkiln.ir.graph.composites import Operand, arguments_of
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.graph.fused_lowerings import REGISTERED, Site
from graphkiln.ir.sizes import Symbolic
from graphkiln.ir.target import Target

__all__ = ["CompositeOp", "LoweringError", "register", "registered", "unregister"]


class CompositeOp(NamedTuple):
    """The first argument of a lowering.

    `result_types` are those of the arrays that the function returns, depth first. `captured` holds
    the other arrays that its body reads, such as globals and variables, in order of first use.
    """

    name: str
    target: Target
    result_types: tuple[TensorSpec, ...]
    captured: tuple[Any, ...]


class LoweringError(TraceError):
    """A registered lowering cannot take the place of the op's body."""


def register(name: str, lowering: Callable[..., Any] | None = None) -> Any:
    """Compile the ops called `name` with `lowering(op, *arguments)`. Works as a decorator too.

    It gets a `CompositeOp` and the arguments of the call, and is traced like any function. It
    returns what the function would, or `NotImplemented` to leave this op to its body. Functions
    that hold such an op are compiled again at their next call.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"register takes the name of a composite op, not {name!r:.80}")
    if lowering is None:
        return functools.partial(register, name)
    if not callable(lowering):
        raise TypeError(f"a lowering must be callable, not {type(lowering).__name__}")
    REGISTERED[name] = _Traced(lowering)
    return lowering


def unregister(name: str) -> None:
    """Forget the lowering that was registered for `name`."""
    if REGISTERED.get(name) is None:
        raise KeyError(f"no lowering is registered for {name!r}")
    REGISTERED[name] = None


def registered() -> dict[str, Callable[..., Any]]:
    """The lowerings that `register` has been given, by name."""
    return {name: x.lowering for name, x in [*REGISTERED.items()] if isinstance(x, _Traced)}


class _Traced:
    def __init__(self, lowering: Callable[..., Any]) -> None:
        self.lowering = lowering

    def __call__(self, site: Site) -> list[Value] | None:
        sizes = (n for x in site.operands for n in x.shape if not isinstance(n, int))
        names = {size: f"size{number}" for number, size in enumerate(dict.fromkeys(sizes))}
        with untraced():
            concrete = self._trace(site, names)
            if concrete.structured_outputs is None:
                return None
            graph = self._standalone(site, concrete)
        body, copier = graph.module.entry.body, Copier(site.b.fresh_symbol)
        copier.sizes.update((name, size) for size, name in names.items())
        copier.values.update(zip(body.arguments, site.operands, strict=True))
        site.b.block.ops += copier.ops(body.ops[:-1])
        return self._checked(site, [*map(copier.value, body.yielded)])

    def _trace(self, site: Site, names: dict[Symbolic, str]) -> ConcreteFunction:
        op, given, positional = site.op, site.op.attrs["given"], site.op.attrs["positional"]
        described: list[Operand] = []
        arguments_of(op, described.append)
        weak = {operand.position for operand in described if operand.weak}

        def spec(value: Value, weak: bool = False) -> TensorSpec:
            shape = (n if isinstance(n, int) else names.get(n) for n in value.shape)
            return TensorSpec(shape, value.dtype, weak=weak)

        def lowered(*operands: Any) -> list[Any] | None:
            # A write to an operand must not reach the caller, since the body's own writes do.
            own = [TracedArray.of(x.read()) if type(x) is TracedArray else x for x in operands]
            items = [*arguments_of(op, lambda x: own[x.position]).items()]
            types = tuple(map(spec, site.returned))
            first = CompositeOp(op.attrs["name"], site.target, types, tuple(own[given:]))
            capture, label = current_capture(), f"the lowering of {first.name}"
            assert capture is not None
            held = capture.value(self.lowering, fixed(self.lowering, label))
            result = call(
                held, first, *(x for _, x in items[:positional]), **dict(items[positional:])
            )
            return None if result is NotImplemented else returned_leaves(result)

        specs = (spec(x, position in weak) for position, x in enumerate(site.operands))
        return function(lowered).get_concrete_function(*specs)

    def _standalone(self, site: Site, concrete: ConcreteFunction) -> Standalone:
        traced, parameters = concrete.trace
        (graph,) = standalones([concrete.trace])
        for obstacle in graph.obstacles:
            raise self._error(site, obstacle.text, "A lowering can only compute on arrays.")
        captured = (x.source for x in traced.inputs if not x.argument)
        changeable = [x for x in captured if _may_change(x.fetch(parameters))]
        for name in [*(x.name for x in graph.variables), *map(str, changeable)]:
            way_out = (
                "Pass it to the function as an argument, or take it from op.captured. A table "
                "that never changes can be a gk.constant."
            )
            raise self._error(site, f"reads {name}, which may change after it is compiled", way_out)
        return graph

    def _checked(self, site: Site, results: Sequence[Value]) -> list[Value]:
        pairs = [*zip(results, site.returned, strict=False)]
        if len(results) != len(site.returned) or not all(_may_fit(*pair) for pair in pairs):
            problem = f"gives {_listed(results)}, where the body gives {_listed(site.returned)}"
            way_out = "Return the body's types, or NotImplemented to leave this op to the body."
            raise self._error(site, problem, way_out)
        b, message = site.b, "a fused lowering gives the size {}, where the body gives {}"
        for result, model in pairs:
            for size, wanted in zip(result.shape, model.shape, strict=True):
                if size != wanted:
                    details = b.size(size), b.size(wanted)
                    operands = b.apply("equal", *details), *details
                    b.add(control.check, operands, error="ValueError", message=message)
        return [b.reshape(result, model.shape) for result, model in pairs]

    def _error(self, site: Site, problem: str, way_out: str) -> LoweringError:
        name = getattr(self.lowering, "__name__", type(self.lowering).__name__)
        cause = f"{name}, the lowering of {site.op.attrs['name']!r}, {problem}"
        return LoweringError(cause, way_out, site.op.location)


def _may_change(real: Any) -> bool:
    """Whether it is an array that can be written to, or a view of one."""
    while hasattr(real, "flags") and real.ndim and not is_writeable(real):
        real = real.base
    return bool(getattr(real, "ndim", 0))


def _may_fit(result: Value, model: Value) -> bool:
    if (result.dtype, result.type.rank) != (model.dtype, model.type.rank):
        return False
    gaps = (size - wanted for size, wanted in zip(result.shape, model.shape, strict=True))
    return not any(isinstance(gap, int) and gap for gap in gaps)


def _listed(values: Iterable[Value]) -> str:
    return ", ".join(f"{x.dtype}{list(x.shape)}" for x in values) or "no array"
