"""Compiled code that is loaded into this process, and the portable way to call it."""

from __future__ import annotations

import builtins
import ctypes
import struct
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from graphkiln.codegen import frame, llvm
from graphkiln.codegen.call.plan import Callbacks, FailureHandler
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.frame import FrameLayout, Status
from graphkiln.codegen.loader import Library
from graphkiln.codegen.runtime import recycling
from graphkiln.codegen.runtime.services import Empty, Services
from graphkiln.codegen.runtime.symbols import resolve
from graphkiln.codegen.targets import can_run
from graphkiln.ir.core import Array, Module
from graphkiln.ir.floats import kind_of
from graphkiln.ir.signature import Failure, Signature
from graphkiln.ir.sizes import Shape, Size, Symbolic, symbol
from graphkiln.ir.target import Target
from graphkiln.ir.types import DType

Frame: TypeAlias = "ctypes.Array[ctypes.c_int64]"

# Keeps the GIL, and raises the exception that the function leaves set.
_FrameFunction = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
_ALIGNMENT = 64
_TOO_LARGE = "the arrays that this call needs are too large to be allocated"


class Objects(NamedTuple):
    main: bytes
    # Each with the functions that it defines for the main one.
    parts: tuple[tuple[bytes, tuple[str, ...]], ...]
    # The functions that programs share, each after its runtime symbol.
    shared: tuple[tuple[str, bytes], ...]


class MachineCode(NamedTuple):
    """A compiled program that has no address yet. Nothing in it depends on this process."""

    signature: Signature
    objects: Objects
    data: list[Array]


def load(module: Module, target: Target) -> Executable:
    with llvm.batch(target.threads):
        return link(compile_loops(module, target))


def compile_loops(module: Module, target: Target) -> MachineCode:
    from graphkiln.codegen.compiler import jit_objects  # Cached code does without it.

    if not can_run(target):
        raise CodegenError(f"this CPU cannot run code for the target {target.name}")
    layout = FrameLayout(Signature.of(module.entry))
    if any(isinstance(size, int) and size >= 1 << 63 for size in layout.needed):
        raise MemoryError(_TOO_LARGE)
    for name in layout.signature.sizes:
        if symbol(name) not in layout.given:
            raise CodegenError(f"no input has the size {name}, so a call cannot tell its value")
    return MachineCode(layout.signature, jit_objects(module, target), list(module.data.values()))


def link(program: MachineCode) -> Executable:
    main, parts, shared = program.objects
    runtime = partial(resolve, dict(shared))
    libraries, kernels = [], {}
    for code, names in parts:
        libraries.append(Library(code, runtime))
        kernels.update({name: libraries[-1].address(name) for name in names})
    libraries.insert(0, Library(main, lambda name: kernels.get(name) or runtime(name)))
    return Executable(FrameLayout(program.signature), libraries, program.data)


def raise_builtin(failure: Failure, details: tuple[Any, ...]) -> NoReturn:
    error = getattr(builtins, failure.error, None)
    if not (isinstance(error, type) and issubclass(error, Exception)):
        error = RuntimeError
    raise error(failure.message.format(*details))


class Executable:
    """Owns the machine code, and keeps alive the data that it reads."""

    def __init__(self, layout: FrameLayout, libraries: list[Library], data: list[Array]) -> None:
        library = libraries[0]
        self.signature = signature = layout.signature
        self.layout = layout
        self.late_outputs = [signature.sized_late(output) for output in signature.outputs]
        self.call_address = library.address(frame.CALL)
        self.measure_address = library.address(frame.MEASURE) if layout.needs_measuring else 0
        self._libraries = libraries
        self._data = [np.require(array, requirements=("C", "A")) for array in data]
        addresses = [array.ctypes.data for array in self._data]
        for table in filter(None, (x.find(frame.DATA_TABLE) for x in libraries)):
            (ctypes.c_void_p * len(data)).from_address(table)[:] = [*addresses]
        self._has_run = False
        # The spare memory may be there for the sake of this code alone.
        weakref.finalize(self, recycling.release)

    def run(self, arrays: Sequence[Any], callbacks: Callbacks | None = None) -> list[Array]:
        """Call with one array for each input. A failure raises the built-in error that it names."""
        inputs = [np.asarray(array) for array in arrays]
        expected = [spec.type for spec in self.signature.inputs]
        dtypes_match = [x.dtype for x in inputs] == [type_.dtype for type_ in expected]
        words = self.bind_sizes([x.shape for x in inputs]) if dtypes_match else None
        if words is None:
            given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs)
            raise TypeError(f"expected ({', '.join(map(str, expected))}), but got ({given})")
        return self.execute(words, inputs, callbacks or {}, raise_builtin)

    def bind_sizes(self, shapes: Sequence[tuple[int, ...]]) -> Frame | None:
        """A frame with all its sizes, if the inputs may have these shapes."""
        words = (ctypes.c_int64 * self.layout.words)()
        bound: dict[Size, int] = {}
        for spec, shape in zip(self.signature.inputs, shapes, strict=True):
            if len(shape) != spec.type.rank:
                return None
            for size, actual in zip(spec.type.shape, shape, strict=True):
                if isinstance(size, Symbolic):
                    words[self.layout.sizes[size]] = actual
                    size = bound.setdefault(size, actual)
                if size != actual:
                    return None
        status = _FrameFunction(self.measure_address)(words) if self.measure_address else Status.OK
        if status == Status.OUT_OF_MEMORY:
            raise MemoryError(_TOO_LARGE)
        return words if status == Status.OK else None

    def execute(
        self, words: Frame, inputs: Sequence[Array], callbacks: Callbacks, fail: FailureHandler
    ) -> list[Array]:
        """Call on arrays of any layout, whose shapes `bind_sizes` has accepted."""
        # A first call does not wait for the recycler to be compiled.
        empty: Empty = recycling.recycler().empty if self._has_run else np.empty
        self._has_run = True
        signature, services = self.signature, Services(self.signature, callbacks, empty)
        pairs = list(zip(signature.inputs, inputs, strict=True))
        for spec, array in pairs:
            if spec.written and not array.flags.writeable:
                raise ValueError(f"{spec.name} is changed in place, but is read-only")
        staged = [np.require(array, spec.type.dtype, ("C", "A")) for spec, array in pairs]
        memory = _workspace(*self._shape((signature.workspace_bytes,), words), empty=empty)
        outputs = [
            np.empty(type_.rank, np.int64)
            if late
            else empty(self._shape(type_.shape, words), type_.dtype)
            for type_, late in zip(signature.outputs, self.late_outputs, strict=True)
        ]
        words[frame.SERVICES] = id(services)
        words[self.layout.inputs :] = [x.ctypes.data for x in (*staged, *outputs, memory)]
        try:
            status = _FrameFunction(self.call_address)(words)
        finally:
            del memory  # A traceback would keep it.
            for (spec, array), copy in zip(pairs, staged, strict=True):
                if spec.written and copy is not array:
                    array[...] = copy
        if status != Status.OK:
            self.raise_status(fail, status, ctypes.addressof(words))
        return [
            services.late_output(number, output) if self.late_outputs[number] else output
            for number, output in enumerate(outputs)
        ]

    def _shape(self, shape: Shape, words: Frame) -> list[int]:
        return [words[self.layout.sizes[n]] if isinstance(n, Symbolic) else n for n in shape]

    def raise_status(self, fail: FailureHandler, status: int, frame_address: int) -> NoReturn:
        if status == Status.OUT_OF_MEMORY:
            raise MemoryError(_TOO_LARGE)
        failure = self.signature.failures[status - 1]
        details = ctypes.string_at(frame_address + 8 * frame.DETAILS, 8 * len(failure.details))
        formats = "".join(map(_detail_format, failure.details))
        fail(failure, struct.unpack(f"<{formats}", details))


def _workspace(size: int, *, empty: Empty) -> Array:
    if size >= 1 << 62:
        raise MemoryError(_TOO_LARGE)
    memory = empty([size + _ALIGNMENT], np.dtype(np.uint8))
    return memory[-memory.ctypes.data % _ALIGNMENT :]


def _detail_format(dtype: DType) -> str:
    return {"f": "d", "u": "Q", "b": "?7x"}.get(kind_of(dtype), "q")
