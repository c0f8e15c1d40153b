"""What is known about NumPy, the standard library and this package."""

from __future__ import annotations

import os
import sys
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from graphkiln.frontend.capture.trackable import Trackable

# The results of these packages' functions depend on nothing but their arguments.
_PURE_PACKAGES: frozenset[str] = frozenset().union(
    ("abc", "bisect", "builtins", "cmath", "collections", "copy", "dataclasses", "datetime"),
    ("decimal", "enum", "fractions", "functools", "graphkiln", "heapq", "itertools", "json"),
    ("keyword", "math", "numbers", "numpy", "operator", "re", "statistics", "string", "struct"),
    ("ml_dtypes", "textwrap", "types", "typing", "unicodedata"),
)
# Layers and optimizers are meant to be subclassed and changed, and the others to be converted.
_TRACED_LIKE_USERS_CODE = ("graphkiln.training.", "graphkiln.frontend.capture.equivalents")
_IMPURE_NAMES: frozenset[str] = frozenset().union(
    ("__import__", "breakpoint", "compile", "dir", "eval", "exec", "id", "input", "locals"),
    ("memoryview", "open", "now", "today", "utcnow", "getcontext", "setcontext", "localcontext"),
    ("fromfile", "fromregex", "genfromtxt", "load", "loadtxt", "memmap", "open_memmap", "save"),
    ("savetxt", "savez", "savez_compressed", "seterr", "seterrcall", "geterr", "DataSource"),
)
_DISPLAY_PACKAGES = frozenset(("logging", "pprint", "warnings", "py_warnings"))
_VALUE_TYPES = (str, bytes, int, float, complex, range, slice, frozenset)
_VALUE_CLASSES: frozenset[str] = frozenset().union(
    ("datetime.date", "datetime.datetime", "datetime.time", "datetime.timedelta", "re.Pattern"),
    ("decimal.Decimal", "fractions.Fraction", "pathlib.PosixPath", "pathlib.WindowsPath"),
    ("datetime.timezone", "graphkiln.Reference", "graphkiln.Waiting"),
)
_STATELESS_MODULES = ("dataclasses", "typing", "numpy.lib._index_tricks_impl", "numpy._globals")
_STATELESS_CLASSES = ("_tuplegetter", "GenericAlias", "UnionType", "itemgetter", "attrgetter")
_FUNCTION_TYPES = (FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
IMMUTABLE_TYPE = 1 << 8  # The flag of classes that are written in C.


def module_of(entity: Any) -> str:
    if type(entity) is FunctionType:
        # `__module__` may have been copied from a function that this one wraps.
        return str(entity.__globals__.get("__name__"))
    owner = getattr(entity, "__self__", None)
    if isinstance(owner, ModuleType):
        return owner.__name__
    if isinstance(owner, type) and type(entity) is BuiltinFunctionType:
        return owner.__module__
    return str(getattr(entity, "__module__", None) or type(entity).__module__)


def package_of(entity: Any) -> str:
    """The library that defines `entity`, whose part in C counts too. Empty for the user's code."""
    name = module_of(entity)
    package, module = name.partition(".")[0], sys.modules.get(name)
    if package in ("numpy", "ml_dtypes", "graphkiln") or package.startswith("namedtuple_"):
        return package
    # A user's own `statistics.py` is not the library of that name.
    file = getattr(module, "__file__", None) or _STANDARD_LIBRARY
    if package not in sys.stdlib_module_names or not file.startswith(_STANDARD_LIBRARY):
        return ""
    # A class that `exec` or a factory made names a module that does not hold it.
    is_mutable_class = issubclass(type(entity), type) and not entity.__flags__ & IMMUTABLE_TYPE
    if is_mutable_class and getattr(module, entity.__name__, None) is not entity:
        return ""
    return package.lstrip("_")


def is_random(entity: Any) -> bool:
    """Whether a function or class draws random numbers, or makes generators."""
    is_class = issubclass(type(entity), type)
    return module_of(entity).startswith("numpy.random") or (
        is_class and package_of(entity) == "random"
    )


def is_display(entity: Any) -> bool:
    """Whether a function or class only shows things to a person."""
    return entity is print or package_of(entity) in _DISPLAY_PACKAGES


def is_pure(entity: Any) -> bool:
    """Whether a function or class may run as it is, once, while tracing."""
    if isinstance(entity, np.ufunc):
        return "O" not in "".join(entity.types) or len(entity.types) > 1
    package = package_of(entity)
    if package.startswith("namedtuple_"):
        return True
    if package not in _PURE_PACKAGES or is_random(entity):
        return False
    if package == "graphkiln":
        return not module_of(entity).startswith(_TRACED_LIKE_USERS_CODE)
    if type(entity) is FunctionType and "<locals>" in entity.__code__.co_qualname:
        # What a decorator returns hides a function of the user's.
        return entity.__code__.co_qualname.startswith("namedtuple.")
    return getattr(entity, "__name__", None) not in _IMPURE_NAMES


def is_users_class(cls: type) -> bool:
    """Whether the class may change, and its methods need converting."""
    if issubclass(cls, Trackable):
        return True
    immutable = cls.__flags__ & IMMUTABLE_TYPE
    return not (immutable or is_pure(cls) or is_display(cls) or is_random(cls))


def is_plain_instance(cls: type) -> bool:
    """Whether an instance is only its attributes, so that `structure.assemble` can copy it."""
    builtin = [base for base in cls.__mro__ if base.__flags__ & IMMUTABLE_TYPE]
    return builtin == [object] and is_users_class(cls)


def is_dataclass_method(function: Any) -> bool:
    """Whether `dataclasses` wrote the function, which then reads nothing but fields."""
    while type(function) is FunctionType and module_of(function) in ("dataclasses", "reprlib"):
        function = function.__dict__.get("__wrapped__")
    return type(function) is FunctionType and "__create_fn__" in function.__code__.co_qualname


def is_value(value: object) -> bool:
    """Whether the object is immutable, and as good as any other that is equal to it."""
    cls = type(value)
    if cls in _VALUE_TYPES or issubclass(cls, (np.generic, np.dtype)):
        return cls is not np.void
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}" in _VALUE_CLASSES


def is_singleton(value: object) -> bool:
    """Whether the object is known by its identity, and has no state that could decide a result."""
    cls = type(value)
    if value is None or value is ... or value is NotImplemented or cls is bool:
        return True
    if issubclass(cls, (type, Enum, np.finfo, np.iinfo)) or is_display(cls):
        return True
    if cls.__module__ in _STATELESS_MODULES:
        return True
    if cls.__name__.endswith("descriptor") or cls.__name__ in _STATELESS_CLASSES:
        return is_pure(cls)
    if cls is BuiltinFunctionType and not is_namespace(getattr(value, "__self__", None)):
        return False
    if cls not in _FUNCTION_TYPES and cls.__name__ != "cython_function_or_method":
        return False
    return is_pure(value) or is_display(value) or is_random(value) or is_dataclass_method(value)


def is_namespace(value: object) -> bool:
    """Whether the built-in methods of `value` are functions, and not methods of some data."""
    return issubclass(type(value), (ModuleType, type, np.ufunc))
