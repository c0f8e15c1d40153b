"""`graphkiln compile`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from graphkiln.cli.options import (
    output_option,
    report_written,
    takes_function,
    target_option,
    trace_source,
)
from graphkiln.cli.sources import load_signatures
from graphkiln.frontend.export import export

_ALL_CORES = "all"


def _thread_count(context: click.Context, option: click.Parameter, text: str) -> int | bool:
    return text == _ALL_CORES or int(click.INT(text, option, context))


@click.command("compile")
@takes_function
@output_option(
    "The .o, .a, .so, .dylib, .dll or .wasm to write. NAME.h is written beside it.", required=True
)
@target_option
@click.option("--name", help="The function's name in C. By default, its name in SOURCE.")
@click.option(
    "--capacity", type=int, help="The most elements of an output whose size depends on values."
)
@click.option(
    "--threads",
    is_flag=False,
    flag_value=_ALL_CORES,
    default="1",
    callback=_thread_count,
    metavar="[N]",
    help="How many threads a call may use. Without N, as many as this machine has cores.",
)
@click.option("--cpu", help="A CPU in the place of the target's, by its name in LLVM.")
@click.option("--features", help="Changes to the CPU's features, such as '+dotprod,-fp64'.")
@click.option("--float-abi", help="soft, softfp or hard; on RISC-V also ilp32, ilp32f or ilp32d.")
@click.option(
    "--all",
    "whole",
    is_flag=True,
    help="Compile each signature of a saved model, as NAME_SIGNATURE.",
)
def compile_(
    source: str, texts: Sequence[str], output: Path, name: str | None, whole: bool, **options: Any
) -> None:
    """Compile a function to a library with a C header, and print the memory that it needs."""
    if whole and texts:
        raise click.UsageError("--all takes the signatures as they are, with no --arg.")
    if name is None and not Path(source).exists():
        name = source.rpartition(":")[2].rpartition(".")[2]
    functions: Any = load_signatures(source) if whole else trace_source(source, texts)
    if whole:
        name = "model" if name is None else name
        functions = {f"{name}_{key}": signature for key, signature in functions.items()}
    written = export(functions, output, name=name, **options)
    report_written(written)
    click.echo(written.needs)
