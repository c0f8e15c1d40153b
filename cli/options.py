"""The options and steps that several commands share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from graphkiln.cli.arguments import parse_arguments
from graphkiln.cli.sources import load_function
from graphkiln.codegen.targets import TARGET_NAMES
from graphkiln.frontend.function.concrete import ConcreteFunction

argument_option = click.option(
    "--arg",
    "texts",
    multiple=True,
    metavar="ARG",
    help="Once for each argument: a type such as 'f32[batch,4]', a data file (.npy, .npz, .csv, "
    ".json) or a Python literal. NAME=ARG passes it by keyword.",
)


def takes_function(command: Callable[..., None]) -> Callable[..., None]:
    return click.argument("source")(argument_option(command))


target_option = click.option(
    "--target", type=click.Choice(TARGET_NAMES), help="The machine to compile for."
)


def output_option(help_: str, *, required: bool = False) -> Callable[[Any], Any]:
    path = click.Path(path_type=Path)
    return click.option("-o", "--output", type=path, required=required, help=help_)


def trace_source(source: str, texts: Sequence[str]) -> ConcreteFunction:
    # Standard output is kept for results, so what the user's code prints goes with our progress.
    with redirect_stdout(sys.stderr):
        function = load_function(source)
        if function.input_signature is not None and not texts:
            return function.get_concrete_function()
        if not texts and len(traced := function.concrete_functions()) == 1:
            return traced[0]
        args, kwargs = parse_arguments(function, texts)
        return function.get_concrete_function(*args, **kwargs)


def report_written(paths: list[Path]) -> None:
    click.echo(f"Wrote {', '.join(map(str, paths))}", err=True)
