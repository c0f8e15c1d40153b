"""What the object code and the assembly look like, on every target."""

import re

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen import llvm
from graphkiln.codegen.compiler import assembly, emit_llvm, object_code
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.executable import load
from graphkiln.codegen.object_file import undefined_symbols
from graphkiln.codegen.targets import TARGET_NAMES, host_target, named_target
from graphkiln.ir.loops import helpers, ops
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import symbol
from graphkiln.ir.types import F16, F32, F64, I64
from support.compare import assert_same
from support.loops_modules import build_module, elementwise_module, tensor

N = symbol("n")


def tempts_llvm_to_call_libraries(b, n, x, halves, zeros, copy, out, _):
    b.loop(0, n, 1, lambda i: b.store(b.constant(0, F64), zeros, i))
    b.loop(0, n, 1, lambda i: b.store(b.load(x, i), copy, i))
    for lanes in (1, 4):
        value, half = b.load(x, 0, lanes), b.load(halves, 0, lanes)
        rounded = value.apply(ops.floor) + value.convert(F32).apply(ops.roundeven).convert(F64)
        result = rounded.remainder(half.convert(F64)).apply(ops.ELEMENTARY["exp"])
        b.store((value > 0).where(result.convert(F16), half), out, lanes)


@pytest.mark.parametrize("name", TARGET_NAMES)
def test_no_undefined_symbols(name):
    target, doubles, halves = named_target(name), tensor("f8", N), tensor("f2", N)
    module = build_module(
        tempts_llvm_to_call_libraries, [doubles, halves], [doubles, doubles, halves], target=target
    )
    needed = undefined_symbols(object_code(module, target, ahead_of_time=True))
    assert all(x.startswith("__") for x in needed) if target.bare_metal else not needed


@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "x86_64-apple-macosx12.0"])
def test_a_call_of_a_library_is_refused(triple):
    target = named_target("x86-64")._replace(triple=triple)
    module = elementwise_module(lambda x: x.apply(ops.fma, x, x), ["f4"], "f4", 4, target=target)
    with pytest.raises(CodegenError, match=r"would need fmaf$"):
        object_code(module, target)


@pytest.mark.parametrize("text", ["nonsense", "define i32 @f() { %a = add i32 %a, 1 ret i32 %a }"])
def test_invalid_text_is_an_error(text):
    with pytest.raises(CodegenError, match="LLVM"):
        llvm.to_object(llvm.Source(text), named_target("host"))


def register_tile(target, rows):
    lanes = target.vector_bytes // 4

    def body(b, n, left, right, out, _):
        def step(k, *sums):
            panel = [b.load(right, k * (2 * lanes) + part * lanes, lanes) for part in range(2)]
            updated = []
            for row in range(rows):
                factor = b.load(left, k * rows + row)
                updated += [panel[p].multiply_add(factor, sums[2 * row + p]) for p in range(2)]
            return updated

        zeros = [b.constant(0, F32.with_lanes(lanes))] * (2 * rows)
        for position, total in enumerate(b.loop(0, n, 1, step, zeros)):
            b.store(total, out, position * lanes)

    inputs = [tensor("f4", N, rows), tensor("f4", N, 2 * lanes)]
    return build_module(body, inputs, [tensor("f4", rows, 2 * lanes)], target=target)


@pytest.mark.parametrize(
    ("target", "register"),
    [
        (named_target("x86-64-v3"), "ymm"),
        (named_target("x86-64-v4"), "zmm"),
        (named_target("x86-64-v4")._replace(cpu="skylake-avx512"), "zmm"),
    ],
    ids=["avx2", "avx512", "skylake"],
)
def test_a_register_tile_stays_in_full_registers(target, register):
    text = assembly(register_tile(target, 6), target)
    loop = re.search(r"(\.LBB\w+):((?:(?!\.LBB).)*vfmadd(?:(?!\.LBB).)*)\1", text, re.S)[2]
    instructions = [line for line in loop.splitlines() if line.startswith("\t")]
    assert sum("vfmadd" in line and register in line for line in instructions) == 12
    assert "rsp" not in loop
    assert len(instructions) <= 12 + 6 + 2 + 5


def test_small_stack_arrays_become_registers():
    def body(b, n, x, out, _):
        sums = b.stack_memory(F64, 2)
        b.store(b.constant(0, F64.with_lanes(2)), sums, 0)
        b.loop(0, n, 1, lambda i: b.store(b.load(sums, 0, 2) + b.load(x, i), sums, 0))
        b.store(b.load(sums, 1), out, 0)

    target = named_target("x86-64-v3")
    module = build_module(body, [tensor("f8", N)], [tensor("f8")])
    assert "rsp" not in assembly(module, target, ahead_of_time=True)


@pytest.mark.parametrize(
    "name", ["<lambda>", "größe", "main", "exp", 'a"b\n', "graphkiln.call", ""]
)
def test_names_are_harmless(name):
    def body(b, out, _):
        for suffix in "éß":
            inner = LoopBuilder(b.module, b.target, name + suffix, [out.type])
            data = inner.read_only(name + suffix, np.array([ord(suffix)]))
            inner.store(inner.load(data, 0), inner.arguments[0], "éß".index(suffix))
            b.call(inner.finish(), out)

    module = build_module(body, [], [tensor("i8", 2)], name=name)
    assert load(module, host_target()).run([])[0].tolist() == [ord("é"), ord("ß")]


def test_shared_functions_are_compiled_once_and_never_mixed_up(monkeypatch):
    def run(number):
        def body(b, out, _):
            inner = LoopBuilder(b.module, b.target, "answer", [])
            inner.function.attrs["shared"] = True
            b.store(Num(b, *b.call(inner.finish(inner.constant(number, I64)))), out, 0)

        return load(build_module(body, [], [tensor("i8")]), host_target()).run([])[0]

    compiles, to_objects = [], llvm.to_objects
    monkeypatch.setattr(llvm, "to_objects", lambda *xs: compiles.extend(xs[0]) or to_objects(*xs))
    assert [run(41), run(42), run(41)] == [41, 42, 41]
    assert len(compiles) == 3 + 2


def test_data_is_bound_by_address():
    weights = np.zeros(1 << 20)
    module = build_module(
        lambda b, out, _: b.store(b.load(b.read_only("w", weights), 77), out, 0), [], [tensor("f8")]
    )
    assert len(emit_llvm(module, host_target())) < 2000
    executable = load(module, host_target())
    weights[77] = 3
    assert executable.run([]) == [3]


def test_fastmath_is_opt_in_and_spares_expansions():
    def flagged(**attrs):
        module = elementwise_module(
            lambda x: x.apply(ops.ELEMENTARY["exp"]) * x, ["f4"], "f4", 8, 8, attrs=attrs
        )
        return emit_llvm(module, host_target()).count("reassoc")

    assert (flagged(), flagged(fastmath=True)) == (0, 1)


@pytest.mark.parametrize(
    ("helper", "arguments", "message"),
    [(helpers.RESERVE, (0, 8), "depend on values"), (helpers.callback(0, 0, ()), (), "Python")],
)
def test_ahead_of_time_code_refuses_what_needs_a_runtime(helper, arguments, message):
    module = build_module(lambda b, _: b.call(helper, *arguments), [], [])
    with pytest.raises(CodegenError, match=message):
        object_code(module, named_target("host"), ahead_of_time=True)


def test_vectors_stored_out_of_order_and_read_back_as_one():
    def mirrored_edges(x, y):
        z = np.gcd(y, x) % x * 2
        return z, np.pad(z, 2, "symmetric"), np.diff(z)

    x, y = np.array([4, -3, 5], np.int16), np.array([[1, 0, 1], [0, 1, 1]], bool)
    assert_same(gk.function(mirrored_edges)(x, y), mirrored_edges(x, y))
