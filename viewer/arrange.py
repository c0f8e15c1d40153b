"""Tidies the groups of a diagram, so that each is small enough to lay out and to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

from graphkiln.viewer import labels
from graphkiln.viewer.dataflow import Flow
from graphkiln.viewer.nodes import Diagram, Node, Wire, shared_length

_MOST_CHILDREN, _RUN_LENGTH = 120, 50


def arranged(stage: str, flow: Flow, kept_on_top: Container[str]) -> Diagram:
    """Constants, updates, and inputs whose names are not `kept_on_top`, move to their ops."""
    movable = {x for x in flow.inputs if x.label not in kept_on_top} | {*flow.updates}
    movable |= {x for x in flow.root.walk() if x.kind == "constant"}
    _sink(flow, movable)
    _tidy(flow.root)
    if _split_oversized(flow.root, movable):
        _sink(flow, movable)
    nodes = list(flow.root.walk())
    for number, node in enumerate(nodes):
        node.number = number
    _describe_results(flow)
    return Diagram(stage, nodes, flow.edges)


def _sink(flow: Flow, movable: set[Node]) -> None:
    users: dict[Node, list[list[Node]]] = {}
    for wire, target in flow.edges:
        if wire.source in movable:
            users.setdefault(wire.source, []).append(target.path()[:-1])
        elif target in movable:
            users.setdefault(target, []).append(wire.source.path()[:-1])
    for node, paths in users.items():
        home = flow.root
        for group in paths[0][: shared_length(paths)]:
            if group.kind not in ("call", "run"):
                break
            home = group
        if node.parent and node.parent is not home:
            node.parent.children.remove(node)
            node.parent = home
            home.children.insert(len(home.children) * (node.kind == "output"), node)


def _tidy(group: Node) -> None:
    """Drop empty groups, and calls that only wrap a kernel. Number the calls that share a name."""
    children, uses = [], Counter[str]()
    for child in group.children:
        _tidy(child)
        if child.op is None and child.kind in ("call", "control"):
            work = [x for x in child.children if x.kind not in ("input", "constant", "output")]
            is_wrapper = child.kind == "call" and [x.kind for x in work] == ["kernel"]
            if is_wrapper or not child.children:
                children += child.children
                continue
        children.append(child)
    is_composite = group.op and group.kind == "call"
    if is_composite and [(x.kind, x.op) for x in children] == [("call", None)]:
        # The Python function that is a composite's body.
        children = children[0].children
    group.children = children
    for child in children:
        child.parent = group
        if child.kind == "call" and child.op is None:
            uses[name := child.label] += 1
            child.label = name if uses[name] == 1 else f"{name}_{uses[name] - 1}"


def _split_oversized(group: Node, movable: Container[Node]) -> bool:
    changed = any([_split_oversized(child, movable) for child in group.children])  # noqa: C419
    own = [x for x in group.children if x.kind not in ("input", "output") and x not in movable]
    spans = {child: (k, k) for k, child in enumerate(own, 1)}
    while len(own) > _MOST_CHILDREN:
        runs = []
        for start in range(0, len(own), _RUN_LENGTH):
            members = own[start : start + _RUN_LENGTH]
            first, last = spans[members[0]][0], spans[members[-1]][1]
            runs.append(run := Node("run", f"steps {first} to {last}"))
            spans[run] = first, last
            for member in members:
                run.add(member)
        group.children = [x for x in group.children if x.parent is group]
        own, changed = list(map(group.add, runs)), True
    return changed


def _describe_results(flow: Flow) -> None:
    """A group shows the types of what leaves it."""
    leaving: dict[Node, dict[Wire, None]] = {}
    for wire, target in flow.edges:
        paths = [wire.source.path(), target.path()]
        for group in paths[0][shared_length(paths) : -1]:
            leaving.setdefault(group, {})[wire] = None
    for group, wires in leaving.items():
        group.types = group.types or labels.types_text(wire.type for wire in wires)
