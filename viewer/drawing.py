"""`gk.view`: a function's drawing, in each of its forms."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from graphkiln.codegen.durable import write_files
from graphkiln.frontend.function.concrete import ConcreteFunction
from graphkiln.frontend.function.decorator import BoundFunction, Function
from graphkiln.frontend.function.specialization import Specialization
from graphkiln.frontend.function.stages import chosen_target
from graphkiln.frontend.specs import TensorSpec
from graphkiln.ir.steps import step
from graphkiln.ir.target import Target
from graphkiln.viewer.dot import dot_source
from graphkiln.viewer.engine import run_dot
from graphkiln.viewer.events import event_file
from graphkiln.viewer.lineage import STAGE_NAMES, Lineage
from graphkiln.viewer.page import framed, page

_FORMS = {".html": "html", ".htm": "html", ".svg": "svg", ".dot": "dot", ".gv": "dot"}
_BOXES_IN_A_PICTURE = 100
# With more arguments than this, most are weights, and are drawn where they are used.
_MOST_ARGUMENTS_ON_TOP = 6


def view(
    function: ConcreteFunction | Function | BoundFunction,
    path: str | os.PathLike[str] | None = None,
    *,
    stage: str = "graph",
    target: Target | str | None = None,
    depth: int | None = None,
    logdir: str | os.PathLike[str] | None = None,
) -> Drawing:
    """Draw a stage of a function, and save it as .html, .svg or .dot, or in a TensorBoard `logdir`.

    `depth` is how many levels of groups are unfolded. By default it is as many as stay readable.
    """
    if path is not None:
        form_of(path)
    drawing = Drawing(_concrete(function), stage, chosen_target(target), depth)
    if path is not None:
        drawing.save(path)
    if logdir is not None:
        drawing.log(logdir)
    return drawing


def form_of(path: str | os.PathLike[str]) -> str:
    if (form := _FORMS.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"cannot draw into {path}: its name must end in .html, .svg or .dot")
    return form


def _concrete(function: Any) -> ConcreteFunction:
    if isinstance(function, ConcreteFunction):
        return function
    if not isinstance(function, Function | BoundFunction):
        raise TypeError(f"gk.view draws a gk.function, not a {type(function).__name__}")
    if len(traced := function.concrete_functions()) != 1:
        raise ValueError(
            f"{function.__name__} has {len(traced)} graphs: "
            "draw the one that get_concrete_function gives"
        )
    return traced[0]


def _output_keys(traced: Specialization) -> dict[int, str]:
    """By position, if the function returns a dict of arrays, as a model does."""
    returned, outputs = traced.returned, traced.traced_module.entry.body.yielded
    specs = returned.structured if type(returned.structured) is dict else {}
    if not all(isinstance(x, TensorSpec) for x in specs.values()):
        return {}
    positions = {value: k for k, value in enumerate(outputs[: len(traced.epilogue.outputs)])}
    pairs = zip(specs, returned.values, strict=False)
    return {positions[value]: str(key) for key, value in pairs if value in positions}


class Drawing:
    """A notebook shows it as the page."""

    def __init__(
        self, function: ConcreteFunction, stage: str, target: Target, depth: int | None
    ) -> None:
        if stage not in STAGE_NAMES:
            raise ValueError(
                f"cannot draw the stage {stage!r}: choose from {', '.join(STAGE_NAMES)}"
            )
        if depth is not None and depth < 0:
            raise ValueError(f"the depth cannot be {depth}: 0 folds every group")
        traced, _ = function.trace
        names = zip(traced.module.entry.attrs["inputs"], traced.inputs, strict=True)
        arguments = {name for name, input_ in names if input_.argument}
        if len(arguments) > _MOST_ARGUMENTS_ON_TOP:
            arguments &= set(traced.parameters)
        with step("draw"):
            self._lineage = Lineage(traced.module, target, arguments)
        for diagram in self._lineage.diagrams.values():
            outputs = [x for x in diagram.root.children if x.kind == "output"]
            for position, key in _output_keys(traced).items():
                outputs[position].label = key
        self._diagram = self._lineage.diagrams[stage]
        self._target, self._depth = target.name, depth

    @step("lay out")
    def html(self) -> str:
        return page(self._lineage, self._diagram.stage, self._depth, self._target)

    @step("lay out")
    def svg(self) -> str:
        unfolded = self._diagram.unfolded(self._depth, _BOXES_IN_A_PICTURE)
        return run_dot(dot_source(self._diagram, unfolded), "svg")

    def dot(self) -> str:
        """Unless a depth was given, it has every op."""
        depth = len(self._diagram.nodes) if self._depth is None else self._depth
        return dot_source(self._diagram, self._diagram.unfolded(depth, 0))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_files({Path(path): getattr(self, form_of(path))().encode()})

    def log(self, logdir: str | os.PathLike[str]) -> Path:
        """Add an event file to the folder, and give its path."""
        folder, (seconds, rest) = Path(logdir), divmod(time.time_ns(), 10**9)
        path = folder / f"events.out.tfevents.{seconds}.graphkiln.{rest:09}"
        folder.mkdir(parents=True, exist_ok=True)
        write_files({path: event_file(self._diagram, seconds + rest / 1e9)})
        return path

    def _repr_html_(self) -> str:
        return framed(self.html())

    def __repr__(self) -> str:
        return f"<gk.Drawing of the {self._diagram.stage} stage of {self._diagram.root.label}>"
