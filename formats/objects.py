"""The objects that hold a model's variables, as a graph that can be stored."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.state.module import children
from graphkiln.frontend.trace import current_trace


class Node(NamedTuple):
    """`path` is the shortest way to `value`. `children` are positions in the list of nodes."""

    value: Any
    path: tuple[str, ...]
    children: dict[str, int]

    @property
    def key(self) -> str:
        """The path as one name, which no other path has."""
        steps = (step.replace("%", "%25").replace("/", "%2F") for step in self.path)
        return "/".join(steps).replace("__metadata__", "%5F_metadata__")


def object_graph(root: Any, children: Any = children) -> list[Node]:
    """Each object once, however many ways lead to it, starting with `root`."""
    nodes, positions = [Node(root, (), {})], {id(root): 0}
    for node in nodes:
        for name, child in children(node.value).items():
            if id(child) not in positions:
                positions[id(child)] = len(nodes)
                nodes.append(Node(child, (*node.path, name), {}))
            node.children[name] = positions[id(child)]
    return nodes


def refuse_in_a_trace(action: str) -> None:
    if current_trace() is not None:
        raise TraceError(
            f"{action} cannot be done inside a compiled function",
            "Do it between calls.",
        )
