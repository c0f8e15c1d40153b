"""Turns calls of Python functions into cases that are traced once, and run on many targets."""

import copy
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphkiln as gk
from graphkiln.codegen import llvm
from graphkiln.codegen.export.library import write_library
from graphkiln.codegen.export.support import Support
from graphkiln.codegen.export.unit import library_source
from graphkiln.codegen.targets import named_target
from graphkiln.frontend import structure
from graphkiln.frontend.function.exporting import lower_library
from graphkiln.ir.sizes import evaluate
from support import boards
from support.compare import kind_of

_NUMBERS = (np.ndarray, np.generic, bool, int, float, complex)
_CAPACITY = 4096
# An export does not count the frames of libgcc.
_LIBGCC_STACK = 160
_MOST_STACK = 4096


class Case(NamedTuple):
    """`compare(actual, expected)` is given each output, and then each input after the call."""

    label: str
    function: object
    inputs: list
    outputs: list
    inputs_afterwards: list
    compare: object


def leaves_of(tree):
    return structure.flatten(tree)[0]


def is_numeric(leaf):
    return isinstance(leaf, _NUMBERS) and kind_of(np.asarray(leaf).dtype) in "biufc"


def _arrays_in(args):
    arrays = (x for x in leaves_of(args) if isinstance(x, np.ndarray | np.generic))
    return [np.array(x, order="C") for x in arrays]


def record(label, function, args, compare, specs=None):
    """The case of calling `function` on `args`. It raises a TraceError if that needs Python."""
    concrete = gk.function(function).get_concrete_function(*(specs or args))
    concrete.standalone()
    own = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        outputs = [np.array(leaf) for leaf in leaves_of(function(*own)) if is_numeric(leaf)]
    return Case(label, concrete, _arrays_in(args), outputs, _arrays_in(own), compare)


def _rubbish(count, dtype):
    return np.full(count * dtype.itemsize, 0xA5, np.uint8).view(dtype)


def _call(case, interface, context):
    shapes = zip(interface.arrays, case.inputs, strict=False)
    sizes = {
        str(x): n for p, array in shapes for x, n in zip(p.type.shape, array.shape, strict=False)
    }
    arguments = [*(sizes[name] for name in interface.sizes), *case.inputs]
    for parameter, expected in zip(interface.arrays[len(case.inputs) :], case.outputs, strict=True):
        if parameter.capacity is None:
            arguments.append(_rubbish(expected.size, expected.dtype))
        else:
            shape = _rubbish(parameter.type.rank, np.dtype(np.int64))
            arguments += [_rubbish(parameter.capacity, expected.dtype), shape]
    arguments.append(boards.Workspace(evaluate(interface.workspace_bytes, sizes)))
    if not interface.takes_context:
        return boards.Call(interface.name, arguments)
    return boards.Call(interface.name, [boards.Workspace(context.bytes), *arguments], "cases_init")


def _check(case, interface, result):
    assert result.status == 0, f"the status is {result.status}"
    arrays = iter(result.arrays[len(case.inputs) :])
    for parameter, expected in zip(interface.arrays[len(case.inputs) :], case.outputs, strict=True):
        actual = next(arrays)
        if parameter.capacity is not None:
            shape = tuple(next(arrays).tolist())
            assert shape[: expected.ndim] == expected.shape, f"the shape is {shape}"
        case.compare(actual[: expected.size].reshape(expected.shape), expected)
    for pair in zip(result.arrays, case.inputs_afterwards, strict=False):
        case.compare(*pair)


def _object_and_stack(library, *, with_stack):
    """Working out the stack of each function doubles the time that an export takes."""
    if not with_stack:
        support = Support(library.target)
        code = llvm.to_object(library_source(library, support), library.target)
        return b"".join(support.weights.filled_in(code)), {}
    with tempfile.TemporaryDirectory() as folder:
        export = write_library(library, Path(folder, "cases.o"))
        spare = _LIBGCC_STACK * bool(export.needs.external)
        stacks = {name: x.stack_bytes + spare for name, x in export.needs.functions.items()}
        return export[0].read_bytes(), stacks


def failures(cases, target, *, with_stack=False):
    """What goes wrong when `cases` are exported as one library, and run on `target`."""
    target = named_target(target) if isinstance(target, str) else target
    functions = {f"case{number}": case.function for number, case in enumerate(cases)}
    library = lower_library(functions, target, "cases", _CAPACITY)
    pairs = list(zip(cases, library.functions, strict=True))
    code, stacks = _object_and_stack(library, with_stack=with_stack and target.bare_metal)
    results = boards.run(target, [code], [_call(*pair, library.context) for pair in pairs])
    problems = []
    for (case, interface), result in zip(pairs, results, strict=True):
        try:
            _check(case, interface, result)
            allowed = stacks.get(interface.name, _MOST_STACK)
            assert result.stack_bytes <= allowed, f"it takes {result.stack_bytes} bytes of stack"
        except AssertionError as error:
            problems.append(f"{case.label}: {error}")
    return problems
