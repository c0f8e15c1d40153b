"""From a graph to code that can be called, by way of the disk cache."""

from __future__ import annotations

from graphkiln.codegen import llvm
from graphkiln.codegen.cache.programs import machine_code
from graphkiln.codegen.executable import Executable, MachineCode, compile_loops, link
from graphkiln.codegen.runtime.symbols import begin_compiling
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.collector import collector_paused
from graphkiln.ir.core import Module
from graphkiln.ir.graph.fused_lowerings import lowerings_for
from graphkiln.ir.target import Target

_LARGE_ARRAY = 1 << 17


@collector_paused()
def compile_graph(graph: Module) -> Executable:
    target = jit_target()
    if lowerings_for(graph):
        from graphkiln.lowering.composites.expand import expand

        # The user's lowerings are no part of the key, so what they make of the graph must be.
        graph = expand(graph, target)
    with llvm.batch(target.threads):
        return link(machine_code(graph, target, lambda: _compile(graph, target)))


def _compile(graph: Module, target: Target) -> MachineCode:
    from graphkiln.lowering.pipeline import lower  # A hit does not wait for the passes to load.

    if target.threads > 1 and _is_large(graph):
        # Another core has nothing to do until the passes are through.
        begin_compiling("parallel")
    return compile_loops(lower(graph, target), target)


def _is_large(graph: Module) -> bool:
    """Whether its code is likely to need the thread pool."""
    sizes = (x.type.size for op in graph.entry.body.walk() for x in op.operands)
    return any(not isinstance(size, int) or size >= _LARGE_ARRAY for size in sizes)
