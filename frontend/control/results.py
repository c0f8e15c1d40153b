"""Describes results whose Python type, length or identity is known only after each call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend.capture.state import held
from graphkiln.frontend.control import aliases, columns, growing
from graphkiln.frontend.control.context import UNBOUND, current_context
from graphkiln.frontend.control.dispatch import split
from graphkiln.frontend.control.forms import Record, Stack, Union, by_option, by_part
from graphkiln.frontend.control.leaves import Elements, Form, Same, Scalar, is_constant
from graphkiln.frontend.control.snapshot import verify_superseded
from graphkiln.frontend.control.undecided import Choice, is_growing, unknown_length
from graphkiln.frontend.structure import assemble, children
from graphkiln.frontend.tensor.tensor import wrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Storage, TracedArray, TracedNumber, View, from_size
from graphkiln.frontend.values.storage import ViewMaker, reshaped_view
from graphkiln.ir.core import Array


class Deferred(NamedTuple):
    """After each call, the value is `build(*parts)` of that call's `parts`."""

    build: Callable[..., Any]
    parts: tuple[Any, ...]


def finish(result: Any) -> Any:
    """`result` with nothing undecided left in it. It also brings the caller's arrays up to date."""
    if active_trace().control is None and not active_trace().has_derivations:
        return result
    context = current_context()
    verify_superseded()
    for copies in context.copies:
        copies.verify()
    for storage in context.links:
        if storage.external:
            storage.read()
    if context.links or active_trace().has_derivations:
        for array in _arrays_in([result, *held()], set()):
            context.leaving.setdefault(array.storage, []).append(array)
    context.settled_arrays.clear()
    return _decided(result, set())


def _arrays_in(value: Any, seen: set[int]) -> Iterator[TracedArray]:
    if type(value) is TracedArray:
        yield value
    elif type(value) is value.__class__ and id(value) not in seen:
        seen.add(id(value))
        parts = value.options if type(value) is Choice else (children(value) or {}).values()
        for part in parts:
            yield from _arrays_in(part, seen)


def _decided(value: Any, around: set[int]) -> Any:
    if type(value) is Choice:
        return _of_choice(value, around)
    if type(value) is TracedArray:
        settled = current_context().settled_arrays
        if id(value) not in settled:
            settled[id(value)] = value, _of_array(value)
        return settled[id(value)][1]
    if is_growing(value):
        run = growing.gathered(value)
        arrays = [TracedArray.of(columns.read_rows(x.read(), 0, run.length)) for x in run.columns]
        # An eager tape follows the items of a Tensor, and not those of an array.
        used = map(wrap, arrays) if _has_tensor(run.form) else arrays
        return Deferred(partial(_list, _maker(run.form)), (from_size(run.length), *used))
    # Stand-ins and other objects that say what class they are keep their identity.
    parts = children(value) if type(value) is value.__class__ and id(value) not in around else None
    if not parts:
        return value
    decided = {key: _decided(part, around | {id(value)}) for key, part in parts.items()}
    unchanged = all(decided[key] is part for key, part in parts.items())
    return value if unchanged else assemble(type(value), decided)


def _has_tensor(form: Form) -> bool:
    positions = range(len(form.leaves()))
    if isinstance(form, Record):
        return any(_has_tensor(part) for part, _ in by_part(form, positions))
    if isinstance(form, Union):
        return any(_has_tensor(option) for option, _ in by_option(form, positions))
    if isinstance(form, Stack):
        return _has_tensor(form.item)
    return isinstance(form, Elements) and form.is_tensor


def _of_choice(choice: Choice, around: set[int]) -> Any:
    options = choice.possible()
    if any(option is UNBOUND for option in options.values()):
        return _decided(split(choice, lambda option: option), around)
    decided = {tag: _decided(option, around) for tag, option in options.items()}
    first = next(iter(decided.values()))
    if len(decided) == 1:
        return first
    parts = (decided.get(tag, first) for tag in range(len(choice.options)))
    return Deferred(pick, (from_size(choice.tag), *parts))


def _of_array(array: TracedArray) -> Any:
    """An array that may be the caller's own, or a part of another result, is given back as that."""
    context = current_context()
    leaving, order = context.leaving, {storage: k for k, storage in enumerate(context.links)}

    def claim(storage: Storage) -> tuple[bool, int]:
        """Of storages that are one block of memory, all give way to the oldest."""
        return storage.external, -order.get(storage, len(order))

    result: Any = array
    if (remade := _remade(array)) is not None:
        return Deferred(view_or_own, (remade, array))
    for storage, view, same in sorted(aliases.overlaps(array), key=lambda x: claim(x[0])):
        if storage is array.storage or same is None:
            continue
        gives_way = array.index_map.is_whole and claim(storage) > claim(array.storage)
        if storage.external or (storage in leaving and (gives_way or not view.is_whole)):
            equal = (x for x in leaving.get(storage, ()) if x.index_map == view and x.region.open)
            theirs = next(equal, TracedArray(storage, view, crossed=array.crossed))
            result = Deferred(shared, (TracedNumber(same), result, theirs))  # type: ignore[arg-type]
    return result


def _remade(array: TracedArray) -> Deferred | None:
    """How to make it from the real array, if only that shows whether a reshape is a view."""
    storage, view = array.storage, array.index_map
    derivation = storage.derivation
    if derivation and derivation.value is storage.read() and _is_seen(derivation.base.storage):
        base, make, _ = derivation
    elif len(view.links) > 1 or view.links[0].source != view.base:
        if storage.external or not _may_be_external(storage):
            return None
        base, make = TracedArray(storage), reshaped_view
    else:
        return None
    if view.is_whole and array.writeable:
        return Deferred(partial(_whole_view, make), (_of_array(base), array))
    sizes = map(from_size, view.sizes())
    return Deferred(partial(_remake, make, view, array.writeable), (_of_array(base), *sizes))


def _may_be_external(storage: Storage) -> bool:
    return any(link.other.external and link.same is not None for link in aliases.links_of(storage))


def _is_seen(storage: Storage) -> bool:
    """Whether the caller may hold its memory under another name."""
    if storage.external or storage in current_context().leaving or _may_be_external(storage):
        return True
    return storage.derivation is not None and _is_seen(storage.derivation.base.storage)


def _remake(
    make: ViewMaker, outline: View, writeable: bool, base: Array, *sizes: int
) -> Array | None:
    view = outline.with_sizes(sizes)
    if (whole := make(base, view.base)) is None:
        return None
    result = whole if view.is_whole else view.replay(whole, {})
    if not writeable:
        result = result.view()
        result.flags.writeable = False
    return result


def _whole_view(make: ViewMaker, base: Array, own: Array) -> Array | None:
    return make(base, own.shape)


def view_or_own(view: Array | None, own: Array) -> Array:
    return own if view is None else view


def shared(is_same: bool, own: Any, theirs: Any) -> Any:
    """Where `is_same`, the two hold equal elements, and only `theirs` is in the right memory."""
    return theirs if is_same else own


def pick(tag: int, *options: Any) -> Any:
    return options[tag]


def _list(make: Callable[[Sequence[Any]], Any], length: int, *stored: Any) -> list[Any]:
    return [make([column[row] for column in stored]) for row in range(length)]


def _maker(form: Form) -> Callable[[Sequence[Any]], Any]:
    """The function that makes an item of a growing list from its real leaves."""
    if isinstance(form, Scalar):
        convert = operator.methodcaller("item") if form.weak else form.dtype.type
        return lambda leaves: convert(leaves[0])
    if isinstance(form, Elements):
        return operator.itemgetter(0) if form.is_tensor else lambda leaves: np.array(leaves[0])
    if isinstance(form, Same) and is_constant(constant := form.value):
        return lambda leaves: constant
    positions = range(len(form.leaves()))
    if isinstance(form, Union):
        options = [(_maker(option), own) for option, own in by_option(form, positions)]
        return lambda leaves: _made(options[leaves[0]], leaves)
    if isinstance(form, Stack) and positions:
        make = _maker(form.item)
        return lambda leaves: _list(make, len(leaves[0]), *leaves)
    if not isinstance(form, Record):
        raise unknown_length("returned, though it holds more than numbers and arrays")
    makers = [(_maker(part), own) for part, own in by_part(form, positions)]
    parts = dict(zip(form.parts, makers, strict=True))
    cls = form.cls
    return lambda leaves: assemble(cls, {key: _made(part, leaves) for key, part in parts.items()})


def _made(part: tuple[Callable[[Sequence[Any]], Any], Sequence[int]], leaves: Sequence[Any]) -> Any:
    make, own = part
    return make([leaves[position] for position in own])
