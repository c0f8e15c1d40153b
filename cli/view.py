"""`graphkiln view`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from graphkiln.cli.errors import InputError
from graphkiln.cli.options import (
    output_option,
    report_written,
    takes_function,
    target_option,
    trace_source,
)
from graphkiln.lowering.pipeline import STAGES


@click.command()
@takes_function
@click.option(
    "--stage", type=click.Choice([x.name for x in STAGES]), default="graph", show_default=True
)
@target_option
@output_option("The drawing: an .html page, an .svg picture or a .dot file.")
@click.option(
    "--logdir", type=click.Path(path_type=Path), help="Add an event file for TensorBoard here."
)
@click.option("--depth", type=click.IntRange(min=0), help="How many levels of groups to unfold.")
def view(
    source: str,
    texts: Sequence[str],
    stage: str,
    target: str | None,
    output: Path | None,
    logdir: Path | None,
    depth: int | None,
) -> None:
    """Draw a function at a stage of its compilation."""
    from graphkiln.viewer import drawing

    if output is None and logdir is None:
        raise InputError(
            "say where to draw: -o graph.html, graph.svg or graph.dot, or --logdir DIR"
        )
    if output is not None:
        try:
            drawing.form_of(output)
        except ValueError as error:
            raise InputError(str(error)) from None
    drawn = drawing.view(
        trace_source(source, texts), output, stage=stage, target=target, depth=depth
    )
    report_written([path for path in (output, logdir and drawn.log(logdir)) if path])
