"""A diagram in Graphviz's language, with its groups as clusters."""

from __future__ import annotations

import html
from collections.abc import Container, Iterator

from graphkiln.viewer.colours import KERNEL_COLOURS
from graphkiln.viewer.labels import shortened
from graphkiln.viewer.nodes import Diagram, Node

_SETTINGS = (
    'graph [fontname="Helvetica", fontsize=11, fontcolor="#475569", labeljust=l, bgcolor=white, '
    "nodesep=0.25, ranksep=0.3, pad=0.15, newrank=true, nslimit=20];",
    'node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=12, '
    'fontcolor="#0f172a", margin="0.14,0.05", height=0.4];',
    'edge [color="#8492a6", arrowsize=0.6];',
)
_PLAIN, _END, _GROUP = ("#ffffff", "#94a3b8"), ("#e2e8f0", "#64748b"), ("#f6f8fb", "#b6c2d2")
_LONGEST_TEXT = 80


def dot_source(diagram: Diagram, unfolded: Container[Node]) -> str:
    def box(leaf: Node) -> Node:
        return next(x for x in leaf.path() if x not in unfolded)

    pairs = dict.fromkeys((box(wire.source), box(target)) for wire, target in diagram.edges)
    edges = [f"n{x.number} -> n{y.number};" for x, y in pairs if x is not y]
    body = [*_SETTINGS, *_contents(diagram.root, unfolded), *edges]
    return "\n".join([f'digraph "{diagram.stage}" {{', *(f"  {line}" for line in body), "}\n"])


def _text(text: str) -> str:
    """For a label in angle brackets. Graphviz replaces `\\N` and the like even in those."""
    return html.escape(shortened(text, _LONGEST_TEXT)).replace("&#x27;", "'").replace("\\", "\\\\")


def _colours(node: Node) -> str:
    if node.kernel is not None:
        fill, border = KERNEL_COLOURS[node.kernel % len(KERNEL_COLOURS)]
    else:
        fill, border = _GROUP if node.children else _PLAIN if node.kind == "op" else _END
    return f'fillcolor="{fill}", color="{border}"'


def _contents(group: Node, unfolded: Container[Node]) -> Iterator[str]:
    for node in group.children:
        name = _text(node.label.strip() or "?")
        if node in unfolded:
            yield f"subgraph cluster_{node.number} {{"
            yield f'  graph [label=<{name}>, style="rounded,filled", {_colours(node)}];'
            yield from (f"  {line}" for line in _contents(node, unfolded))
            yield "}"
            continue
        label = f"<b>{name}</b>" if node.children else name
        if node.types:
            label += f'<br/><font point-size="10" color="#475569">{_text(node.types)}</font>'
        border = ", penwidth=2" if node.children else ""
        yield f"n{node.number} [label=<{label}>, {_colours(node)}{border}];"
