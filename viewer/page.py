"""The HTML page. All text reaches it as JSON, which the script only ever shows as text."""

from __future__ import annotations

import html
import json
from importlib import resources
from string import Template
from typing import Any

from graphkiln.frontend.plain_text import place_text, printable, source_text
from graphkiln.ir.core import Location
from graphkiln.viewer.colours import KERNEL_COLOURS
from graphkiln.viewer.labels import shortened, type_text
from graphkiln.viewer.layout import lay_out
from graphkiln.viewer.lineage import Lineage
from graphkiln.viewer.nodes import Diagram, Node

_FIRST_BOXES = 48
_MOST_SUCCESSORS = 24
# A larger stage is laid out only if it is the one that was asked for. Its ops are listed anyway.
_MOST_NODES_UNASKED = 4000
_SCRIPTS = ("geometry.js", "canvas.js", "panel.js", "main.js")


def page(lineage: Lineage, stage: str, depth: int | None, target: str) -> str:
    places: dict[Location, int] = {}
    stages = {
        name: _stage(diagram, lineage, places, depth, is_asked_for=name == stage)
        for name, diagram in lineage.diagrams.items()
    }
    name = printable(lineage.diagrams[stage].root.label)
    data = {
        "name": name,
        "target": target,
        "first": stage,
        "stages": stages,
        "places": [(place_text(x), source_text(x)) for x in places],
        "colours": KERNEL_COLOURS,
    }
    return Template(_asset("page.html")).substitute(
        title=html.escape(name),
        style=_asset("page.css"),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script="\n".join(map(_asset, _SCRIPTS)),
    )


def framed(page_: str) -> str:
    """For a notebook, whose styles and scripts must not mix with the page's."""
    style = "width:100%;height:560px;border:1px solid #d5dce6;border-radius:6px"
    return (
        f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page_)}"></iframe>'
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _stage(
    diagram: Diagram,
    lineage: Lineage,
    places: dict[Location, int],
    depth: int | None,
    *,
    is_asked_for: bool,
) -> dict[str, Any]:
    def described(node: Node) -> dict[str, Any]:
        place = node.location if node.location and node.location.file else None
        fates = {
            stage: (note, len(nodes), [x.number for x in nodes[:_MOST_SUCCESSORS]])
            for stage, (nodes, note) in lineage.fates.get(node, {}).items()
        }
        name = printable(node.label)
        fields = {
            "kind": node.kind,
            "label": shortened(name),
            "name": name if name != shortened(name) else None,
            "types": shortened(node.types),
            "text": printable(node.text),
            "parent": node.parent and node.parent.number,
            "place": place and places.setdefault(place, len(places)),
            "kernel": node.kernel,
            "fates": fates,
        }
        return {key: value for key, value in fields.items() if value not in (None, "", {})}

    stage: dict[str, Any] = {"nodes": list(map(described, diagram.nodes))}
    if is_asked_for or len(diagram.nodes) <= _MOST_NODES_UNASKED:
        wires = {x: k for k, x in enumerate(dict.fromkeys(wire for wire, _ in diagram.edges))}
        stage["wires"] = [(x.source.number, type_text(x.type)) for x in wires]
        stage["edges"] = [(wires[wire], target.number) for wire, target in diagram.edges]
        stage["levels"] = lay_out(diagram, wires)
        stage["unfolded"] = sorted(x.number for x in diagram.unfolded(depth, _FIRST_BOXES))
    return stage
