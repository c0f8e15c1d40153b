"""The stages from `graph` to `loops`, and the passes that lead to each."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from graphkiln.ir.core import Module
from graphkiln.ir.errors import IRError
from graphkiln.ir.steps import step
from graphkiln.ir.target import Target
from graphkiln.ir.verifier import verify
from graphkiln.lowering.composites.attention import fuse_attention
from graphkiln.lowering.composites.expand import expand
from graphkiln.lowering.integer.products import narrow_products
from graphkiln.lowering.kernels.decompose import decompose
from graphkiln.lowering.kernels.form import form_kernels
from graphkiln.lowering.loops.emit import emit_loops
from graphkiln.lowering.optimize.fold import FOLDING
from graphkiln.lowering.optimize.hoist import hoist
from graphkiln.lowering.optimize.layout import choose_layouts
from graphkiln.lowering.optimize.prune import prune
from graphkiln.lowering.optimize.rewriter import Rewriter, Rules
from graphkiln.lowering.optimize.simplify import ALGEBRA

Transform: TypeAlias = Callable[[Module, Target], Module]


class Pass(NamedTuple):
    name: str
    takes: str
    transform: Transform

    def __call__(self, module: Module, target: Target) -> Module:
        if module.dialect != self.takes:
            raise IRError(
                f"the pass {self.name} takes the {self.takes} dialect, not {module.dialect}"
            )
        with step(self.name):
            result = self.transform(
                expand(module, target) if self.takes == "graph" else module, target
            )
        if os.environ.get("GRAPHKILN_VERIFY", "0") != "0":
            verify(result)
        return result


class Stage(NamedTuple):
    name: str
    dialect: str
    passes: tuple[str, ...]


def _rewriting(*rule_sets: Rules, share: bool = False) -> Transform:
    return lambda module, _: Rewriter(rule_sets, share=share).rewrite(module)


def _fuse(module: Module, target: Target) -> Module:
    module = narrow_products(fuse_attention(module, target), target)
    return form_kernels(decompose(module, target), target)


PASSES = {
    each.name: each
    for each in (
        Pass("fold", "graph", _rewriting(FOLDING)),
        Pass("simplify", "graph", _rewriting(ALGEBRA)),
        Pass("cse", "graph", _rewriting(share=True)),
        # The three above in one walk, in which each finds what the others uncover.
        Pass("canonicalize", "graph", _rewriting(ALGEBRA, FOLDING, share=True)),
        Pass("layout", "graph", lambda module, _: choose_layouts(module)),
        Pass("prune", "graph", lambda module, _: prune(module)),
        Pass("hoist", "graph", lambda module, _: hoist(module)),
        Pass("fuse", "graph", _fuse),
        Pass("schedule", "kernel", emit_loops),
    )
}

STAGES = (
    Stage("graph", "graph", ()),
    Stage("optimized", "graph", ("canonicalize", "layout", "prune", "hoist")),
    Stage("kernel", "kernel", ("fuse",)),
    Stage("loops", "loops", ("schedule",)),
)


def lower(module: Module, target: Target, to: str = "loops") -> Module:
    """Take `module` from the first stage of its dialect on to the stage `to`."""
    start = [stage.dialect for stage in STAGES].index(module.dialect)
    stop = [stage.name for stage in STAGES].index(to)
    if stop < start:
        raise IRError(f"the {module.dialect} dialect is already past the stage {to}")
    for stage in STAGES[start + 1 : stop + 1]:
        for name in stage.passes:
            module = PASSES[name](module, target)
    return module
