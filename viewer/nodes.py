"""What is drawn: a tree of groups, with edges between its leaves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from graphkiln.ir.core import Location, Op
from graphkiln.ir.types import Type

# A "call" is a function, a layer or a scope. A "run" is some of the ops of an oversized group.
Kind: TypeAlias = Literal["input", "output", "constant", "op", "call", "control", "kernel", "run"]

_FEWEST_BOXES = 12


class Node:
    """A group if it has children. `kernel` numbers the launch that does its work."""

    def __init__(
        self, kind: Kind, label: str, location: Location | None = None, op: Op | None = None
    ) -> None:
        self.kind = kind
        self.label = label
        self.location = location
        self.op = op
        # The second line of its box, and the op as it would be written.
        self.types = self.text = ""
        self.kernel: int | None = None
        self.parent: Node | None = None
        self.children: list[Node] = []
        self.number = -1

    def add(self, child: Node) -> Node:
        child.parent = self
        self.children.append(child)
        return child

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def path(self) -> list[Node]:
        """From the root to this node."""
        return [*self.parent.path(), self] if self.parent else [self]


class Wire(NamedTuple):
    """One result of a leaf, or the memory that it has written."""

    source: Node
    slot: int
    type: Type


class Edge(NamedTuple):
    wire: Wire
    target: Node


class Diagram(NamedTuple):
    """`nodes` are in the order of their numbers, each group before what it holds."""

    stage: str
    nodes: list[Node]
    edges: list[Edge]

    @property
    def root(self) -> Node:
        return self.nodes[0]

    def unfolded(self, depth: int | None, most_boxes: int) -> set[Node]:
        """The groups down to `depth`, or else as many whole levels as fit in `most_boxes`."""
        groups, shown = {self.root}, self.root.children
        count, level = len(shown), 0
        # A folded kernel already lists its ops, until they have become loops.
        closed = "kernel" if depth is None and self.stage == "kernel" else None
        while opening := [x for x in shown if x.children and x.kind != closed]:
            shown = [child for group in opening for child in group.children]
            count, level = count + len(shown), level + 1
            # One group with all the work in it would say nothing while folded.
            is_wrapper = len(opening) == 1 and count - len(shown) < _FEWEST_BOXES
            if (count > most_boxes and not is_wrapper) if depth is None else level > depth:
                break
            groups.update(opening)
        return groups


def shared_length(paths: Iterable[list[Node]]) -> int:
    """How many nodes all the paths start with."""
    same = [len(set(level)) == 1 for level in zip(*paths, strict=False)]
    return same.index(False) if False in same else len(same)
