"""From a graph to code that can be called, by way of the disk cache."""

from __future__ import annotations

from graphkiln.codegen.cache.programs import machine_code
from graphkiln.codegen.executable import Executable, MachineCode, compile_loops, link
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.collector import collector_paused
from graphkiln.ir.core import Module
from graphkiln.ir.graph.registry import lowerings_for
from graphkiln.ir.target import Target


@collector_paused()
def compile_graph(graph: Module) -> Executable:
    target = jit_target()
    if lowerings_for(graph):
        from graphkiln.lowering.composites.expand import expand

        # The user's lowerings are no part of the key, so what they make of the graph must be.
        graph = expand(graph, target)
    return link(machine_code(graph, target, lambda: _compile(graph, target)))


def _compile(graph: Module, target: Target) -> MachineCode:
    from graphkiln.lowering.pipeline import lower  # A hit does not wait for the passes to load.

    return compile_loops(lower(graph, target), target)
