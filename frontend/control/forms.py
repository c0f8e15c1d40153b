"""The forms of containers and of values with several types, and how a value's form is found."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

from graphkiln.frontend.capture.state import adopted, own_object
from graphkiln.frontend.control import columns
from graphkiln.frontend.control.context import DEAD
from graphkiln.frontend.control.leaves import (
    SIZE_LEAF,
    Form,
    Leaf,
    Packer,
    Same,
    Scalar,
    Unpacker,
    Window,
    general_form,
)
from graphkiln.frontend.control.places import (
    contents_of,
    is_rebuildable_class,
    refuse_growing_user_list,
)
from graphkiln.frontend.control.snapshot import Snapshot
from graphkiln.frontend.control.undecided import Choice, Run, is_growing, length_of
from graphkiln.frontend.structure import assemble
from graphkiln.frontend.trace import Region, active_trace
from graphkiln.frontend.values import Term, Traced, TracedNumber, TracedScalar, as_traced, cast
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.ir.core import Value
from graphkiln.ir.sizes import Size, Symbolic, symbols_of
from graphkiln.ir.types import INT64, DType

Symbols = frozenset[str] | set[str]

MOST_OPTIONS = 8
_DEEPEST = 16


class UnjoinableError(Exception):
    """Says what is wrong with a value. Whoever knows its name turns this into a refusal."""


class Leaving(NamedTuple):
    """How a block is left. A value that is being returned may also be in a variable left behind."""

    code: Any
    value: Any


class _Nothing(Form):
    """The form of no value at all."""

    def unpack(self, unpacker: Unpacker) -> Any:
        return DEAD


NOTHING: Form = _Nothing()


def unify(form: Form, other: Form) -> Form:
    """A form for the values of both, which is `form` itself if that is wide enough."""
    if form is NOTHING or other is NOTHING:
        return other if form is NOTHING else form
    options = {option.family: option for option in options_of(form)}
    for option in options_of(other):
        known = options.get(option.family)
        options[option.family] = option if known is None else known.merged(option)
    for family, option in list(options.items()):
        # An object from before the region goes through as a copy where a new one may replace it.
        if isinstance(option, Same) and (kin := _structure_family(option.value)) in options:
            del options[family]
            options[kin] = options[kin].merged(Describer(None, None).structure(option.value, 0))
    merged = [*options.values()]
    if len(merged) > MOST_OPTIONS:
        raise UnjoinableError("takes too many different Python values")
    if len(merged) > 1:
        merged = [_safe_when_not_chosen(option) for option in merged]
    if [*map(id, merged)] == [*map(id, options_of(form))]:
        return form
    return merged[0] if len(merged) == 1 else Union(merged)


def options_of(form: Form) -> Sequence[Form]:
    return form.options if isinstance(form, Union) else (form,)


def _safe_when_not_chosen(form: Form) -> Form:
    # An option that is not chosen may still be read, at offset 0, which an empty array lacks.
    unsafe = isinstance(form, Window) and symbols_of(form.view.base)
    return form.stackable() if unsafe else form


def pack(form: Form, value: Any, packer: Packer) -> None:
    if type(value) is Choice:
        value = _with_kin_joined(form, value, packer)
    if type(value) is Choice and not isinstance(form, Union):
        options = [*value.possible().values()]
        if len(options) > 1:
            raise UnjoinableError("may be one of several older containers, or a new one")
        value = options[0]
    if value is DEAD:
        packer.skip(form)
    else:
        form.pack(value, packer)


def _with_kin_joined(form: Form, choice: Choice, packer: Packer) -> Any:
    """`choice`, with one copy in the place of the containers that share an option of `form`.

    This is what `if new.cost < best.cost: best = new` leaves for the loop around it to carry.
    """
    copied = {
        id(x): (option, x)
        for x in choice.possible().values()
        if (option := copying_option(form, x)) is not None
    }
    if len({id(option) for option, _ in copied.values()}) == len(copied):
        return choice
    _allow_split("may be one of several older containers, or a new one")
    packer.originals += copied.values()
    return choice.apply(lambda x: shallow_copy(x) if id(x) in copied else x, choice)


def copying_option(form: Form, container: Any) -> Form | None:
    """The option of `form` that would carry a copy of `container`, if there is one."""
    kin = _structure_family(container)
    return next((option for option in options_of(form) if option.family == kin), None)


def shallow_copy(container: Any) -> Any:
    return adopted(assemble(type(own_object(container)), _entries(container)))


def _allow_split(problem: str) -> None:
    trace = active_trace()
    if not trace.may_split_containers:
        raise UnjoinableError(problem)
    trace.has_split_containers = True


def _entries(value: Any) -> dict[Any, Any]:
    value = own_object(value)
    contents = tuple.__iter__(value) if issubclass(type(value), tuple) else contents_of(value)
    return contents if type(contents) is dict else dict(enumerate(contents))


def _is_tuple(cls: type) -> bool:
    return cls is tuple or (issubclass(cls, tuple) and not hasattr(cls, "n_fields"))


def _structure_family(value: Any) -> Any:
    cls = type(own_object(value))
    if cls is list:
        return list
    return (cls, tuple(_entries(value))) if _is_tuple(cls) or is_rebuildable_class(cls) else None


class Record(Form):
    """A tuple, or a list, dict or instance that is made anew with the same keys."""

    __slots__ = ("cls", "parts")

    def __init__(self, cls: type, parts: dict[Any, Form]) -> None:
        self.cls = cls
        self.parts = parts

    @property
    def family(self) -> Hashable:
        return list if self.cls is list else (self.cls, tuple(self.parts))

    def merged(self, other: Any) -> Form:
        if not isinstance(other, Record) or len(other.parts) != len(self.parts):
            return Growing.of(self.parts.values()).merged(other)
        parts = {key: unify(part, other.parts[key]) for key, part in self.parts.items()}
        unchanged = all(parts[key] is part for key, part in self.parts.items())
        return self if unchanged else Record(self.cls, parts)

    def stackable(self) -> Form:
        return Record(self.cls, {key: part.stackable() for key, part in self.parts.items()})

    def is_portable(self, symbols: Symbols) -> bool:
        return all(part.is_portable(symbols) for part in self.parts.values())

    def leaves(self) -> list[Leaf]:
        return [leaf for part in self.parts.values() for leaf in part.leaves()]

    def pack(self, value: Any, packer: Packer) -> None:
        if not _is_tuple(self.cls):
            packer.originals.append((self, value))
        for part, entry in zip(self.parts.values(), _entries(value).values(), strict=True):
            pack(part, entry, packer)

    def unpack(self, unpacker: Unpacker) -> Any:
        value = assemble(self.cls, {key: part.unpack(unpacker) for key, part in self.parts.items()})
        if not _is_tuple(self.cls):
            unpacker.copies[id(self)] = value
        refuse_growing_user_list(value)
        return adopted(value)


class Union(Form):
    """A tag and the leaves of every option. Numbers share one leaf where a NumPy scalar can."""

    __slots__ = ("common", "options")

    def __init__(self, options: Sequence[Form]) -> None:
        self.options = options
        scalars = [option.stackable() for option in options]
        strong = [x for x in scalars if isinstance(x, Scalar) and not x.weak]
        holders = (x for x in (*strong, Scalar(INT64, weak=False)) if all(map(x.holds, options)))
        self.common = next(holders, None) if strong else None

    def stackable(self) -> Form:
        return Union([option.stackable() for option in self.options])

    def is_portable(self, symbols: Symbols) -> bool:
        return all(option.is_portable(symbols) for option in self.options)

    def leaves(self) -> list[Leaf]:
        parts = [self.common] if self.common else self.options
        return [SIZE_LEAF, *(leaf for part in parts for leaf in part.leaves())]

    def tag_of(self, value: Any) -> int:
        families = [option.family for option in self.options]
        family = Same(value).family
        return families.index(family if family in families else _structure_family(value))

    def pack(self, value: Any, packer: Packer) -> None:
        given = value.possible() if type(value) is Choice else {0: value}
        tags = {k: self.tag_of(option) for k, option in given.items()}
        if len(set(tags.values())) < len(tags):
            raise UnjoinableError("may be one of several older containers, or a new one")
        if len(tags) == 1 or all(k == tag for k, tag in tags.items()):
            packer.size(value.tag if len(tags) > 1 else next(iter(tags.values())))
        else:
            constants = {k: active_trace().size_value(tag) for k, tag in tags.items()}
            packer.values.append(selected(Term.of_size(value.tag), constants))
        if self.common:
            packer.values.append(as_dtype(value, self.common.dtype))
            return
        by_tag = {tags[k]: option for k, option in given.items()}
        for tag, form in enumerate(self.options):
            pack(form, by_tag.get(tag, DEAD), packer)

    def unpack(self, unpacker: Unpacker) -> Any:
        tag, common = unpacker.size("kind"), None
        if self.common is None:
            options = [option.unpack(unpacker) for option in self.options]
        else:
            common = TracedScalar(unpacker.value())
            options = [_from_common(option, common) for option in self.options]
        if not isinstance(tag, Symbolic):
            return options[tag]
        active_trace().facts.assume(len(options) - 1 - tag)
        return Choice(tag, options, common)


def _from_common(option: Form, common: TracedScalar) -> Any:
    if isinstance(option, Same) and not isinstance(option.value, Traced):
        return option.value
    scalar = option.stackable()
    assert isinstance(scalar, Scalar)
    if scalar.weak:
        return TracedNumber(common.value)
    return (
        common if scalar.dtype == common.dtype else TracedScalar(cast(common.value, scalar.dtype))
    )


def selected(tag: Term, values: dict[int, Value]) -> Value:
    """The one of `values` whose key is `tag`."""
    *others, (_, result) = values.items()
    for key, value in others:
        result = tag.equals(key).where(Term(value), Term(result)).value
    return result


def as_dtype(number: Any, dtype: DType) -> Value:
    """A number, or a choice of numbers, as a scalar of `dtype`."""
    if type(number) is not Choice:
        if not isinstance(number, Traced):
            return active_trace().constant(number, dtype)
        return cast(as_traced(number).read(), dtype)
    if number.common is not None:
        return cast(number.common.read(), dtype)
    values = {k: as_dtype(option, dtype) for k, option in number.possible().items()}
    return selected(Term.of_size(number.tag), values)


class Growing(Form):
    """A list as its length and a column for each leaf of `item`. `length` is None if it varies."""

    __slots__ = ("item", "length")

    def __init__(self, item: Form, length: Size | None = None) -> None:
        self.item = item
        self.length = length
        if any(None in leaf.dims for leaf in item.leaves()):
            raise UnjoinableError("changes its length, and has items of different shapes")

    @staticmethod
    def of(items: Iterable[Form], length: Size | None = None) -> Growing:
        return Growing(reduce(unify, (item.stackable() for item in items), NOTHING), length)

    @property
    def family(self) -> Hashable:
        return list

    def merged(self, other: Any) -> Form:
        growing = other if isinstance(other, Growing) else Growing.of(other.parts.values())
        item = unify(self.item, growing.item)
        length = self.length if self.length == growing.length else None
        if isinstance(self, Stack) != isinstance(growing, Stack):
            raise UnjoinableError("changes its length, and has lists of different lengths in it")
        unchanged = item is self.item and length == self.length
        return self if unchanged else type(self)(item, length)

    def stackable(self) -> Form:
        return Stack(self.item, self.length)

    def is_portable(self, symbols: Symbols) -> bool:
        lengths = () if self.length is None else (self.length,)
        return self.item.is_portable(symbols) and symbols_of(lengths) <= symbols

    def leaves(self) -> list[Leaf]:
        return [SIZE_LEAF, *(Leaf((None, *dims), dtype) for dims, dtype in self.item.leaves())]

    def pack(self, value: Any, packer: Packer) -> None:
        packer.originals.append((self, value))
        run = self.gathered(value, packer)
        packer.size(run.length)
        for column in run.columns:
            packer.array(column)

    def gathered(self, items: list[Any], packer: Packer) -> Run:
        """All of `items` as one run."""
        pieces = []
        for _, group in groupby(items, id):
            item, *repeats = group
            if type(item) is Run:
                values = [x.read() for x in item.columns]
                if _copies_older_items(item.form, self.item):
                    values = [columns.read_rows(x, 0, item.length) for x in values]
                    values = _with_older_items_copied(item.form, values, self.item, packer)
                else:
                    values = _converted(item.form, values, self.item)
                piece = columns.Piece(values, item.length, True, item.columns)
                pieces += [piece] * (1 + len(repeats))
            else:
                pack(self.item, item, row := Packer())
                packer.originals += row.originals
                pieces.append(
                    columns.Piece(row.values, 1 + len(repeats), False, row.arrays.values())
                )
        return Run(self.item, *columns.joined(self.item.leaves(), pieces))

    def unpack(self, unpacker: Unpacker) -> Any:
        length = unpacker.size("length")
        run = Run(self.item, [unpacker.array() for _ in self.item.leaves()], length)
        unpacker.copies[id(self)] = items = [] if length == 0 else [run]
        return items


class Stack(Growing):
    """A list that is itself an item of a growing list, and so has no room to spare."""

    __slots__ = ()
    length: Size

    def leaves(self) -> list[Leaf]:
        return [Leaf((self.length, *dims), dtype) for dims, dtype in self.item.leaves()]

    def pack(self, value: Any, packer: Packer) -> None:
        packer.originals.append((self, value))
        for column in self.gathered(value, packer).columns:
            packer.array(column.viewed(columns.rows(column.read(), 0, self.length)))

    def unpack(self, unpacker: Unpacker) -> Any:
        run = Run(self.item, [unpacker.array() for _ in self.item.leaves()], self.length)
        unpacker.copies[id(self)] = items = [run]
        return items


def _converted(old: Form, values: Sequence[Value], new: Form) -> list[Value]:
    """The columns of items of the form `old`, as those of the wider form `new`."""
    if isinstance(old, Record) and isinstance(new, Record):
        parts = zip(by_part(old, values), new.parts.values(), strict=True)
        return [value for (part, own), wider in parts for value in _converted(part, own, wider)]
    if isinstance(old, Stack) and isinstance(new, Stack):
        return _converted(old.item, values, new.item)
    families = [option.family for option in options_of(new)]
    if not isinstance(new, Union):
        return [cast(value, leaf.dtype) for value, leaf in zip(values, new.leaves(), strict=True)]
    trace = active_trace()
    tags = {k: families.index(x.family) for k, x in enumerate(options_of(old))}
    by_family = {
        option.family: _converted(option, own, new.options[families.index(option.family)])
        for option, own in by_option(old, values)
    }
    result = [_renumbered(values[0], tags) if isinstance(old, Union) else trace.size_value(tags[0])]
    if new.common:
        return [*result, cast(values[-1], new.common.dtype)]
    for option in new.options:
        absent = [trace.constant(0, leaf.dtype) for leaf in option.leaves()]
        result += by_family.get(option.family, absent)
    return result


def _copies_older_items(old: Form, new: Form) -> bool:
    """Whether `new` has the contents of a container that `old` holds as that very object."""
    if isinstance(old, Same):
        return copying_option(new, old.value) is not None
    if isinstance(old, Record) and isinstance(new, Record):
        return any(map(_copies_older_items, old.parts.values(), new.parts.values()))
    return isinstance(old, Union) and any(_copies_older_items(x, new) for x in old.options)


def _with_older_items_copied(
    old: Form, values: Sequence[Value], new: Form, packer: Packer
) -> list[Value]:
    """Like `_converted`, for columns of one length."""
    if not _copies_older_items(old, new):
        return _converted(old, values, new)
    if any(leaf.dims for leaf in new.leaves()):
        raise UnjoinableError("holds both new containers of arrays and ones from before a loop")
    if isinstance(old, Same):
        pack(new, old.value, row := Packer())
        packer.originals += row.originals
        return row.values
    if isinstance(old, Record) and isinstance(new, Record):
        parts = zip(by_part(old, values), new.parts.values(), strict=True)
        return [x for part, wider in parts for x in _with_older_items_copied(*part, wider, packer)]
    rows = [_with_older_items_copied(*option, new, packer) for option in by_option(old, values)]
    return [selected(Term(values[0]), dict(enumerate(each))) for each in zip(*rows, strict=True)]


def _renumbered(column: Value, tags: dict[int, int]) -> Value:
    """This runs in each pass of a loop, which must not go through the whole list for nothing."""
    if all(old == new for old, new in tags.items()):
        return column
    return selected(Term(column), {k: active_trace().size_value(tag) for k, tag in tags.items()})


def by_option(form: Form, values: Sequence[Any]) -> list[tuple[Form, Sequence[Any]]]:
    """Each option of a stackable form, with those of the form's `values` that are its own."""
    if not isinstance(form, Union):
        return [(form, values)]
    if form.common:
        return [(option, values[1:]) for option in form.options]
    return _dealt(form.options, values[1:])


def by_part(form: Record, values: Sequence[Any]) -> list[tuple[Form, Sequence[Any]]]:
    return _dealt(form.parts.values(), values)


def _dealt(forms: Iterable[Form], values: Sequence[Any]) -> list[tuple[Form, Sequence[Any]]]:
    rest = iter(values)
    return [(form, [next(rest) for _ in form.leaves()]) for form in forms]


class Describer:
    """Finds forms for the values of one path, once its `region` has been left.

    The new containers that it meets twice are added to `repeated`, by their ids.
    """

    def __init__(
        self,
        snapshot: Snapshot | None,
        region: Region | None,
        repeated: dict[int, Any] | None = None,
    ) -> None:
        self.repeated = {} if repeated is None else repeated
        self.snapshot = snapshot
        self.region = region
        self.facts = (region or active_trace().region).facts
        self.inner = region.symbols if region else set()
        self.rebuilt: set[int] = set()

    def form(self, value: Any, depth: int = 0) -> Form:
        cls = type(own_object(value))
        if value is DEAD:
            return NOTHING
        if cls is Choice:
            return self._either(value.possible(self.facts).values(), depth)
        held = unwrapped(value)
        if hasattr(cls, "__graphkiln_form__") or (
            isinstance(held, Traced) and not held.region.open
        ):
            form = general_form(value, self.inner)
            assert form is not None
            return form
        if cls is Leaving:
            return Describer(self.snapshot, self.region, self.repeated).structure(value, depth)
        if _is_tuple(cls):
            return self.structure(value, depth)
        if is_rebuildable_class(cls) and self.snapshot and not self.snapshot.predates(value):
            if id(value) in self.rebuilt:
                _allow_split(f"has a new {cls.__name__} that is also held elsewhere")
                self.repeated[id(value)] = value
            self.rebuilt.add(id(value))
            return self.structure(value, depth)
        return Same(value)

    def _either(self, options: Iterable[Any], depth: int) -> Form:
        """Only one option exists at a time, so they may hold the same new object."""
        form, before, after = NOTHING, self.rebuilt, set(self.rebuilt)
        for option in options:
            self.rebuilt = set(before)
            form = unify(form, self.form(option, depth))
            after |= self.rebuilt
        self.rebuilt = after
        return form

    def structure(self, value: Any, depth: int) -> Form:
        if depth > _DEEPEST:
            raise UnjoinableError("is nested too deeply")
        if is_growing(value):
            items = {id(x): x for x in value}.values()
            forms = (x.form if type(x) is Run else self.form(x, depth + 1) for x in items)
            length = length_of(value)
            return Growing.of(
                forms, length if self.inner.isdisjoint(symbols_of([length])) else None
            )
        parts = {key: self.form(entry, depth + 1) for key, entry in _entries(value).items()}
        return Record(type(own_object(value)), parts)
