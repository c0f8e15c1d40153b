"""Has Graphviz lay out each group by itself, with the groups inside it folded.

The page can then unfold any of them with no engine of its own, by making room for the inner layout.
An edge that crosses a group's border passes through a port at its top or bottom.
"""

from __future__ import annotations

import unicodedata
from typing import Any

from graphkiln.viewer.engine import run_dot
from graphkiln.viewer.labels import shortened
from graphkiln.viewer.nodes import Diagram, Node, Wire, shared_length

# In pixels, for the page's monospaced type.
_BOX_HEIGHT, _PADDING, _LABEL_WIDTH, _TYPE_WIDTH, _ICON_WIDTH = 40, 22, 7.3, 6.4, 18
_PER_INCH = 72
# The limits on Graphviz's searches keep a tangled group from taking minutes.
_SETTINGS = (
    "graph [nodesep=0.25, ranksep=0.36, nslimit=8, nslimit1=8, mclimit=0.5];"
    'node [shape=box, fixedsize=true, label=""]; edge [dir=none];'
)

# An end of None is a port.
_Link = tuple[Node | None, Node | None, Wire]


def lay_out(diagram: Diagram, wires: dict[Wire, int]) -> dict[int, Any]:
    """By each group's number: a `drawing` in pixels, and `links` of two ends, a wire and a curve.

    The ends number the drawing's boxes, which are the group's children and then its ports.
    """
    drawings: dict[str, Any] = {}
    levels, links = {}, _links(diagram)
    for group in diagram.nodes:
        if group.children or group is diagram.root:
            boxes: dict[object, int] = {child: k for k, child in enumerate(group.children)}
            curves: dict[tuple[int, int], int] = {}
            numbered = []
            for tail, head, wire in links.get(group, ()):
                start = boxes.setdefault(tail or ("source", wire), len(boxes))
                end = boxes.setdefault(head or ("sink", wire), len(boxes))
                curve = curves.setdefault((start, end), len(curves))
                numbered.append((start, end, wires[wire], curve))
            source = _source(list(boxes), list(curves))
            # Calls of one function mostly look alike.
            if source not in drawings:
                drawings[source] = _parsed(run_dot(source, "plain"), len(boxes), curves)
            levels[group.number] = {"drawing": drawings[source], "links": numbered}
    return levels


def _links(diagram: Diagram) -> dict[Node, dict[_Link, None]]:
    links: dict[Node, dict[_Link, None]] = {}
    for wire, target in diagram.edges:
        start, end = wire.source.path(), target.path()
        common = shared_length([start, end])
        found: list[tuple[Node, _Link]] = [(start[common - 1], (start[common], end[common], wire))]
        found += [(start[k - 1], (start[k], None, wire)) for k in range(common + 1, len(start))]
        found += [(end[k - 1], (None, end[k], wire)) for k in range(common + 1, len(end))]
        for group, link in found:
            links.setdefault(group, {})[link] = None
    return links


def _columns(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(x) in "WF") for x in shortened(text))


def _source(boxes: list[object], curves: list[tuple[int, int]]) -> str:
    lines = []
    for number, box in enumerate(boxes):
        if isinstance(box, Node):
            label = _columns(box.label) * _LABEL_WIDTH + _ICON_WIDTH * bool(box.children)
            width = _PADDING + max(label, _columns(box.types) * _TYPE_WIDTH, 40)
            lines.append(
                f"{number} [width={width / _PER_INCH:.2f}, height={_BOX_HEIGHT / _PER_INCH}];"
            )
        elif isinstance(box, tuple):
            lines.append(f"{{rank={box[0]}; {number} [width=0.02, height=0.02]}}")
    lines += [f"{start} -> {end};" for start, end in curves]
    return "\n".join(["digraph {", _SETTINGS, *lines, "}"])


def _parsed(plain: str, count: int, curves: dict[tuple[int, int], int]) -> dict[str, Any]:
    """Graphviz's plain format counts in inches, from the bottom up."""
    (_, _, width, height), *rows = (x.split() for x in plain.replace("\\\n", "").splitlines())

    def pixels(inches: str | float) -> float:
        return round(float(inches) * _PER_INCH, 1)

    def point(x: str, y: str) -> tuple[float, float]:
        return pixels(x), pixels(float(height) - float(y))

    boxes: list[object] = [None] * count
    points: list[object] = [[]] * len(curves)
    for kind, *fields in rows:
        if kind == "node":
            boxes[int(fields[0])] = (*point(*fields[1:3]), *map(pixels, fields[3:5]))
        elif kind == "edge":
            numbers = fields[3 : 3 + 2 * int(fields[2])]
            curve = curves[int(fields[0]), int(fields[1])]
            points[curve] = list(map(point, numbers[::2], numbers[1::2]))
    return {"size": (pixels(width), pixels(height)), "boxes": boxes, "curves": points}
