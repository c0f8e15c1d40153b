"""Which of the user's names C and C++ can take, and what to call the others."""

from __future__ import annotations

import ctypes
import ctypes.util
import re
from collections.abc import Iterable, Mapping
from functools import cache

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while
    xor xor_eq
"""
_MACROS = """
    BUFSIZ EDOM EOF ERANGE FILE HUGE_VAL I INFINITY NAN NULL complex errno i386 imaginary linux
    noreturn stderr stdin stdout unix
"""
_RESERVED = frozenset((_KEYWORDS + _MACROS).split())
# What the language, <stdint.h> and <math.h> keep for themselves.
_RESERVED_PATTERN = re.compile(r"_[A-Z_].*|(u?int\w*|size|ptrdiff|w?char\d*)_t|\w+_(MAX|MIN)|M_\w+")

# Not symbols of the C library, but taken all the same where a function is declared.
_TAKEN_BY_FUNCTIONS = """
    alloca assert atexit fpclassify isfinite isgreater isless isnormal isunordered main offsetof
    signbit std va_arg va_copy va_end va_start
"""
# On the include path, NAME.h would stand in for the system's header.
_SYSTEM_HEADERS = """
    ctype endian features fenv inttypes limits locale math stdarg stdbool stddef stdint stdio stdlib
    string strings unistd wchar
"""


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or bool(_RESERVED_PATTERN.fullmatch(name))


@cache
def _c_library() -> ctypes.CDLL:
    """The maths library, which brings the rest with it."""
    return ctypes.CDLL(ctypes.util.find_library("m"))


def _objection(name: str) -> str | None:
    if not (name.isascii() and name.isidentifier()):
        return "a C name has only ASCII letters, digits and underscores, and no digit first"
    if _is_reserved(name) or name in _TAKEN_BY_FUNCTIONS.split():
        return "it already means something in C or C++"
    if name.lower() in _SYSTEM_HEADERS.split():
        return f"its header would hide the system's {name.lower()}.h"
    if hasattr(_c_library(), name):
        return "it would replace the C library's function of that name"
    return None


def check_global_name(name: str) -> None:
    if objection := _objection(name):
        raise ValueError(
            f"{name!r} cannot be a name in C: {objection}.\n"
            "Choose another with name= in Python, or --name on the command line."
        )


def check_distinct(owned: Mapping[str, Iterable[str]]) -> None:
    """`owned` has the global names that follow from each of the user's."""
    # Macros are in capitals, so names must differ in more than their case.
    owners: dict[str, str] = {}
    for name, derived in owned.items():
        for each in derived:
            check_global_name(each)
            if (owner := owners.setdefault(each.upper(), name)) != name:
                raise ValueError(f"the C names {owner!r} and {name!r} would both define {each}")


def parameter_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Distinct names, as close to `wanted` as C allows."""
    used, names = set(taken), []
    for original in wanted:
        stem = re.sub(r"[\W_]+", "_", original, flags=re.ASCII).strip("_")
        if not stem.isidentifier() or _is_reserved(stem):
            stem = f"arg_{stem.lower()}".rstrip("_")
        name, number = stem, 1
        while name in used:
            name, number = f"{stem}_{number}", number + 1
        used.add(name)
        names.append(name)
    return names
