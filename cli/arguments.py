"""The meaning of `--arg`: a type, a data file or a Python literal, by position or as NAME=VALUE."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln.cli.data import BINARY_SUFFIXES, DATA_SUFFIXES, read_data
from graphkiln.cli.errors import InputError
from graphkiln.formats.saved_model.functions import LoadedFunction
from graphkiln.frontend import structure
from graphkiln.frontend.function.decorator import BoundFunction, Function
from graphkiln.frontend.function.parameters import signature_of
from graphkiln.frontend.specs import TensorSpec
from graphkiln.ir.floats import is_bfloat16, kind_of, named_dtype
from graphkiln.ir.types import DTYPE_NAMES

_DTYPES = {
    spelling: dtype.name
    for dtype, name in DTYPE_NAMES.items()
    for spelling in (name, name.replace("ui", "u"), dtype.name)
} | dict.fromkeys(("bf16", "bfloat16"), "bfloat16")
_LONGEST = 2**17
_TYPE = re.compile(r"\s*(\w+)\s*\[([^][]*)\]\s*")
_KEYWORD = re.compile(r"([^\W\d]\w*)=(.*)", re.DOTALL)


def parse_arguments(
    function: Function | BoundFunction, texts: Sequence[str]
) -> tuple[list[Any], dict[str, Any]]:
    """The positional and keyword arguments that `texts` stand for, checked to fit `function`."""
    signature = signature_of(function.python_function)
    names = list(signature.parameters)
    specs = _declared(function, names)
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for text in texts:
        keyword = None if Path(text).suffix and _is_file(text) else _KEYWORD.fullmatch(text)
        if keyword is None:
            name = names[len(args)] if len(args) < len(names) else ""
            args.append(_parse(text, name, specs.get(name)))
        elif (name := keyword[1]) in kwargs:
            raise InputError(f"--arg {name}= is given twice")
        else:
            kwargs[name] = _parse(keyword[2], name, specs.get(name))
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        shown = ", ".join(name for name in names if name != "_optional")
        raise InputError(
            f"the arguments do not fit ({shown}): {error}\n"
            "Give one --arg for each: a type such as 'f32[8,4]', a data file or a Python literal."
        ) from None
    return args, kwargs


def _declared(function: Function | BoundFunction, names: Sequence[str]) -> Mapping[str, Any]:
    """What each parameter takes, where that is known. Saved graphs must agree on the dtypes."""
    if not isinstance(function, LoadedFunction):
        return dict(zip(names, function.input_signature or (), strict=False))

    def kinds(template: Any) -> Any:
        return structure.map_leaves(
            lambda x: (x.dtype, len(x.shape)) if isinstance(x, TensorSpec) else None, template
        )

    first, *others = [graph.template for graph in function.graphs] or [{}]
    return {k: x for k, x in first.items() if all(kinds(x) == kinds(y.get(k)) for y in others)}


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except (OSError, ValueError):
        return False


def _parse(text: str, parameter: str, spec: object) -> Any:
    if len(text) > _LONGEST:
        raise InputError(f"an --arg is over the limit of {_LONGEST} characters: use a data file")
    if Path(text).suffix.lower() in DATA_SUFFIXES:
        return _data(Path(text), parameter, spec)
    if match := _TYPE.fullmatch(text):
        return _type(text, *match.groups())
    if text.lstrip("+-") in ("inf", "nan"):
        return float(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise InputError(
            f"--arg {text[:80]!r} is not a type such as 'f32[8,4]', a data file "
            f"({', '.join(DATA_SUFFIXES)}) or a Python literal such as 2.5 or \"'text'\""
        ) from None


def _type(text: str, element: str, sizes: str) -> TensorSpec:
    if element not in _DTYPES:
        known = "bool, i8, i16, i32, i64, u8, u16, u32, u64, bf16, f16, f32, f64"
        raise InputError(f"--arg {text!r}: {element!r} is not a dtype. They are {known}.")
    words = [word.strip() for word in sizes.removesuffix(",").split(",")] if sizes.strip() else []
    for word in words:
        if not re.fullmatch(r"[0-9]{1,18}|\?|[A-Za-z_]\w*", word):
            raise InputError(f"--arg {text!r}: a size is a number, a name or ?, not {word!r}")
    shape = [
        int(word) if word.isdigit() else None if word in ("?", "None") else word for word in words
    ]
    try:
        return TensorSpec(shape, named_dtype(_DTYPES[element]))
    except ValueError as error:
        raise InputError(f"--arg {text!r}: {error}") from None


def _data(path: Path, parameter: str, spec: object) -> Any:
    data = read_data(path, rank=len(spec.shape) if isinstance(spec, TensorSpec) else None)
    if path.suffix.lower() in BINARY_SUFFIXES:
        only = isinstance(data, dict) and list(data) in (["arr_0"], [parameter])
        data = data.popitem()[1] if only else data
        # The format has no bfloat16, so float32 stands for it.
        wanted = isinstance(spec, TensorSpec) and is_bfloat16(spec.dtype)
        if not wanted or getattr(data, "dtype", None) != np.float32:
            return data
    return _in_dtypes(data, spec, path, parameter)


def _in_dtypes(data: Any, spec: Any, path: Path, parameter: str) -> Any:
    """Text has no dtype of its own, so it takes the signature's."""
    specs, parts = structure.children(spec), structure.children(data)
    if specs and isinstance(data, np.ndarray) and data.ndim:
        # Lists of one length were read as one array.
        parts = dict(enumerate(data))
    if specs and parts and specs.keys() == parts.keys():
        parts = {k: _in_dtypes(parts[k], x, path, f"{parameter}[{k!r}]") for k, x in specs.items()}
        return structure.assemble(type(spec), parts)
    if not isinstance(spec, TensorSpec) or not isinstance(data, np.ndarray | np.generic):
        return data
    with np.errstate(all="ignore"):
        converted = data.astype(spec.dtype)
    if kind_of(spec.dtype) in "fc":
        fits = np.array_equal(np.isinf(converted), np.isinf(data))
    else:
        fits = np.array_equal(converted, data)
    if not fits:
        raise InputError(f"{path} holds values that {parameter}'s dtype, {spec.dtype}, cannot")
    return converted
