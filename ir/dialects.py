"""The ops that are legal in each dialect, by name."""

from types import ModuleType

from graphkiln.ir import kernel
from graphkiln.ir.core import RETURN, OpKind
from graphkiln.ir.graph import (
    composites,
    control,
    convolution,
    elementwise,
    host,
    indexing,
    marks,
    recurrence,
    reductions,
    sources,
    views,
)
from graphkiln.ir.loops import ops


def _kinds(*modules: ModuleType) -> list[OpKind]:
    return [x for module in modules for x in vars(module).values() if isinstance(x, OpKind)]


def _by_name(*kinds: OpKind) -> dict[str, OpKind]:
    return {kind.name: kind for kind in (RETURN, *kinds)}


DIALECTS = {
    "graph": _by_name(
        *_kinds(sources, views, elementwise, reductions, indexing, convolution, marks, control),
        *_kinds(host, composites, recurrence),
    ),
    "kernel": _by_name(
        *_kinds(kernel, elementwise),
        *(sources.constant, sources.size),
        *(control.if_, control.while_, control.yield_, control.bind, control.check),
    ),
    "loops": _by_name(*_kinds(ops), *ops.ELEMENTARY.values()),
}
