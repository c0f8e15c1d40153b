"""`graphkiln show`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import click

from graphkiln.cli.errors import InputError
from graphkiln.cli.options import argument_option, trace_source
from graphkiln.cli.sources import saved_functions
from graphkiln.formats.objects import object_graph
from graphkiln.formats.saved_model.functions import signature_text
from graphkiln.formats.saved_model.loading import load
from graphkiln.formats.saved_model.signatures import named_ends
from graphkiln.formats.saved_model.traces import describe_trace
from graphkiln.formats.saved_model.trees import slots_in, spec_text
from graphkiln.frontend.function.standalone import standalones
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.variable import Variable
from graphkiln.ir.core import Block, Module
from graphkiln.ir.graph.composites import composite


@click.command()
@click.argument("source", required=False)
@argument_option
@click.option("--dir", "folder", metavar="DIR", help="A saved model, in the place of SOURCE.")
@click.option("--all", "everything", is_flag=True, help="List a saved model's functions too.")
@click.option("--signature_def", metavar="NAME", help="Show only this signature.")
@click.option("--tag_set", hidden=True, expose_value=False)
def show(
    source: str | None,
    texts: Sequence[str],
    folder: str | None,
    everything: bool,
    signature_def: str | None,
) -> None:
    """Print the signatures, variables and op counts of a model or a function."""
    if (source is None) == (folder is None):
        raise click.UsageError("Give either SOURCE or --dir.")
    if source is None or (Path(source).is_dir() and not texts):
        lines = _saved_model(load(folder or source or ""), signature_def, everything)
    else:
        lines = _function(source, texts)
    for line in lines:
        # Names come from files, and must not steer the terminal.
        click.echo("".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in line))


def _saved_model(model: Any, only: str | None, everything: bool) -> Iterator[str]:
    if only is not None and only not in model.signatures:
        raise InputError(f"there is no signature {only!r}. It has: {', '.join(model.signatures)}")
    signatures = {name: x for name, x in model.signatures.items() if only in (None, name)}
    for name, signature in signatures.items():
        inputs, outputs = signature.structured_input_signature[1], signature.structured_outputs
        yield from _signature(f"Signature {name}", inputs, outputs, signature.saved_graph.module)
    functions = saved_functions(model)
    for path, function in functions.items() if everything or not signatures else ():
        yield f"Function {path}"
        for graph in function.graphs:
            yield f"  {signature_text(path, graph)}"
            yield from _op_counts(graph.module, "    ")
    graphs = [x.saved_graph for x in signatures.values()]
    graphs += (graph for function in functions.values() for graph in function.graphs)
    used = (variable for graph in graphs for variable in graph.variables)
    paths = {id(node.value): ".".join(node.path) for node in object_graph(model)}
    listed = {id(x): x for x in (*model.variables, *used)}
    yield from _variables((x, paths[key]) for key, x in listed.items())
    if weights := {id(x): x.nbytes for graph in graphs for x in graph.weights}:
        yield f"Constants: {len(weights)}, {sum(weights.values()):,} bytes"


def _function(source: str, texts: Sequence[str]) -> Iterator[str]:
    concrete = trace_source(source, texts)
    (standalone,) = standalones([concrete.trace], any_constants=True)
    trace = describe_trace(concrete, standalone)
    inputs, outputs = (
        {name: slot.spec for name, slot in zip(names, slots_in(tree), strict=True)}
        for names, tree in zip(named_ends(trace), (trace.arguments, trace.result), strict=True)
    )
    yield from _signature(f"Function {concrete.name}", inputs, outputs, standalone.module)
    names = standalone.module.entry.attrs["inputs"][len(inputs) :]
    yield from _variables(zip(standalone.variables, names, strict=False))


def _signature(
    title: str, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec], module: Module
) -> Iterator[str]:
    yield title
    for role, specs in ("input ", inputs), ("output", outputs):
        yield from (f"  {role} {name}: {spec_text(spec)}" for name, spec in specs.items())
    yield from _op_counts(module, "  ")


def _op_names(block: Block) -> Iterator[str]:
    """A composite counts as one op. A name from a file may hold anything, so it is escaped."""
    for op in block.ops[:-1]:
        if op.kind is composite:
            yield repr(op.attrs["name"])[1:-1]
        else:
            yield op.kind.name.removeprefix("graph.")
            for region in op.regions:
                yield from _op_names(region)


def _op_counts(module: Module, indent: str) -> Iterator[str]:
    counts = Counter(_op_names(module.entry.body))
    listed = ", ".join(f"{name}\0{count}" for name, count in counts.most_common())
    text = f"{counts.total()} ops{': ' * bool(counts)}{listed}"
    yield fill(text, 100, initial_indent=indent, subsequent_indent=indent + "  ").replace("\0", " ")


def _variables(variables: Iterable[tuple[Variable, str]]) -> Iterator[str]:
    """With each goes the way to it, which stands in for a name that it was not given."""
    listed = list(variables)
    size = sum(x.size * x.dtype.itemsize for x, _ in listed)
    yield f"Variables: {len(listed)}, {size:,} bytes" if listed else "Variables: none"
    for variable, path in listed:
        type_ = spec_text(TensorSpec(variable.shape, variable.dtype))
        name = path if variable.name == "Variable" else variable.name
        yield f"  {name}: {type_}{', not trainable' * (not variable.trainable)}"
