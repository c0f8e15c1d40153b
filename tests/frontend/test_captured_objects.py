"""Outer objects, read through their methods, properties and special methods."""

import argparse
import collections
import copy
import dataclasses
import math
import threading
import types
import typing
import weakref
from unittest.mock import patch

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.scenarios import agrees

X = np.array([1.0, 2.0, 3.0])
GAIN = 2.0


class Base:
    offset = 1.0

    def __init__(self):
        self.__secret = 2.0

    def apply(self, x):
        return x * self.__secret + self.offset

    @classmethod
    def shifted(cls, x):
        return x + cls.offset

    @staticmethod
    def gained(x):
        return x * GAIN


class Derived(Base):
    @property
    def weight(self):
        return self.raw * GAIN

    def apply(self, x):
        return super().apply(x) * self.weight + getattr(self, "extra", 0.0)

    def __call__(self, x):
        return self.shifted(self.gained(self.apply(x))) + type(self).offset


@agrees
def test_methods_properties_and_class_attributes(jit):
    model = Derived()
    model.raw = X.copy()
    f, results = jit(lambda x: model(x)), []
    edits = [
        lambda: None,
        lambda: setattr(model, "_Base__secret", 5.0),
        lambda: setattr(Derived, "offset", 3.0),
        lambda: setattr(model, "offset", 4.0),
        lambda: setattr(model, "extra", X),
        lambda: setattr(model, "apply", np.sqrt),
        lambda: delattr(Derived, "offset"),
    ]
    for edit in edits:
        edit()
        results.append(f(X))
    with patch.dict(globals(), GAIN=7.0):
        return [*results, f(X)]


class Polynomial:
    def __init__(self, *terms):
        self.terms = list(terms)

    def __add__(self, other):
        return Polynomial(*(a + b * GAIN for a, b in zip(self, other, strict=True)))

    def __rmul__(self, k):
        return Polynomial(*(k * term for term in self.terms))

    def __iter__(self):
        yield from self.terms

    def __len__(self):
        return len(self.terms)

    def __getitem__(self, k):
        return self.terms[k] + np.zeros(3)

    def __enter__(self):
        return self.terms[0]

    def __exit__(self, *_):
        return False


@agrees
def test_special_methods_of_outer_and_local_objects(jit):
    outer = Polynomial(X.copy(), 2.0)

    @jit
    def f(x):
        total = 2 * Polynomial(x, x) + outer
        with outer as first:
            return total[0] * len(outer) + total[1] + first, (total + total).terms

    results = [f(X)]
    outer.terms[0][:] = 5
    outer.terms[1] = 3.0
    with patch.dict(globals(), GAIN=-1.0):
        return [*results, f(X)]


class Slotted:
    __slots__ = ("scale",)


class Forwarding:
    def __init__(self, **values):
        self.values = values

    def __getattr__(self, name):
        try:
            return self.values[name]
        except KeyError:
            raise AttributeError(name) from None


class AttrDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Doubled:
    def __get__(self, instance, owner):
        return instance.hidden * 2

    def __set__(self, instance, value):
        instance.hidden = value


class Described:
    scale = Doubled()


@dataclasses.dataclass
class Settings:
    scale: float = 0.0


@pytest.mark.parametrize(
    "make",
    [
        Slotted,
        Forwarding,
        AttrDict,
        Described,
        Settings,
        threading.local,
        types.SimpleNamespace,
        argparse.Namespace,
        lambda: types.ModuleType("settings"),
        lambda: type("Settings", (), {}),
        lambda: lambda: None,
    ],
)
def test_attribute_of(make):
    holder = make()

    def f(x):
        return x * holder.scale

    compiled = gk.function(f)
    for holder.scale in (2.0, 3.0, X):
        assert_same(compiled(X), f(X))


@agrees
def test_reflection(jit):
    holder = types.SimpleNamespace(a=1.0)

    @jit
    def f(x):
        return x * sum(vars(holder).values()) + hasattr(holder, "b") + globals()["GAIN"]

    first = f(X)
    holder.b = 2.0
    with patch.dict(globals(), GAIN=10.0):
        return first, f(X)


@agrees
def test_text_of_an_object(jit):
    holder = types.SimpleNamespace(a=1)
    f = jit(lambda: f"{holder}")
    return [f() for holder.a in (1, 2)]


class Boxed(typing.Generic[typing.AnyStr]):
    def __init__(self, value):
        self.value = value * GAIN

    def __array__(self, dtype=None, copy=None):
        return self.value


@agrees
def test_library_helpers_on_outer_objects(jit):
    settings, boxed, options = Settings(1.0), Boxed(X), {"a": 1.0}
    reference, view = weakref.ref(settings), types.MappingProxyType(options)
    chained = collections.ChainMap({}, options)

    @jit
    def f(x):
        match settings:
            case Settings(scale=scale):
                x = x * scale * reference().scale
        names = [field.name for field in dataclasses.fields(settings)]
        copies = dataclasses.asdict(settings), copy.deepcopy(settings), settings == Settings(1.0)
        return np.sum(boxed) + Boxed[str](x).value * view["a"] * chained["a"], names, copies

    first = f(X)
    settings.scale = options["a"] = boxed.value[0] = 4.0
    return first, f(X)


@agrees
def test_classes_defined_inside(jit):
    @jit
    def f(x):
        @dataclasses.dataclass
        class Local:
            value: float
            rate = GAIN

            def scaled(self):
                return self.value * self.rate * GAIN

        return Local(x).scaled() + collections.namedtuple("Row", "a b")(x, 1).a

    first = f(X)
    with patch.dict(globals(), GAIN=3.0):
        return first, f(X)


@agrees
def test_index_tricks(jit):
    order = [2, 1, 0]
    f = jit(lambda x: (np.r_[x[order], GAIN], x[np.s_[1:]], np.mgrid[0:3, 0:2][0].T * x))
    first = f(X)
    order.reverse()
    return first, f(X)


class Series(Boxed):
    def __float__(self):
        return 9.0

    def __int__(self):
        return int(self.value.sum())

    def __abs__(self):
        return -self.value

    def __round__(self):
        return 7

    def __iter__(self):
        return iter([1, 2])

    def __bool__(self):
        return False


@agrees
def test_builtins_ask_an_array_like_object_itself(jit):
    series = Series(X)

    @jit
    def f(x):
        numbers = float(series), math.sqrt(series), round(series), sum(series), max(series)
        truths = bool(series), all(series)
        return x * abs(series), np.abs(series), int(series), int(Series(x)), truths, numbers

    first = f(X)
    series.value = X + 1
    return first, f(X)


class Scaling:
    __array_ufunc__ = None
    factor = 2.0

    def __rmatmul__(self, x):
        return x * self.factor


@agrees
def test_an_object_may_opt_out_of_numpys_operators(jit):
    scaling = Scaling()
    f = jit(lambda x: x @ scaling @ Scaling())
    first = f(X)
    scaling.factor = 5.0
    return first, f(X)
