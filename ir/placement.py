"""The verifier's rules on whole functions: what may stand where, in each dialect."""

from __future__ import annotations

from graphkiln.ir import kernel
from graphkiln.ir.core import Func, Op, require
from graphkiln.ir.graph import control, sources
from graphkiln.ir.loops import helpers, ops
from graphkiln.ir.sizes import Call, Size, symbols_of, terms_of

_ENTRY_ONLY = (
    *(kernel.constant, kernel.resize, kernel.swap, kernel.launch, kernel.callback, kernel.clock),
    *(control.if_, control.while_, control.bind, control.check),
)
_OFFSETS = {
    kernel.load: ("at",),
    kernel.store: ("at",),
    kernel.contract: ("left_at", "right_at"),
    kernel.attend: ("queries_at", "keys_at", "values_at", "result_at"),
    kernel.recur: ("left_at", "right_at"),
    sources.size: ("value",),
}


def indices_of(op: Op) -> tuple[str, ...]:
    """The symbols that a loop of the `kernel` dialect runs through."""
    if op.kind in kernel.SCHEDULED:
        return tuple(op.attrs["indices"])
    return (op.attrs["index"],) if op.kind in (kernel.for_, kernel.reduce) else ()


def _check_graph(function: Func) -> None:
    require(not function.private, "a graph needs one public function, and no other")
    require(isinstance(function.attrs["fastmath"], bool), "`fastmath` must be true or false")


def _check_kernel(function: Func) -> None:
    body = function.body.ops[:-1]
    if function.private:
        require(body and not function.result_types, "a kernel has a body and no results")
        require(all(name.isidentifier() for name in function.attrs["sizes"]), "bad `sizes`")
        require(all(op.kind is not kernel.alloc for op in body), "scratch belongs in a loop")
    for op in function.body.walk():
        if op.kind in kernel.SCHEDULED:
            require(function.private and body == [op], "a contraction is a kernel of its own")
            has_loops = any(x.regions for x in op.regions[0].ops)
            require(op.kind is kernel.attend or not has_loops, "an epilogue has no loops")
        elif function.private:
            require(op.kind not in _ENTRY_ONLY, f"{op.kind} belongs in the entry function")
    _check_nests(function.body.ops, frozenset())


def _check_nests(body: list[Op], outer: frozenset[str]) -> None:
    for op in body:
        indices = outer.union(indices_of(op))
        require(not (outer and op.kind in _ENTRY_ONLY), f"{op.kind} cannot stand in a loop nest")
        for name in _OFFSETS.get(op.kind, ()):
            offset = op.attrs[name]
            require(_is_linear(offset, indices), f"{offset} is not linear in the indices")
        bounds = (
            *([op.result.type.size] if op.kind is kernel.alloc else ()),
            *op.attrs.get("extents", [op.attrs.get("extent", 0)]),
        )
        require(
            indices.isdisjoint(symbols_of(bounds)), f"the size of {op.kind} depends on an index"
        )
        for region in op.regions:
            _check_nests(region.ops, indices)


def _is_linear(size: Size, indices: frozenset[str]) -> bool:
    for factors, _ in terms_of(size):
        in_calls = symbols_of(n for x in factors if isinstance(x, Call) for n in x.arguments)
        if in_calls & indices or sum(factor in indices for factor in factors) > 1:
            return False
    return True


def _check_loops(function: Func) -> None:
    if helper := helpers.BY_NAME.get(function.name):
        declared = (tuple(x.type for x in function.body.arguments), function.result_types)
        require(declared == helper[1:] and not function.body.ops, "not that helper's declaration")
    for op in function.body.walk():
        if op.kind is ops.parallel:
            nested = any(inner.kind is ops.parallel for inner in op.regions[0].walk())
            require(not nested, "parallel loops cannot be nested")


CHECKS = {"graph": _check_graph, "kernel": _check_kernel, "loops": _check_loops}
