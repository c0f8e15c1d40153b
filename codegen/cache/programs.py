"""Whole programs by their graphs, so that a hit needs neither the passes nor LLVM.

Passes look at constants, so the key holds a digest of each. The entry holds none of them: only the
recipes for the data that the code reads, which a hit follows with this process's own constants.
Locations are numbered in both, so errors name the lines that the source has now.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from graphkiln.codegen.cache.digests import digest_of_memory
from graphkiln.codegen.cache.encoding import UnknownValueError, decode, encode, from_line, to_line
from graphkiln.codegen.cache.entries import find_entry
from graphkiln.codegen.executable import MachineCode, Objects
from graphkiln.ir.core import Array, Block, Location, Module, Value
from graphkiln.ir.errors import IRError
from graphkiln.ir.recipes import TINY_BYTES, Recipes, Recorder, follow
from graphkiln.ir.steps import step
from graphkiln.ir.target import Target


def machine_code(graph: Module, target: Target, compile_: Callable[[], MachineCode]) -> MachineCode:
    """What `compile_` makes of `graph`, or made of an equal one."""
    outline, entry = _Outline(), None
    with suppress(UnknownValueError):
        entry = find_entry("program", lambda: outline.describe(graph, target))
    if entry is None:
        return compile_()
    if (contents := entry.read()) is not None:
        with step("cache"), suppress(IRError):
            return _unpacked(contents, outline)
    recorder = Recorder(outline.constants)
    with recorder.recording():
        program = compile_()
    if (recipes := recorder.recipes_for(program.data)) is not None:
        with suppress(UnknownValueError):
            entry.write(_packed(program, recipes, outline))
    return program


class _Outline:
    """A graph as plain data, with its constants and locations taken out."""

    def __init__(self) -> None:
        # Those that are not tiny.
        self.constants: list[Array] = []
        self.locations: dict[Location | None, int] = {}
        self._arrays: dict[int, int] = {}
        self._contents: list[object] = []
        self._values: dict[Value, int] = {}
        self._types: dict[object, int] = {}

    @step("cache")
    def describe(self, graph: Module, target: Target) -> bytes:
        entry = graph.entry
        header = (graph.dialect, tuple(target), entry.name, *entry.attrs.items())
        body = [encode(header, self._array), self._block(entry.body)]
        return to_line([*body, encode(tuple(self._types), self._array), self._contents])

    def _block(self, block: Block) -> list[Any]:
        values, locations = self._values, self.locations
        rows: list[Any] = [[self._define(x) for x in block.arguments]]
        for op in block.ops:
            row = (
                op.kind.name,
                locations.setdefault(op.location, len(locations)),
                [values[x] for x in op.operands],
                encode(tuple(op.attrs.items()), self._array),
                [self._block(region) for region in op.regions],
                [self._define(x) for x in op.results],
            )
            rows.append(row)
        return rows

    def _define(self, value: Value) -> int:
        self._values[value] = len(self._values)
        return self._types.setdefault(value.type, len(self._types))

    def _array(self, array: object) -> int:
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise UnknownValueError(array)
        if id(array) not in self._arrays:
            self._arrays[id(array)] = len(self._contents)
            if array.nbytes <= TINY_BYTES:
                digest = array.tobytes()
            else:
                digest = digest_of_memory(np.ascontiguousarray(array).view(np.uint8).data)
                self.constants.append(array)
            layout = (array.dtype.str, array.shape, array.flags.c_contiguous)
            self._contents.append((*layout, digest.hex()))
        return self._arrays[id(array)]


def _packed(program: MachineCode, recipes: Recipes, outline: _Outline) -> bytes:
    """A line of JSON, and then the bytes that it refers to. Locations have negative numbers."""
    blobs: list[bytes] = []

    def other(value: object) -> int:
        if isinstance(value, Location) and value in outline.locations:
            return ~outline.locations[value]
        if not isinstance(value, bytes):
            raise UnknownValueError(value)
        blobs.append(value)
        return len(blobs) - 1

    parts = (program.signature, tuple(program.objects), recipes)
    encoded = encode(parts, other)
    return b"".join([to_line([encoded, list(map(len, blobs))]), b"\n", *blobs])


def _unpacked(contents: bytes, outline: _Outline) -> MachineCode:
    line, _, rest = contents.partition(b"\n")
    encoded, lengths = from_line(line)
    blobs = [rest[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]
    locations = list(outline.locations)
    signature, objects, recipes = decode(
        encoded, lambda number: locations[~number] if number < 0 else blobs[number]
    )
    return MachineCode(signature, Objects(*objects), follow(recipes, outline.constants))
