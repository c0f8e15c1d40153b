"""Compares what a compiled function gave with what the undecorated one gives."""

import dataclasses

import numpy as np


def assert_same(actual, expected, *, ulps=0, rtol=0, atol=0, signed_zero=True, path="result"):
    """Nesting, types, dtypes, shapes and values must agree.

    Floats are equal bit for bit, unless they are within `ulps` units in the last place or within
    `atol + rtol * abs(expected)`. NaN matches only NaN, and an infinity only itself.
    """
    options = {"ulps": ulps, "rtol": rtol, "atol": atol, "signed_zero": signed_zero}
    assert _kind(actual) == _kind(expected), (
        f"{path} is a {type(actual).__name__}, not a {type(expected).__name__}: "
        f"{actual!r} against {expected!r}"
    )
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            pair = getattr(actual, field.name), getattr(expected, field.name)
            assert_same(*pair, **options, path=f"{path}.{field.name}")
    elif isinstance(expected, dict):
        assert list(actual) == list(expected), f"{path} has the keys {list(actual)}"
        for key in expected:
            assert_same(actual[key], expected[key], **options, path=f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{path} has {len(actual)} items, not {len(expected)}"
        for k, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, **options, path=f"{path}[{k}]")
    elif isinstance(expected, float | complex) or hasattr(expected, "__array__"):
        _assert_same_array(np.asarray(actual), np.asarray(expected), path, **options)
    else:
        assert actual == expected, f"{path} is {actual!r}, not {expected!r}"


def kind_of(dtype):
    return "f" if dtype.name == "bfloat16" else dtype.kind


def _kind(x):
    # `np.longlong` and `np.int64` are two classes for one dtype.
    return x.dtype if isinstance(x, np.generic) else type(x)


def _assert_same_array(actual, expected, path, **options):
    assert actual.dtype == expected.dtype, f"{path} is {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"{path} has shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind == "c":
        # The error of one part is measured against the larger part.
        size = np.fmax(np.abs(expected.real), np.abs(expected.imag))
        agree = _floats_agree(actual.real, expected.real, size, **options)
        agree &= _floats_agree(actual.imag, expected.imag, size, **options)
    elif kind_of(expected.dtype) == "f":
        agree = _floats_agree(actual, expected, np.abs(expected), **options)
    else:
        agree = np.asarray(actual == expected)
    if not agree.all():
        first = tuple(map(int, np.argwhere(~agree)[0]))
        raise AssertionError(
            f"{path} differs in {(~agree).sum()} of {agree.size} elements: at {first} it is "
            f"{actual[first]!r}, not {expected[first]!r}"
        )


def _floats_agree(actual, expected, size, *, ulps, rtol, atol, signed_zero):
    with np.errstate(all="ignore"):
        spacing = (size - np.nextafter(size, size.dtype.type(-1))).astype(np.float64)
        allowed = np.maximum(ulps * spacing, atol + rtol * size.astype(np.float64))
        error = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
        close = np.isfinite(actual) & np.isfinite(expected) & (error <= allowed)
    agree = close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if signed_zero:
        zeros = (actual == 0) & (expected == 0)
        agree &= ~zeros | (np.signbit(actual) == np.signbit(expected))
    return np.asarray(agree)
