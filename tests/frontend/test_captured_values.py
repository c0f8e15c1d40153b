"""Whatever a function reads from outside is changed between calls, and the result must follow."""

import collections
import contextlib
import copy
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import math
import operator
import os
import sys
import types
import typing
from unittest.mock import patch

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.scenarios import agrees

X = np.array([1.0, 2.0, 3.0])
GAIN = 2.0
TABLE = np.arange(12.0).reshape(4, 3)


def helper(x):
    return x * GAIN


class Base:
    offset = 1.0

    def apply(self, x):
        return x * GAIN + self.offset


@agrees
def test_globals_and_helpers(jit):
    f = jit(lambda x: helper(x) + TABLE.T[:, 1] + TABLE.sum())
    results = [f(X)]
    for change in ({"GAIN": 3.0}, {"TABLE": TABLE * 2}, {"helper": np.negative}, {"GAIN": X}):
        with patch.dict(globals(), **change):
            results += [f(X), f(X)]
    return [*results, f(X)]


def test_captured_array_is_an_input():
    table = TABLE.copy()
    f, ids = gk.function(lambda ids: table[ids]), np.array([3, 0])
    assert_same(f(ids), TABLE[ids])
    table[0] = -1
    assert_same(f(ids), table[ids])
    table = TABLE * 5
    assert_same(f(ids), table[ids])
    assert f.experimental_get_tracing_count() == 1


@agrees
def test_equal_constants_differ(jit):
    k = None
    f, small = jit(lambda x: (x + k, 1 / np.float64(k + 0 * k))), np.array([127, 0], np.int8)
    results = []
    with np.errstate(all="ignore"):
        for k in (1, 1.0, True, 0.0, -0.0, np.int8(1), np.float32(1), math.nan, math.nan):  # noqa: B007
            results.append(f(small))
    return results


@agrees
def test_builtin_shadowed_later(jit):
    f = jit(lambda x: abs(x))
    first = f(-X)
    globals()["abs"] = np.square
    try:
        return first, f(-X)
    finally:
        del globals()["abs"]


@agrees
def test_code_and_defaults_replaced(jit):
    def inner(x, k=2.0, *, shift=X.copy()):  # noqa: B008
        return x * k + shift

    f, direct = jit(lambda x: inner(x)), jit(inner)
    results = [f(X), direct(X)]
    inner.__defaults__ = (5.0,)
    inner.__kwdefaults__["shift"][0] = 100
    results += [f(X), direct(X)]
    inner.__code__ = (lambda x, k=0, *, shift=0: x - k).__code__
    return [*results, f(X)]


def _unpack(c):
    first, *rest = c
    return first * len(rest)


def _match(c):
    match c:
        case [a, b]:
            return a - b
        case [a, *_]:
            return a


def _extend(c):
    local = [1.0]
    alias = local
    local += c
    return sum(alias)


LIST_READS = [
    lambda c: c[0] + c[-1],
    lambda c: len(c),
    lambda c: sum(c),
    lambda c: sum(c[1:]),
    lambda c: [v * 2 for v in c][-1],
    lambda c: 7.0 in c,
    lambda c: max(*c),
    lambda c: sorted(c, reverse=True)[0],
    lambda c: np.array(c).sum(),
    lambda c: np.ones(len(c)) @ c,
    lambda c: (np.ones(1) * c).sum(),
    lambda c: sum([0.5] + c),  # noqa: RUF005
    lambda c: sum(c * 2),
    lambda c: c == [1.0, 2.0],
    lambda c: [1.0, 2.0] == c,  # noqa: SIM300
    lambda c: next(reversed(c)),
    lambda c: sum(k * v for k, v in enumerate(c)),
    lambda c: functools.reduce(operator.mul, c),
    lambda c: math.fsum(c),
    lambda c: len(f"{c}") + len(json.dumps(c)),
    lambda c: c.count(7.0) + c.copy()[0],
    lambda c: copy.deepcopy(c)[0] + copy.copy(c)[-1],
    lambda c: len(c) if type(c) is list and isinstance(c, list) else -1,
    _unpack,
    _match,
    _extend,
]


@pytest.mark.parametrize("read", LIST_READS)
def test_edited_list(read):
    numbers = [1.0, 2.0]

    def f():
        return read(numbers)

    compiled = gk.function(f)
    for edit in (lambda: None, lambda: numbers.__setitem__(0, 7.0), lambda: numbers.append(9.0)):
        edit()
        assert_same(compiled(), f())


DICT_READS = [
    lambda d: d["a"],
    lambda d: d.get("c", -1.0),
    lambda d: "c" in d,
    lambda d: len(d) if d else -1,
    lambda d: "".join(d),
    lambda d: sum(d.values()),
    lambda d: [(k, v) for k, v in d.items()],
    lambda d: (lambda a, b, c=0.0: a + b + c)(**d),
    lambda d: {**d, "z": 1},
    lambda d: {"z": 1} | dict(d),
    lambda d: d == {"a": 1.0, "b": 2.0},
    lambda d: max(d, key=d.get),
    lambda d: "%(a)s" % d,  # noqa: UP031
]


@pytest.mark.parametrize("read", DICT_READS)
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_edited_dict(read, kind):
    options = kind(a=1.0, b=2.0)

    def f():
        return read(options)

    compiled = gk.function(f)
    for edit in ({}, {"a": 7.0}, {"c": 9.0}):
        options.update(edit)
        assert_same(compiled(), f())


def test_unread_items_cause_no_trace():
    options, layers = {"scale": 2.0, "step": 0}, [X, "unused"]
    f = gk.function(lambda x: x * options["scale"] + layers[0])
    for step in range(3):
        options["step"] = step
        layers.append(step)
        assert_same(f(X), X * 3)
    assert f.experimental_get_tracing_count() == 1


@agrees
def test_other_containers(jit):
    flags, recent = {"a"}, collections.deque([1.0], maxlen=2)
    counts, lists = collections.Counter("aab"), collections.defaultdict(list, a=[1.0])
    long, nested = list(range(100)), ([X.copy(), 1.0], {"w": (X.copy(),)})

    @jit
    def f(x):
        (w, k), rest = nested
        total = ("b" in flags) + len(flags) + sum(recent) + counts["a"] + counts["z"] + sum(long)
        return x * total + len(lists["a"]) + w * k + rest["w"][0]

    edits = [
        lambda: flags.add("b"),
        lambda: recent.extend([2.0, 3.0]),
        lambda: counts.update("az"),
        lambda: lists["a"].append(0.0),
        lambda: long.__setitem__(50, 0),
        lambda: nested[0].__setitem__(1, 4.0),
        lambda: nested[1]["w"][0].fill(9),
    ]
    return [f(X), *[(edit(), f(X))[1] for edit in edits]]


class Mode(enum.Enum):
    HALF = 0.5
    DOUBLE = 2.0

    def apply(self, x):
        return x * self.value * GAIN if self is Mode.HALF else -x


@agrees
def test_enums(jit):
    f = jit(lambda x, mode: (mode.apply(x), {Mode.HALF: 1}.get(mode), mode.name, Mode(2.0)))
    results = [f(X, Mode.HALF), f(X, Mode.DOUBLE)]
    with patch.dict(globals(), GAIN=3.0):
        return [*results, f(X, Mode.HALF)]


class Pair(typing.NamedTuple):
    left: np.ndarray
    right: float = 1.0

    def total(self):
        return self.left * GAIN + self.right


@dataclasses.dataclass(frozen=True)
class Point:
    x: np.ndarray
    shift: dataclasses.InitVar[float] = 0.0
    tags: list = dataclasses.field(default_factory=lambda: [GAIN])

    def __post_init__(self, shift):
        object.__setattr__(self, "x", self.x * GAIN + shift)


@agrees
def test_constructors_are_converted(jit):
    @jit
    def f(x):
        point = dataclasses.replace(Point(x, 1.0), tags=[])
        return Pair(x)._replace(right=2.0).total(), point, Point(x).tags, Base().apply(x)

    first = f(X)
    with patch.dict(globals(), GAIN=3.0):
        return first, f(X)


def scaled(k):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * k

        return wrapper

    return decorate


@contextlib.contextmanager
def current_gain():
    yield GAIN


def through_context(x):
    with current_gain() as gain:
        return x * gain


@functools.singledispatch
def dispatched(x):
    return x * GAIN


@pytest.mark.parametrize(
    "call",
    [
        scaled(2.0)(helper),
        functools.partial(lambda k, x: helper(x) * k, 2.0),
        np.errstate(all="ignore")(helper),
        gk.function(helper),
        through_context,
        lambda x: next(map(helper, [x])),
        lambda x: x * sorted([1.0, -1.0], key=helper)[0],
        lambda x: functools.partial(helper)(x),
        lambda x: gk.function(lambda v: v * GAIN)(x),
        lambda x: x * sys.modules[__name__].GAIN if __name__ in sys.modules else x * GAIN,
        lambda x: operator.methodcaller("apply", x)(Base()),
        lambda x: x * np.fromfunction(lambda i: i * GAIN, (3,)),
    ],
)
def test_every_way_to_a_helper(call):
    compiled = gk.function(lambda x: call(x))
    assert_same(compiled(X), call(X))
    with patch.dict(globals(), GAIN=-3.0):
        assert_same(compiled(X), call(X))


@agrees
def test_import_inside_the_function(jit):
    sys.modules["kiln_settings"] = settings = types.ModuleType("kiln_settings")

    @jit
    def f(x):
        import math

        from kiln_settings import RATE

        return x * RATE * math.pi

    try:
        return [f(X) for settings.RATE in (1.0, 2.0)]
    finally:
        del sys.modules["kiln_settings"]


@agrees
def test_environment(jit):
    f = jit(lambda x: x * float(os.environ.get("KILN_TEST_SCALE", "1")))
    results = [f(X)]
    for os.environ["KILN_TEST_SCALE"] in ("2", "3"):
        results.append(f(X))
    del os.environ["KILN_TEST_SCALE"]
    return results


@agrees
def test_caches_are_asked(jit):
    scale = 2.0

    @functools.cache
    def window(n):
        return np.ones(n) * scale

    class Filter:
        @functools.cached_property
        def taps(self):
            return np.arange(3.0) * scale

    one = Filter()
    f = jit(lambda x: x * window(len(x)) + one.taps)
    results = [f(X)]
    scale = 5.0
    results.append(f(X))
    window.cache_clear()
    return [*results, f(X), one.taps]


@agrees
def test_identity(jit):
    sentinel, other = object(), object()
    f = jit(lambda a, b, option: (a is b, a is not X, option is sentinel, option == other))
    return [f(X, X, sentinel), f(X, X.copy(), other), f(X.copy(), X, object()), f(X, X, sentinel)]


@agrees
def test_identity_of_run_time_bools(jit):
    f = jit(lambda x: (bool(x[0]) is True, bool(x[1]) is not False, x.all() is np.True_))
    return [f(X), f(X - 1), f(X - 2)]


@agrees
def test_objects_as_keys(jit):
    first, second = Base(), Base()
    scales = {first: 2.0, second: 3.0}
    f = jit(lambda x, key: x * scales[key])
    total = jit(lambda: sum(key.offset * scale for key, scale in scales.items()))
    results = [f(X, first), f(X, second), f(X, first), total()]
    first.offset = 5.0
    return [*results, total()]


def test_closures_of_one_definition_share_a_trace():
    f = gk.function(lambda x, activation: activation(x))
    for shift in (X, X * 2, X * 3):
        assert_same(f(X, (lambda k: lambda v: v + k)(shift)), X + shift)
    assert f.experimental_get_tracing_count() == 1


@agrees
def test_tensors(jit):
    weight = gk.constant([1.0, 2.0, 3.0])
    f = jit(lambda x: (np.tanh(x) * weight, weight))
    first = f(X)
    weight = weight * 2
    return [tuple(x.numpy().round(5) for x in result) for result in (first, f(X))]


SOURCELESS = """
import enum
import numpy as np

class Mode(enum.Enum):
    LOUD = 1

    def apply(self, x):
        return x * GAIN if self == Mode.LOUD else x

class Layer:
    rate = 2.0

    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x):
        return x * self.weight * self.rate

class Shifted(Layer):
    def __call__(self, x):
        return super().__call__(x) + GAIN

GAIN, TABLE, OPTIONS = 2.0, np.arange(6.0).reshape(2, 3), {"shift": 1.0}
layer = Shifted(np.ones(3))

def helper(x):
    return x.astype(np.float32) * GAIN

def f(x, ids):
    out = Mode.LOUD.apply(np.ones(3, dtype=float))
    out[0] = float(x[1]) + len(OPTIONS) + Layer.rate
    extra = Shifted(x)(x) + np.add.reduce(x) + isinstance(layer, Layer) + (type(layer) == Shifted)
    return layer(helper(x)) + TABLE[ids].T.sum(1) + TABLE.sum() + OPTIONS["shift"] + out + extra
"""


@agrees
def test_without_source(jit):
    exec(SOURCELESS, scope := {})
    f, ids = jit(scope["f"]), np.array([1, 1])
    edits = [
        "pass",
        "GAIN = 3.0",
        "TABLE[1] = 9; layer.weight[0] = 4",
        "OPTIONS['shift'] = 5.0",
        "Layer.rate = 7.0",
        "def helper(x): return -x",
    ]
    return [(exec(edit, scope), f(X, ids))[1] for edit in edits]


def test_without_autograph():
    f = gk.function(lambda x: helper(x) + TABLE.sum(), autograph=False)
    assert_same(f(X), X * 2 + 66)
    with patch.dict(globals(), GAIN=3.0, TABLE=TABLE * 2):
        assert_same(f(X), X * 3 + 132)


def test_a_decorator_is_applied_to_an_outer_function():
    def doubled(x: np.ndarray) -> np.ndarray:
        return 2 * x

    def f(x):
        @functools.wraps(doubled)
        def wrapper(y):
            return doubled(y) + 1

        return wrapper(x) * len(wrapper.__name__) + wrapper.__wrapped__(x)

    assert_same(gk.function(f)(X), f(X))


NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("first", "second", "read"),
    [
        (range(0, 4, 5), range(0, 3, 7), lambda x: x.stop),
        (frozenset([1]), frozenset([1.0]), sum),
        (slice(1), slice(1.0), lambda x: x.stop),
        (decimal.Decimal("1.0"), decimal.Decimal("1.00"), lambda x: len(str(x))),
        (NOON, NOON.astimezone(datetime.timezone(datetime.timedelta(hours=2))), lambda x: x.hour),
        (
            datetime.UTC,
            datetime.timezone(datetime.timedelta(0), "Greenwich"),
            lambda x: len(NOON.astimezone(x).tzname()),
        ),
    ],
)
def test_equal_values_that_can_be_told_apart(first, second, read):
    def scaled_by(x, value):
        return x * read(value)

    compiled, x = gk.function(scaled_by), np.arange(3)
    for value in (first, second, first, second):
        assert_same(compiled(x, value), scaled_by(x, value))


@agrees
def test_arrays_inside_slices_and_item_getters(jit):
    stop, picks = np.array(1), np.array([0, 1])
    head, pick = slice(stop), operator.itemgetter(picks)
    f = jit(lambda x: (x[head] * 2, pick(x)))
    before = f(X)
    stop[...], picks[0] = 2, 2
    return before, f(X)
