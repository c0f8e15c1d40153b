"""A branch on traced values may change whatever it can reach, by any way."""

import collections
import dataclasses
import functools
import json
import operator
import textwrap
import types

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.scenarios import refused

X = np.array([4.0, 9.0])


class Box:
    value = 1


class Row(list):
    pass


class SlottedRow(list):
    __slots__ = ("box",)


class Pair(tuple):
    pass


class OddError(Exception):
    pass


def with_box(holder, box):
    holder.box = box
    return holder


def in_an_array(item):
    array = np.empty(1, object)
    array[0] = item
    return array


def in_a_class(item):
    class Local:
        box = item

    return Local


def behind_a_method(item):
    class Local:
        @property
        def box(self):
            return item

    return Local()


def first(holder):
    return list(holder)[0]  # noqa: RUF015


def boxed(holder):
    return holder.box


HOLDERS = {
    "mapping proxy": (lambda x: types.MappingProxyType({0: x}), lambda h: h[0]),
    "dict values": (lambda x: {0: x}.values(), first),
    "dict key": (lambda x: {x: 0}, first),
    "frozenset": (lambda x: frozenset([x]), first),
    "slice": (slice, lambda h: h.stop),
    "ChainMap": (lambda x: collections.ChainMap({0: x}), lambda h: h[0]),
    "UserList": (lambda x: collections.UserList([x]), lambda h: h[0]),
    "default factory": (
        lambda x: collections.defaultdict(lambda: x),
        lambda h: h.default_factory(),
    ),
    "object array": (in_an_array, lambda h: h[0]),
    "exception": (ValueError, lambda h: h.args[0]),
    "methodcaller": (lambda x: operator.methodcaller("get", 0, x), lambda h: h({})),
    "cell": (types.CellType, lambda h: h.cell_contents),
    "slot of a tuple": (lambda x: (x,).__getitem__, lambda h: h(0)),
    "attribute of a list": (lambda x: with_box(Row(), x), boxed),
    "attribute of a tuple": (lambda x: with_box(Pair(), x), boxed),
    "attribute of a partial": (lambda x: with_box(functools.partial(abs), x), boxed),
    "local class": (in_a_class, boxed),
    "method of a local class": (behind_a_method, boxed),
    "class from type": (lambda x: type("Made", (), {"box": x}), boxed),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_an_object_is_changed_through_its_holder(kind):
    hold, take = HOLDERS[kind]

    def f(x):
        holder = hold(box := Box())
        if x[0] > 0:
            take(holder).value = 5
        return x * box.value

    function = gk.function(f)
    for x in X, -X:
        assert_same(function(x), f(x))


ITEM = lambda h, x: operator.setitem(h, 0, x), lambda h: h[0]
ATTRIBUTE = with_box, boxed
PLACES = {
    "UserList": (lambda: collections.UserList([1]), *ITEM),
    "UserDict": (lambda: collections.UserDict({0: 1}), *ITEM),
    "ChainMap": (lambda: collections.ChainMap({0: 1}), *ITEM),
    "object array": (lambda: in_an_array(1), *ITEM),
    "cell": (
        lambda: types.CellType(1),
        lambda h, x: setattr(h, "cell_contents", x),
        lambda h: h.cell_contents,
    ),
    "args": (lambda: OddError(1), lambda h, x: setattr(h, "args", (x,)), lambda h: h.args[0]),
    "exception": (lambda: with_box(OddError(), 1), *ATTRIBUTE),
    "attribute of a list": (lambda: with_box(Row(), 1), *ATTRIBUTE),
    "local class": (lambda: in_a_class(1), *ATTRIBUTE),
    "slot of a list": (lambda: with_box(SlottedRow(), 1), *ATTRIBUTE),
    "a library's object": (lambda: with_box(textwrap.TextWrapper(), 1), *ATTRIBUTE),
    "defaults": (
        lambda: lambda x=1: x,
        lambda h, x: setattr(h, "__defaults__", (x,)),
        lambda h: h(),
    ),
}


@pytest.mark.parametrize("kind", PLACES)
def test_the_holder_itself_is_changed(kind):
    make, put, take = PLACES[kind]

    def f(x):
        holder = make()
        if x[0] > 0:
            put(holder, 5)
        return x * take(holder)

    function = gk.function(f)
    for x in X, -X:
        assert_same(function(x), f(x))


def test_a_local_class_holds_the_very_objects_that_it_was_given():
    def f(x):
        items = [1]

        @dataclasses.dataclass
        class Local:
            shared = items
            scale: int = dataclasses.field(default=3)

        Local.shared.append(2)
        return x * len(items) * Local.scale * Local().scale

    function = gk.function(f)
    assert_same([function(X), function(X)], [f(X)] * 2)
    assert function.experimental_get_tracing_count() == 1


UNTRACED_ARRAYS = {
    "strings": lambda: np.array(["1", "2"]),
    "strings of any length": lambda: np.array(["1", "2"], "T"),
    "long doubles": lambda: np.ones(2, np.longdouble),
    "a field of records": lambda: np.ones(2, [("a", "U1"), ("b", "i4")])["a"],
    "masked": lambda: np.ma.array([1, 2]),
    "polynomial": lambda: np.poly1d([1, 2]),
}


@pytest.mark.parametrize("kind", UNTRACED_ARRAYS)
def test_an_array_that_is_not_traced_changes_only_on_python_values(kind):
    make = UNTRACED_ARRAYS[kind]

    def in_a_branch(x):
        array = make()
        if x[0] > 0:  # refused
            array[0] = 5
        return x * int(array[0])

    def in_a_loop(x):
        array = make()
        for _ in range(7):
            x = x * int(array[0])
            array[0] = int(array[0]) % 3 + 1
        return x

    with refused("that is not traced is changed"):
        gk.function(in_a_branch)(X)
    assert_same(gk.function(in_a_loop)(X), in_a_loop(X))


def test_an_object_does_not_change_its_class_in_a_branch():
    class Other:
        value = 5

    def f(x):
        box = Box()
        if x[0] > 0:  # refused
            box.__class__ = Other
        return x * box.value

    with refused("a Box is changed"):
        gk.function(f)(X)


class Grid(collections.namedtuple("Grid", "size")):
    @functools.cached_property
    def step(self):
        return 1 / self.size

    @functools.cached_property
    def marks(self):
        return [self.size]


class Weights(dict):
    _total = None

    def total(self):
        if self._total is None:
            self._total = sum(self.values())
        return self._total


def masked():
    return np.ma.array([1.0, 2.0], mask=[False, True])


def long_windows():
    return np.lib.stride_tricks.sliding_window_view(np.zeros(2_000_000, "U1"), 1_000_000)


ONLY_READ = {
    "cached property": (lambda: Grid(4), lambda h: h.step),
    "cache with a class's default": (lambda: Weights(a=2.0), lambda h: h.total()),
    "fill value": (masked, lambda h: float(h.fill_value)),
    "filled": (masked, lambda h: float(h.filled()[0])),
    "strings with gaps": (
        lambda: np.array(["abc", np.nan], np.dtypes.StringDType(na_object=np.nan)),
        lambda h: len(h[0]),
    ),
    "windows too many to copy": (long_windows, len),
}


@pytest.mark.parametrize("kind", ONLY_READ)
def test_reading_an_object_is_no_change(kind):
    make, read = ONLY_READ[kind]

    def in_a_branch(x):
        holder = make()
        if x[0] > 0:
            x = x * read(holder)
        return x + read(holder)

    def in_a_loop(x):
        holder = make()
        while x[0] < 50:
            x = 2 * abs(x) + read(holder)
        return x

    for f in in_a_branch, in_a_loop:
        function = gk.function(f)
        for x in X, -X:
            assert_same(function(x), f(x))


NOT_FOLLOWED = {
    "cached list": (lambda: Grid(4), lambda h: h.marks.append(1), "a Grid gets a new attribute"),
    "fill value": (masked, lambda h: setattr(h, "fill_value", 3), "a MaskedArray is changed"),
    "None or a number": (json.JSONEncoder, lambda h: setattr(h, "indent", 2), "Encoder is changed"),
}


@pytest.mark.parametrize("kind", NOT_FOLLOWED)
def test_a_change_that_cannot_be_followed_is_refused(kind):
    make, change, words = NOT_FOLLOWED[kind]

    def f(x):
        holder = make()
        if x[0] > 0:  # refused
            change(holder)
        return x

    with refused(words):
        gk.function(f)(X)


class History(collections.UserList):
    pass


@pytest.mark.parametrize("cls", [collections.UserList, History])
def test_a_user_list_grows_only_on_python_values(cls):
    def in_a_branch(x):
        items = cls([1.0])
        if x[0] > 0:  # refused
            items.append(2.0)
        return x * len(items)

    def in_a_loop(x):
        items = cls()
        for _ in range(20):
            items.append(x := x + 1)
        return items[3] * len(items)

    with refused("a UserList changes its length"):
        gk.function(in_a_branch)(X)
    assert_same(gk.function(in_a_loop)(X), in_a_loop(X))


def test_new_user_lists_of_two_lengths_are_not_joined():
    def f(x):
        items = History([1.0]) if x[0] > 0 else History([1.0, 2.0])  # refused
        return x * len(items)

    with refused("a UserList changes its length"):
        gk.function(f)(X)


def test_a_local_class_leaves_a_loop_on_python_values_in_python():
    def f(x):
        class Local:
            def doubled(self):
                return 2 * x

        power = 1
        for _ in range(80):
            power *= 3
        return Local().doubled() * len(str(power))

    assert_same(gk.function(f)(X), f(X))


def test_an_object_is_changed_through_a_tuple_that_is_a_key():
    def f(x):
        holder = {(0, 1): 0, (1, box := Box()): 0}
        if x[0] > 0:
            list(holder)[1][1].value = 5
        return x * box.value

    function = gk.function(f)
    for x in X, -X:
        assert_same(function(x), f(x))
