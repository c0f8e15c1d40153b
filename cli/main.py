"""The `graphkiln` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphkiln.cli.arguments import parse_arguments
from graphkiln.cli.compile import compile_
from graphkiln.cli.errors import InputError, describe
from graphkiln.cli.modules import transform
from graphkiln.cli.options import (
    output_option,
    report_written,
    takes_function,
    target_option,
    trace_source,
)
from graphkiln.cli.progress import showing_progress
from graphkiln.cli.results import encoder_for, format_result
from graphkiln.cli.serve import serve
from graphkiln.cli.show import show
from graphkiln.cli.sources import load_function
from graphkiln.cli.view import view
from graphkiln.codegen.durable import write_files
from graphkiln.codegen.targets import TARGET_NAMES, can_run, named_target
from graphkiln.frontend.function.stages import DUMP_STAGES
from graphkiln.frontend.specs import TensorSpec
from graphkiln.lowering.pipeline import PASSES

if TYPE_CHECKING:
    from graphkiln.frontend.profiling.profile import Profile

_SUFFIXES = {"python": ".py", "llvm": ".ll", "asm": ".s"}


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            with showing_progress():
                return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (Exception, SystemExit) as error:
            if context.params["traceback"]:
                raise
            raise click.ClickException(describe(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphkiln")
@click.option("--traceback", is_flag=True, help="Show the whole traceback of an error.")
def main(traceback: bool) -> None:
    """Compile NumPy functions to native code.

    SOURCE is file.py:function or module:function, which need not be decorated, an .onnx or .tflite
    file, or the folder of a saved model. FOLDER:NAME picks one of its signatures or functions.
    """


def _profiling() -> AbstractContextManager[Profile]:
    from graphkiln.frontend.profiling.profile import profile

    return profile()


def _save(contents: dict[Path, bytes]) -> None:
    write_files(contents)
    report_written(list(contents))


@main.command()
@takes_function
@output_option("Save the result as .npy, .npz, .csv or .json, rather than print it.")
@click.option("--profile", is_flag=True, help="Report where the time goes, on standard error.")
@click.option(
    "--trace", type=click.Path(path_type=Path), help="Profile, and save a timeline for Perfetto."
)
def run(
    source: str, texts: Sequence[str], output: Path | None, profile: bool, trace: Path | None
) -> None:
    """Compile a function and call it."""
    encode = output and encoder_for(output)
    with redirect_stdout(sys.stderr):
        function = load_function(source)
        args, kwargs = parse_arguments(function, texts)
        if any(isinstance(value, TensorSpec) for value in (*args, *kwargs.values())):
            raise InputError("run needs values, not types: give --arg a data file or a literal")
        # The data may set other sizes than a TFLite file states.
        is_resizable = getattr(function, "is_resizable", False)
        with _profiling() if profile or trace else nullcontext() as taken:
            sized = function.get_concrete_function(*args, **kwargs) if is_resizable else function
            result = sized(*args, **kwargs)
    if output and encode:
        _save({output: encode(result)})
    else:
        click.echo(format_result(result))
    if taken:
        click.echo(taken, err=True)
    if taken and trace:
        taken.save_trace(trace)
        report_written([trace])


@main.command()
@takes_function
@click.option("--stage", type=click.Choice([*DUMP_STAGES, "all"]), required=True)
@target_option
@output_option("Write a file for each stage into this folder.")
def dump(
    source: str, texts: Sequence[str], stage: str, target: str | None, output: Path | None
) -> None:
    """Show a function at a stage of its compilation."""
    concrete = trace_source(source, texts)
    stages = DUMP_STAGES if stage == "all" else (stage,)
    dumps = {name: concrete.dump(name, target).rstrip("\n") + "\n" for name in stages}
    if output:
        output.mkdir(parents=True, exist_ok=True)
        files = {name: output / (name + _SUFFIXES.get(name, ".mlir")) for name in dumps}
        _save({files[name]: text.encode() for name, text in dumps.items()})
    elif stage == "all":
        click.echo("\n".join(f"// ===== {name} =====\n{text}" for name, text in dumps.items()))
    else:
        click.echo(dumps[stage], nl=False)


@main.command()
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@click.option("--pass", "passes", type=click.Choice(list(PASSES)), multiple=True)
@click.option("--to", "stage", type=click.Choice(DUMP_STAGES[1:]), help="Then lower to this stage.")
@target_option
@output_option("Write to this file, rather than print.")
def opt(
    file: Path, passes: Sequence[str], stage: str | None, target: str | None, output: Path | None
) -> None:
    """Verify a dumped stage, run passes on it and lower it. FILE may be - for standard input."""
    text = transform(file, passes, stage, target).rstrip("\n") + "\n"
    if output:
        _save({output: text.encode()})
    else:
        click.echo(text, nl=False)


main.add_command(compile_)
main.add_command(serve)
main.add_command(show)
main.add_command(view)


@main.command()
def targets() -> None:
    """List the machines that --target can name."""
    rows = [("NAME", "TRIPLE", "CPU", "VECTORS", "FPU", "FLOAT ABI", "RUNS HERE")]
    for target in map(named_target, TARGET_NAMES):
        vectors = f"{8 * target.vector_bytes} bits" if target.vector_bytes else "-"
        floats = f"float{target.float_bits}" if target.float_bits else "-", target.float_abi or "-"
        runs = "yes" if can_run(target) else "no"
        rows.append((target.name, target.triple, target.cpu, vectors, *floats, runs))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
