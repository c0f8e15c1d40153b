"""A model as plain records, which hold no protobuf messages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from graphkiln.ir.core import Array


class Node(NamedTuple):
    """An input or output that is left out has the empty name. `line` is its place in the listing.

    The call of a model's own function has that as its `body`. An op that is defined by the function
    in its schema keeps its serialised `source`, from which that function is made.
    """

    op: str
    domain: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]
    line: int
    body: Graph | None = None
    source: bytes | None = None
    name: str = ""

    def reads(self) -> Iterator[str]:
        """The names that it uses, with all those in its subgraphs."""
        yield from self.inputs
        for attr in self.attrs.values():
            if isinstance(attr, Graph):
                yield from attr.reads()


class Graph(NamedTuple):
    """`constants` has the initializers and the results of Constant nodes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Array]
    nodes: tuple[Node, ...]

    def reads(self) -> Iterator[str]:
        yield from self.outputs
        for node in self.nodes:
            yield from node.reads()
