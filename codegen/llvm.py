"""All our use of llvmlite: text to object code, and object code to addresses."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.object_file import undefined_symbols
from graphkiln.ir.steps import step
from graphkiln.ir.target import Target

# LLVM's table of symbols is shared by the whole process, so ours all start like this.
RUNTIME_PREFIX = "graphkiln.runtime."
_FLOAT_LOAD = re.compile(r"^( *%\S+ = load) (?=float,|double,)", re.MULTILINE)


class Source(NamedTuple):
    """LLVM IR. The functions in `scalar_loops` are worth LLVM's full scalar optimiser."""

    text: str
    scalar_loops: tuple[str, ...] = ()
    # Whether one of those loops fills an array, which LLVM may be able to do in vectors.
    vectorize: bool = False
    optimize: bool = True
    # Functions of the system that the code may call.
    imports: tuple[str, ...] = ()
    # Whether one of the loops is so short that its own branch slows it down.
    unroll: bool = False


@cache
def _binding() -> Any:
    if os.name != "posix" or sys.maxsize < 1 << 32:
        raise CodegenError("graphkiln compiles only on 64-bit Linux and macOS")
    import llvmlite.binding as binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    os.register_at_fork(before=_shut_out, after_in_parent=_let_in, after_in_child=_let_in)
    return binding


def _shut_out() -> None:
    """A child forked while another thread is inside LLVM would hang at its first compile."""
    _binding().ffi.lib._lock._lock.acquire()
    for machine in _Machine.made:
        machine.emitting.acquire()


def _let_in() -> None:
    for machine in _Machine.made:
        machine.emitting.release()
    _binding().ffi.lib._lock._lock.release()


def describe_host() -> tuple[str, str, str]:
    """The triple, CPU and features of this process."""
    binding = _binding()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # Not every system reports them, and then the CPU's name implies them.
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


class _Machine:
    """One of LLVM's target machines, which only one thread may use at a time."""

    made: ClassVar[list[_Machine]] = []
    _idle: ClassVar[dict[tuple[object, ...], list[_Machine]]] = {}

    def __init__(self, target: Target, optimize: bool) -> None:
        create = _binding().Target.from_triple(target.triple).create_target_machine
        self.handle = create(
            target.cpu,
            target.features,
            opt=2 if optimize else 0,
            reloc="static" if target.system in ("none", "wasm") else "pic",
            codemodel="small",
            abiname=target.float_abi if target.architecture == "riscv32" else "",
        )
        self.layout = str(self.handle.target_data)
        # Threads that enter `_binding` together each register `_shut_out`, so forks lock twice.
        self.emitting = threading.RLock()
        with _binding().ffi.lib._lock:
            self.made.append(self)

    @classmethod
    @contextmanager
    def borrowed(cls, source: Source, target: Target) -> Iterator[_Machine]:
        key = target.triple, target.cpu, target.features, target.float_abi, source.optimize
        idle = cls._idle.setdefault(key, [])
        try:
            machine = idle.pop()
        except IndexError:
            machine = cls(target, source.optimize)
        yield machine
        idle.append(machine)

    def emit_object(self, module: Any) -> bytes:
        """llvmlite's method would hold its one lock, which LLVM needs only for what is shared."""
        ffi = _binding().ffi
        emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        with ffi.OutputString() as error:
            with self.emitting:
                buffer = emit(self.handle, module, 1, error)
            if not buffer:
                raise CodegenError(f"LLVM cannot make an object: {error}")
        try:
            start, size = ffi.lib.LLVMPY_GetBufferStart, ffi.lib.LLVMPY_GetBufferSize
            return ctypes.string_at(start(buffer), size(buffer))
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _optimized(source: Source, target: Target, resources: ExitStack) -> Any:
    """The module has a context of its own, which takes the module's constants with it."""
    from graphkiln.codegen import platforms  # Like LLVM, it is of no use to cached code.

    binding = _binding()
    context = resources.enter_context(binding.create_context())
    with _Machine.borrowed(source, target) as machine:
        text = f'target datalayout = "{machine.layout}"\n{platforms.completed(source.text, target)}'
        if not source.optimize:
            # The quick back end would fold such a load into AVX's blend, which reads 16 bytes.
            text = _FLOAT_LOAD.sub(r"\1 volatile ", text)
        try:
            module = resources.enter_context(binding.parse_assembly(text, context))
        except RuntimeError as error:
            raise CodegenError(f"LLVM cannot parse the generated code: {error}") from None
        # Invalid code would end the process in a pass or in the back end.
        _verify(module, "the generated code")
        if source.optimize:
            _run_passes(machine.handle, module, _few_passes)
        if target.bare_metal:
            # The vectoriser would make the code large, or flush subnormals.
            functions = [x for x in module.functions if not x.is_declaration]
        elif source.vectorize:
            _run_passes(machine.handle, module, _whole_pipeline)
            functions = []
        else:
            functions = list(map(module.get_function, source.scalar_loops))
        for function in functions:
            _run_passes(machine.handle, function, _scalar_pipeline)
            if source.unroll and not target.bare_metal:
                _run_passes(machine.handle, function, _unrolling)
    if source.optimize:
        _verify(module, "what its optimiser made of the generated code")
    return module


def _verify(module: Any, what: str) -> None:
    try:
        module.verify()
    except RuntimeError as error:
        raise CodegenError(f"LLVM rejects {what}: {error}") from None


def _few_passes(_builder: Any) -> Any:
    """All that is left to do for loops that are already vectorised, unrolled and hoisted."""
    manager = _binding().create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    manager.add_sroa_pass()
    manager.add_simplify_cfg_pass()
    return manager


def _scalar_pipeline(builder: Any) -> Any:
    return builder.getFunctionPassManager()


def _unrolling(_builder: Any) -> Any:
    manager = _binding().create_new_function_pass_manager()
    manager.add_loop_unroll_pass()
    manager.add_simplify_cfg_pass()
    return manager


def _whole_pipeline(builder: Any) -> Any:
    """llvmlite offers the loop vectoriser only as a part of this."""
    return builder.getModulePassManager()


def _run_passes(machine: Any, unit: Any, choose: Callable[[Any], Any]) -> None:
    binding = _binding()
    with binding.create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_unrolling, options.loop_vectorization = False, True
        # Neither a builder nor a manager can be used twice.
        with binding.create_pass_builder(machine, options) as builder:
            manager = choose(builder)
            try:
                manager.run(unit, builder)
            finally:
                # The order of its base classes hides `_dispose`, so `close` would leak the manager.
                binding.NewPassManager._dispose(manager)
                manager.detach()


@step("LLVM")
def to_assembly(source: Source, target: Target) -> str:
    with ExitStack() as resources:
        module = _optimized(source, target, resources)
        with _Machine.borrowed(source, target) as machine:
            return str(machine.handle.emit_assembly(module))


def to_object(source: Source, target: Target) -> bytes:
    return to_objects([source], target)[0]


@step("LLVM")
def to_objects(
    sources: Sequence[Source], target: Target, meanwhile: Callable[[], object] | None = None
) -> list[bytes]:
    """Compiled side by side, the longest first. This thread also finds time for `meanwhile`."""
    with batch(target.threads) as jobs:
        for source in sorted(sources, key=lambda x: (not x.optimize, -len(x.text))):
            jobs.add(source, target)
        if meanwhile is not None:
            jobs.crew.call_for_help()
            meanwhile()
        jobs.crew.finish()
    return [_checked(jobs.codes[source, target], source, target) for source in sources]


@step("LLVM")
def begin(source: Source, target: Target) -> None:
    """Have a helper of the open `batch` start on what `to_objects` will be asked for."""
    if (jobs := _open_batch.get()) is not None:
        jobs.add(source, target)
        jobs.crew.call_for_help()


class _Batch:
    def __init__(self, threads: int) -> None:
        from graphkiln.codegen.crew import Crew

        self.crew = Crew(threads - 1)
        self.codes: dict[tuple[Source, Target], bytes] = {}

    def add(self, source: Source, target: Target) -> None:
        """A helper waits for the GIL after each call of LLVM, so it gets only the long one."""
        if (source, target) not in self.codes:
            self.crew.call_for_help()
            with ExitStack() as resources:
                module = _optimized(source, target, resources)
                self.codes[source, target] = b""
                self.crew.add(partial(self._emit, source, target, module), resources)

    def _emit(self, source: Source, target: Target, module: Any) -> None:
        with _Machine.borrowed(source, target) as machine:
            self.codes[source, target] = machine.emit_object(module)


_open_batch: ContextVar[_Batch | None] = ContextVar("open_batch", default=None)


@contextmanager
def batch(threads: int) -> Iterator[_Batch]:
    """All that this thread compiles meanwhile shares one crew, which ends with it."""
    if (jobs := _open_batch.get()) is not None:
        yield jobs
        return
    token = _open_batch.set(jobs := _Batch(threads))
    try:
        yield jobs
    finally:
        _open_batch.reset(token)
        jobs.crew.dismiss()


def _checked(code: bytes, source: Source, target: Target) -> bytes:
    """Object code that needs nothing but our runtime: LLVM likes to invent calls of libraries."""
    from graphkiln.codegen import platforms

    foreign = [
        name
        for name in undefined_symbols(code).difference(source.imports)
        if not name.startswith(RUNTIME_PREFIX) and not platforms.is_provided(name, target)
    ]
    if foreign:
        raise CodegenError(f"code for {target.name} would need {', '.join(sorted(foreign))}")
    return platforms.finished(code, target)


class Engine:
    """Object code that LLVM's linker has loaded, for `loader.Library`."""

    def __init__(self, code: bytes, needed: dict[str, int]) -> None:
        """`needed` has the address of each symbol that the code leaves undefined."""
        binding = _binding()
        host = binding.Target.from_triple(binding.get_process_triple())
        machine = host.create_target_machine(opt=0)  # It only ever compiles the empty module.
        empty = binding.parse_assembly("", binding.get_global_context())
        # llvmlite's memory manager keeps all sections together, as the small code model needs.
        engine = binding.create_mcjit_compiler(empty, machine, use_lmm=True)
        with binding.ffi.lib._lock:  # Another thread may give the same names other addresses.
            for name, address in needed.items():
                binding.add_symbol(name, address)
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
        # The garbage collector does not look inside arrays. If it saw the engine, it could close it
        # before running the `__del__` of some other garbage that still calls the code.
        self._engine = np.array([engine], object)

    def address(self, name: str) -> int:
        """Zero if the object does not define it."""
        address: int = self._engine[0].get_global_value_address(name)
        return address

    def keep_forever(self) -> None:
        self._engine[0]._owned = True
