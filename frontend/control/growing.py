"""What can be done with a list that holds a `Run`, or is indexed by a traced number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.control import aliases, columns
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.context import current_context
from graphkiln.frontend.control.forms import (
    Describer,
    Growing,
    Record,
    Stack,
    Union,
    UnjoinableError,
    by_option,
    by_part,
    pack,
    selected,
)
from graphkiln.frontend.control.leaves import Elements, Form, Packer, Scalar, Unpacker
from graphkiln.frontend.control.loop import both
from graphkiln.frontend.control.snapshot import Copies
from graphkiln.frontend.control.undecided import (
    Choice,
    Run,
    is_growing,
    length_of,
    refuse_stray_runs,
    unknown_length,
)
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.tensor.tensor import wrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, TracedArray, as_index, as_size, cast, from_size, truth
from graphkiln.frontend.values.base import ops
from graphkiln.frontend.values.terms import spread
from graphkiln.ir.core import Value
from graphkiln.ir.floats import is_bfloat16
from graphkiln.ir.sizes import Size
from graphkiln.ir.types import DType

_LONGEST_LISTED, _LONGEST_SPELLED_OUT = 128, 10_000
_ITEM_WRITTEN = (
    "this writes to an array that was taken from a list that a compiled branch or loop changed",
    "Write to a .copy() of it, or keep the arrays in one larger array.",
)


def is_numeric(items: Sequence[Any]) -> bool:
    """Whether it holds numbers alone, which lose nothing by being kept in an array."""
    numbers = (int, float, np.number, np.bool_)
    return all(
        type(item) is Choice or isinstance(item, numbers) or _is_bfloat16(item) for item in items
    )


def _is_bfloat16(item: Any) -> bool:
    return isinstance(item, np.generic) and is_bfloat16(item.dtype)


def gathered(items: list[Any], *joining: Any) -> Run:
    """All of `items` as one run, whose form can hold `joining` too."""
    describer = Describer(None, None)

    def form_of(item: Any) -> Form:
        if is_growing(item):
            return Growing.of(map(form_of, item), length_of(item))
        if type(item) is list:
            return Record(list, dict(enumerate(map(form_of, item))))
        return item.form if type(item) is Run else describer.form(item)

    try:
        form = Growing.of(map(form_of, {id(x): x for x in (*items, *joining)}.values()))
        if len(items) == 1 and type(items[0]) is Run and form.item is items[0].form:
            return items[0]
        return form.gathered(items, Packer())
    except UnjoinableError as error:
        raise TraceError(f"a list {error}", "Give its items one shape.") from None


def listed(array: TracedArray, *, weak: bool) -> list[Any]:
    """The elements as nested lists of NumPy scalars, or if `weak` of Python numbers."""
    form: Form = Scalar(array.dtype, weak=weak)
    for length in reversed(array.dims[1:]):
        form = Stack(form, length)
    return [Run(form, [TracedArray.of(array.read())], array.dims[0])]


def is_long(array: TracedArray) -> bool:
    """Whether a list of its elements is better kept as a run, rather than one by one."""
    count = array.type.size
    return not isinstance(count, int) or count > _LONGEST_LISTED


def _item(run: Run, position: Size) -> Any:
    rows = [columns.read_rows(column.read(), position, None) for column in run.columns]
    unpacker = Unpacker(rows, {})
    item = run.form.unpack(unpacker)
    for leaf, storage in unpacker.storages.items():
        storage.refusal = _ITEM_WRITTEN
        column = run.columns[leaf].storage
        linked = [link.other for link in aliases.links_of(column)]
        columns.watch(storage, linked + aliases.distant_from(column))
    current_context().copies += map(Copies.of, unpacker.copies.values())
    return item


def _position(index: Any, length: Size, problem: str) -> Size:
    number, end = as_index(index), from_size(length)
    trace = active_trace()
    trace.check(truth((-end <= number) & (number < end)), IndexError, problem)
    return as_size(branch(truth(number < 0), lambda: number + end, lambda: number))


def get_item(items: list[Any], index: Any) -> Any:
    if type(index) is slice:
        run = gathered(items)
        parts = [column[: from_size(run.length)][index] for column in run.columns]
        if not parts:
            raise unknown_length("sliced")
        return [Run(run.form, columns.held([x.read() for x in parts], parts), parts[0].dims[0])]
    if type(index) is int and -len(items) <= index < len(items):
        passed = items[: index + 1] if index >= 0 else items[index:]
        if not is_growing(passed):
            return items[index]
    position = _position(index, length_of(items), "list index out of range")
    if not is_growing(items) and len({*map(type, items)}) == 1 and type(items[0]) in (int, float):
        table = ops().call(np.array, (items,), {})
        return table[from_size(position)].item()
    return _item(gathered(items), position)


def set_item(items: list[Any], index: Any, value: Any) -> None:
    if type(index) is slice:
        raise unknown_length("assigned to by a slice")
    position = _position(index, length_of(items), "list assignment index out of range")
    run = gathered(items, value)
    pack(run.form, value, row := Packer())
    current_context().copies += (Copies.of(original) for _, original in row.originals)
    pairs = zip(run.columns, row.values, strict=True)
    updated = [columns.write_rows(column.read(), position, None, x) for column, x in pairs]
    items[:] = [
        Run(run.form, columns.held(updated, [*run.columns, *row.arrays.values()]), run.length)
    ]


def pop(items: list[Any], index: Any = -1, /) -> Any:
    if type(index) is int and index in (0, -1) and type(items[index]) is not Run:
        return items.pop(index)
    active_trace().check_order(1, length_of(items), IndexError, "pop from empty list")
    run = gathered(items)
    position = _position(index, run.length, "pop index out of range")
    before = Run(run.form, run.columns, position)
    after = [] if position == run.length - 1 else get_item([run], np.s_[from_size(position + 1) :])
    items[:] = [before, *after]
    return _item(run, position)


def reverse(items: list[Any]) -> None:
    items[:] = get_item(items, np.s_[::-1])


def insert(items: list[Any], index: Any, item: Any, /) -> None:
    items[:] = [*get_item(items, np.s_[:index]), item, *get_item(items, np.s_[index:])]


def in_order(items: list[Any], keys: list[Any], reverse: bool) -> list[Any]:
    """`items` sorted by `keys`: numbers, or tuples of them. Equal ones keep their order."""
    run, key_run = gathered(items), gathered(keys)
    values = [columns.read_rows(column.read(), 0, key_run.length) for column in key_run.columns]
    form = key_run.form
    is_tuple = isinstance(form, Record) and issubclass(form.cls, tuple) and form.parts
    fields = by_part(form, values) if is_tuple else [(form, values)]  # type: ignore[arg-type]
    lines = [_sort_key(*field)[:: -1 if reverse else 1] for field in fields]
    order = np.lexsort(tuple(lines[::-1])) if lines[1:] else np.argsort(lines[0], kind="stable")
    order = from_size(run.length - 1) - order[::-1] if reverse else order
    parts = [column[order].read() for column in run.columns]
    return [Run(run.form, columns.held(parts, run.columns), run.length)]


def _sort_key(form: Form, values: Sequence[Value]) -> Any:
    options = [option for option, _ in by_option(form, values)]
    if not all(isinstance(x, Scalar) and x.dtype.kind != "c" for x in options):
        raise unknown_length("sorted by something other than real numbers")
    numbers = TracedArray.of(_stacked(form, values, np.result_type(*_dtypes(form))))
    problem = "where Python's sort leaves a NaN cannot be compiled; use np.sort"
    active_trace().check(truth(np.all(numbers == numbers)), TraceError, problem)
    return numbers


def choose_item(items: Sequence[Any], index: Any) -> Any:
    """`items[index]`, as a branch for each item."""
    position, trace = _position(index, len(items), "list index out of range"), active_trace()

    def among(first: int) -> Any:
        is_first = first == len(items) - 1 or trace.at_most(position, first)
        return branch(is_first, lambda: items[first], partial(among, first + 1), [items])

    return among(0)


def spelled_out(items: Any) -> Any:
    """A growing list as a plain one, which takes a known length. Anything else is given back."""
    if not is_growing(items):
        refuse_stray_runs(items)
        return items
    length = length_of(items)
    if not isinstance(length, int) or length > _LONGEST_SPELLED_OUT:
        raise unknown_length("used in a way that needs its items one by one")
    runs = ([_item(x, k) for k in range(x.length)] if type(x) is Run else [x] for x in items)  # type: ignore[arg-type]
    return [item for run in runs for item in run]


def with_array(items: list[Any], use: Callable[[Any], Any], *, may_be_empty: bool = True) -> Any:
    """`use(np.array(items))`. The dtype and the rank may depend on what the list holds."""
    run, trace = gathered(items), active_trace()
    dtypes = _dtypes(run.form)
    values = [columns.read_rows(column.read(), 0, run.length) for column in run.columns]

    def as_dtype(dtype: DType) -> Any:
        array = TracedArray.of(_stacked(run.form, values, dtype))
        is_tensor = isinstance(run.form, Elements) and run.form.is_tensor
        return use(wrap(array) if is_tensor else array)

    def filled() -> Any:
        widest = np.result_type(*dtypes)
        narrower = {dtype for dtype in dtypes if dtype != widest}
        avoids = _avoids(run.form, values, widest)
        if avoids is False or not _has_union(run.form):
            return as_dtype(widest)
        if len(narrower) > 1 or avoids is True:
            raise unknown_length("made into an array, though the types of its items vary")
        all_fit = Term(avoids).reduce("bitwise_and").value
        return branch(all_fit, partial(as_dtype, *narrower), partial(as_dtype, widest))

    like_empty = isinstance(run.form, Scalar | Union) and all(x == np.float64 for x in dtypes)
    if (like_empty and all(len(value.shape) == 1 for value in values)) or not may_be_empty:
        return filled()
    return branch(trace.at_most(1, run.length), filled, lambda: use([]))


def _avoids(form: Form, values: Sequence[Value], dtype: DType) -> bool | Value:
    """For each item, whether it has no number of `dtype`."""
    if isinstance(form, Stack):
        return _avoids(form.item, values, dtype)
    if isinstance(form, Record):
        return both(*(_avoids(part, own, dtype) for part, own in by_part(form, values)))
    if not isinstance(form, Union):
        return dtype not in _dtypes(form)
    each = [_avoids(option, own, dtype) for option, own in by_option(form, values)]
    if all(x is True for x in each) or all(x is False for x in each):
        return each[0]
    flags = (x if isinstance(x, Value) else active_trace().constant(x) for x in each)
    return selected(Term(values[0]), dict(enumerate(flags)))


def _has_union(form: Form) -> bool:
    if isinstance(form, Stack):
        return _has_union(form.item)
    parts = form.parts.values() if isinstance(form, Record) else ()
    return isinstance(form, Union) or any(map(_has_union, parts))


def _dtypes(form: Form) -> list[DType]:
    """The dtype of each number or array in an item, whichever option it is."""
    if isinstance(form, Scalar | Elements):
        return [form.leaves()[0].dtype]
    if isinstance(form, Stack) and active_trace().facts.proves(form.length - 1):
        return _dtypes(form.item)
    if isinstance(form, Union):
        return [dtype for option in form.options for dtype in _dtypes(option)]
    if isinstance(form, Record) and form.parts and issubclass(form.cls, tuple | list):
        return [dtype for part in form.parts.values() for dtype in _dtypes(part)]
    raise unknown_length("made into an array, though it holds more than numbers")


def _stacked(form: Form, values: Sequence[Value], dtype: DType, axis: int = 1) -> Value:
    """The items as one array. The columns `values` have `axis` axes besides those of one item."""
    if isinstance(form, Stack):
        return _stacked(form.item, values, dtype, axis + 1)
    if isinstance(form, Record):
        parts = [_stacked(part, own, dtype, axis) for part, own in by_part(form, values)]
        stack: TracedArray = ops().call(np.stack, ([*map(TracedArray.of, parts)], axis), {})
        return stack.read()
    if not isinstance(form, Union) or form.common:
        return cast(values[-1], dtype)
    options = [_stacked(option, own, dtype, axis) for option, own in by_option(form, values)]
    if len({option.shape for option in options}) > 1:
        raise unknown_length("made into an array, though the shapes of its items vary")
    return selected(
        Term(spread(values[0], options[0].shape, range(axis))), dict(enumerate(options))
    )
