"""`graphkiln compile`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from graphkiln.cli.options import (
    output_option,
    report_written,
    takes_function,
    target_option,
    trace_source,
)
from graphkiln.frontend.export import export


@click.command("compile")
@takes_function
@output_option("The .so or .o to write. NAME.h is written beside it.", required=True)
@target_option
@click.option("--name", help="The function's name in C. By default, its name in SOURCE.")
def compile_(
    source: str, texts: Sequence[str], output: Path, target: str | None, name: str | None
) -> None:
    """Compile a function to a library with a C header."""
    name = source.rpartition(":")[2].rpartition(".")[2] if name is None else name
    report_written(export(trace_source(source, texts), output, target=target or "host", name=name))
