"""The diagrams of all stages of one graph, and what each op becomes in the later ones."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import TERMINATORS, Location, Module, Op
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.origins import Origin, call_of, calls_of, origin_at, parts_of
from graphkiln.ir.target import Target
from graphkiln.ir.types import BufferType, Type
from graphkiln.lowering import costs
from graphkiln.lowering.pipeline import STAGES, lower
from graphkiln.viewer import labels
from graphkiln.viewer.arrange import arranged
from graphkiln.viewer.dataflow import follow
from graphkiln.viewer.nodes import Diagram, Node

STAGE_NAMES = tuple(stage.name for stage in STAGES)
# These take the location of whichever op needed the array, so they say little about their own.
_SCAFFOLDING = (kernel.launch, kernel.for_, kernel.store, kernel.yield_)


class Fate(NamedTuple):
    """What an op is in a later stage. The `note` explains nodes that are not its own."""

    nodes: list[Node]
    note: str = ""


_REMOVED = Fate([], "Removed: no result depends on it, or its value is known.")
_REPLACED = "Replaced by the result of:"
_ABSORBED = "No op of its own. It has become a part of:"


class Lineage:
    """`fates[node][stage]` is given for each op and each stage after its own."""

    def __init__(self, graph: Module, target: Target, kept_on_top: Container[str]) -> None:
        modules = {"graph": _with_an_origin_for_each_op(graph)}
        modules["optimized"] = lower(modules["graph"], target, to="optimized")
        # From the start, since `lower` would optimize the optimized graph again.
        modules["kernel"] = lower(modules["graph"], target, to="kernel")
        _place_launches(modules["kernel"])
        modules["loops"] = lower(modules["kernel"], target)
        self._arrays: dict[int, list[Type]] = {}
        for op in modules["optimized"].entry.body.walk():
            self._arrays.setdefault(id(op.location), []).extend(x.type for x in op.results)
        self.diagrams = {
            stage: arranged(stage, follow(module, self._array_of), kept_on_top)
            for stage, module in modules.items()
        }
        self.fates: dict[Node, dict[str, Fate]] = {}
        self._describe_kernels(modules["kernel"])
        self._follow_into_loops()
        for source, later in (("graph", "optimized"), ("graph", "kernel"), ("optimized", "kernel")):
            self._follow(self.diagrams[source], self.diagrams[later])
        for stage in ("graph", "optimized"):
            for node in self.diagrams[stage].nodes:
                self._finish(node)

    def _array_of(self, location: Location | None, buffer: Type) -> Type:
        """Buffers are flat, but the op that fills one knows its shape."""
        for array in reversed(self._arrays.get(id(location), [])):
            if BufferType(array.size, array.dtype) == buffer:  # type: ignore[union-attr, arg-type]
                return array
        return buffer

    def _describe_kernels(self, module: Module) -> None:
        launches = (x for x in self.diagrams["kernel"].nodes if x.kind == "kernel")
        for number, launch in enumerate(launches):
            assert launch.op is not None
            function = module.functions[launch.op.attrs["callee"].name]
            names = dict.fromkeys(map(labels.work_of, filter(_computes, function.body.walk())))
            launch.label += f": {', '.join(names) or 'copy'}"
            launch.location = next(iter(costs.sources_of(launch.op, function)), None)
            for node in launch.walk():
                node.kernel = number

    def _follow_into_loops(self) -> None:
        """A function's ops have the locations of the kernel's, which equal kernels share."""
        calls: dict[int, Node] = {}
        made: dict[tuple[str, int], list[Node]] = {}
        for node in self.diagrams["loops"].nodes:
            if node.op and node.kind == "kernel":
                calls[id(node.op.location)] = node
            elif node.op and node.op.location and not _is_head(node):
                made.setdefault(_key(node, node.op), []).append(node)
        for node in self.diagrams["kernel"].nodes:
            if node.op is None:
                continue
            launch = _launch_around(node)
            call = calls.get(id(launch.op.location)) if launch and launch.op else None
            own = made.get(_key(node, node.op), []) if node is not launch else []
            self.fates[node] = {"loops": Fate([call, *own] if call else own)}
            if call and node is launch:
                call.label, call.types, call.location = node.label, node.types, node.location
                for inner in call.walk():
                    inner.kernel = node.kernel

    def _follow(self, diagram: Diagram, later: Diagram) -> None:
        made: dict[int, list[Node]] = {}
        for is_scaffolding in (False, True):
            found: dict[int, list[Node]] = {}
            for node in later.nodes:
                is_own = node.op and node.kind != "kernel" and not _is_head(node)
                if node.op and is_own and (node.op.kind in _SCAFFOLDING) == is_scaffolding:
                    found.setdefault(id(node.location), []).append(node)
            made = found | made
        users: dict[Node, list[Node]] = {}
        for wire, target in diagram.edges:
            users.setdefault(wire.source, []).append(target)
        # Edges are listed in program order, so this comes to an op after all its users.
        ordered = [*dict.fromkeys(target for _, target in reversed(diagram.edges))]
        for node in dict.fromkeys([*ordered, *diagram.nodes]):
            if node.op is not None and node.op.kind not in TERMINATORS:
                # A composite becomes what its body does, unless it is lowered as a whole.
                wholes = [_own_fate(x, made) for x in node.path() if x.op and x.kind == "call"]
                others = node.walk() if node.children else users.get(node, ())
                fates = (self.fates.get(x, {}).get(later.stage) for x in others)
                parts = [*filter(None, wholes)] or filter(None, fates)
                fate = _own_fate(node, made) or _absorbed_in(parts)
                self.fates.setdefault(node, {})[later.stage] = fate

    def _finish(self, node: Node) -> None:
        """Give an op of a graph the colour of its kernel, and follow it on into the loops."""
        if (fate := self.fates.get(node, {}).get("kernel")) is None:
            return
        later = [x for each in fate.nodes for x in self.fates[each]["loops"].nodes]
        self.fates[node]["loops"] = fate._replace(nodes=list(dict.fromkeys(later)))
        launches = [*dict.fromkeys(filter(None, map(_launch_around, fate.nodes)))]
        shown = launches if fate.note == _ABSORBED and launches else [*launches, *fate.nodes]
        self.fates[node]["kernel"] = fate._replace(nodes=list(dict.fromkeys(shown)))
        has_a_home = launches and (len(launches) == 1 or fate.note != _ABSORBED)
        if has_a_home and node.kind == "op" and not (node.op and node.op.regions):
            node.kernel = launches[0].kernel


def _with_an_origin_for_each_op(graph: Module) -> Module:
    """Ops that were copied from each other, or read from text, may share one or have none."""
    copy = Copier().module(graph)
    for op in copy.entry.body.walk():
        op.location = origin_at(*(op.location or ("", 0)), call_of(op.location))
    return copy


def _computes(op: Op) -> bool:
    return isinstance(op.kind, Elementwise) or op.kind in (*kernel.SCHEDULED, kernel.reduce)


def _place_launches(module: Module) -> None:
    """A kernel is drawn in the innermost call that has all of its work."""
    for launch in module.entry.body.walk():
        if launch.kind is kernel.launch and isinstance(launch.location, Origin):
            body = module.functions[launch.attrs["callee"].name].body
            parts = zip(body.walk(), parts_of(launch.location), strict=True)
            if chains := [calls_of(location) for op, location in parts if _computes(op)]:
                shared = [x[0] for x in zip(*chains, strict=False) if len(set(x)) == 1]
                launch.location.call = shared[-1] if shared else None


def _is_head(node: Node) -> bool:
    """Whether it is the leaf that takes the operands of the group around it."""
    return node.parent is not None and node.op is node.parent.op


def _launch_around(node: Node) -> Node | None:
    return next((x for x in node.path() if x.kind == "kernel"), None)


def _key(node: Node, op: Op) -> tuple[str, int]:
    launch = _launch_around(node)
    return launch.op.attrs["callee"].name if launch and launch.op else "", id(op.location)


def _own_fate(node: Node, made: dict[int, list[Node]]) -> Fate | None:
    location, seen = node.location, set()
    while isinstance(location, Origin) and id(location) not in seen:
        if id(location) in made:
            return Fate(made[id(location)], "" if location is node.location else _REPLACED)
        seen.add(id(location))
        location = location.replacement
    return None


def _absorbed_in(fates: Iterable[Fate]) -> Fate:
    nodes = list(dict.fromkeys(node for fate in fates for node in fate.nodes))
    return Fate(nodes, _ABSORBED) if nodes else _REMOVED
