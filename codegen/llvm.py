"""All our use of llvmlite: text to object code, and object code to addresses."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.object_file import undefined_symbols
from graphkiln.ir.steps import step
from graphkiln.ir.target import Target

# LLVM's table of symbols is shared by the whole process, so ours all start like this.
RUNTIME_PREFIX = "graphkiln.runtime."


class Source(NamedTuple):
    """LLVM IR. The functions in `scalar_loops` are worth LLVM's full scalar optimiser."""

    text: str
    scalar_loops: tuple[str, ...] = ()
    # Whether one of those loops fills an array, which LLVM may be able to do in vectors.
    vectorize: bool = False
    optimize: bool = True
    # Functions of the system that the code may call.
    imports: tuple[str, ...] = ()


@cache
def _binding() -> Any:
    if os.name != "posix" or sys.maxsize < 1 << 32:
        raise CodegenError("graphkiln compiles only on 64-bit Linux and macOS")
    import llvmlite.binding as binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # A child that is forked while another thread is inside LLVM would hang at its first compile.
    lock = binding.ffi.lib._lock._lock
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return binding


def describe_host() -> tuple[str, str, str]:
    """The triple, CPU and features of this process."""
    binding = _binding()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # Not every system reports them, and then the CPU's name implies them.
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


@cache
def _machine(target: Target, level: int) -> Any:
    create = _binding().Target.from_triple(target.triple).create_target_machine
    return create(
        target.cpu,
        target.features,
        opt=level,
        reloc="static" if target.system in ("none", "wasm") else "pic",
        codemodel="small",
        abiname=target.float_abi if target.architecture == "riscv32" else "",
    )


@contextmanager
def _optimized(source: Source, target: Target) -> Iterator[tuple[Any, Any]]:
    """The machine and the module. A context of its own takes the module's constants with it."""
    from graphkiln.codegen import platforms  # Like LLVM, it is of no use to cached code.

    binding = _binding()
    machine = _machine(target, 2 if source.optimize else 0)
    header = f'target datalayout = "{machine.target_data}"\n'
    with binding.create_context() as context:
        try:
            text = platforms.completed(source.text, target)
            module = binding.parse_assembly(header + text, context)
        except RuntimeError as error:
            raise CodegenError(f"LLVM cannot parse the generated code: {error}") from None
        with module:
            _verify(module, "the generated code")
            if source.optimize:
                _run_passes(machine, module, _few_passes)
            if target.bare_metal:
                # The vectoriser would make the code large, or flush subnormals.
                functions = [x for x in module.functions if not x.is_declaration]
            elif source.vectorize:
                _run_passes(machine, module, _whole_pipeline)
                functions = []
            else:
                functions = list(map(module.get_function, source.scalar_loops))
            for function in functions:
                _run_passes(machine, function, _scalar_pipeline)
            # Invalid code would end the process in the back end.
            _verify(module, "what its optimiser made of the generated code")
            yield machine, module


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
    with _optimized(source, target) as (machine, module):
        return str(machine.emit_assembly(module))


@step("LLVM")
def to_object(source: Source, target: Target) -> bytes:
    """Object code that needs nothing but our runtime: LLVM likes to invent calls of libraries."""
    from graphkiln.codegen import platforms

    with _optimized(source, target) as (machine, module):
        code: bytes = machine.emit_object(module)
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
