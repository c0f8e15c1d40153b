"""A program is compiled as several objects, on several threads."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen import llvm
from graphkiln.codegen.crew import Crew
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.executable import load
from graphkiln.codegen.targets import host_target, named_target
from graphkiln.ir.loops.builder import LoopBuilder
from support.graphs import fenced
from support.loops_modules import build_module, tensor

MANY_THREADS = host_target()._replace(threads=4)


@pytest.fixture
def sources(monkeypatch):
    """Those of the first program that is compiled."""
    found, to_objects = [], llvm.to_objects

    def spy(given, *others):
        if not found and "graphkiln.entry" in given[0].text:
            found.extend(given)
        return to_objects(given, *others)

    monkeypatch.setattr(llvm, "to_objects", spy)
    return found


def test_every_part_reads_the_programs_data(sources):
    tables = np.arange(6 * 64.0).reshape(6, 64)

    def body(b, out, _):
        for number, table in enumerate(tables):
            inner = LoopBuilder(b.module, b.target, f"kernel{number}", [out.type])
            data, (result,) = inner.read_only(f"table{number}", table), inner.arguments

            def add(i, inner=inner, data=data, result=result, number=number):
                value = sum(inner.load(data, (i + k) & 63) for k in range(12))
                inner.store(value, result, i + 64 * number)

            inner.loop(0, 64, 1, add)
            b.call(inner.finish(), out)

    module = build_module(body, [], [tensor("f8", 6, 64)], target=MANY_THREADS)
    (result,) = load(module, MANY_THREADS).run([])
    np.testing.assert_array_equal(result, sum(np.roll(tables, -k, axis=1) for k in range(12)))
    assert len(sources) > 2


@pytest.mark.parametrize(
    ("size", "passes", "is_optimised"), [(1 << 20, 1, False), (100, 1, True), (1 << 20, 50, True)]
)
def test_an_entry_is_optimised_unless_it_is_a_small_part_of_a_call(
    sources, size, passes, is_optimised
):
    def f(x, n):
        for _ in range(n):
            x = x * x + 1
        return x

    x = np.ones(size, np.uint8)
    np.testing.assert_array_equal(gk.function(f)(x, passes), f(x, passes))
    assert sources[0].optimize == is_optimised


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_entry_that_is_not_optimised_reads_nothing_past_an_array(sources, dtype):
    def f(pair, last, matrix):
        return np.where(pair[0] <= pair[1], last[-1], pair[0]), matrix @ matrix

    pair, last = np.array([1, 2], dtype), fenced(np.array([3, 4, 5, 6], dtype), True)
    assert gk.function(f)(pair, last, np.ones((512, 512), "f4"))[0] == 6
    assert not sources[0].optimize


@pytest.mark.parametrize("kind", ["float", "double"])
def test_nor_would_it_on_a_cpu_that_blends_whole_vectors(kind):
    text = f"""
        define {kind} @choose({kind} %x, {kind} %y, ptr %address) {{
          %other = load {kind}, ptr %address, align 1
          %is_less = fcmp ole {kind} %x, %y
          %chosen = select i1 %is_less, {kind} %other, {kind} %x
          ret {kind} %chosen
        }}"""
    assembly = llvm.to_assembly(llvm.Source(text, optimize=False), named_target("x86-64-v3"))
    (blend,) = re.findall("vblendv.*", assembly)
    assert "(" not in blend


def numbered(number):
    text = f"define i64 @f(i64 %x) {{\n%y = mul i64 %x, {number}\nret i64 %y\n}}"
    return llvm.Source(f'target triple = "{MANY_THREADS.triple}"\n{text}')


def test_objects_are_the_same_however_many_threads_make_them():
    sources = [numbered(1001 + 2 * n) for n in range(12)]
    alone = llvm.to_objects(sources, MANY_THREADS._replace(threads=1))
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda _: llvm.to_objects(sources, MANY_THREADS), range(3)))
    assert results == [alone] * 3 and len(set(alone)) == 12


def test_a_failure_leaves_no_helper_behind():
    with pytest.raises(CodegenError, match="cannot parse"):
        llvm.to_objects([numbered(3), numbered(5), llvm.Source("bad")], MANY_THREADS)
    assert not [x for x in threading.enumerate() if x.name == "graphkiln compiler"]


def test_a_helpers_error_is_raised_and_its_resources_are_closed():
    crew, closed = Crew(1), threading.Event()
    with ExitStack() as resources:
        resources.callback(closed.set)
        crew.add(lambda: 1 / 0, resources)
    assert not closed.is_set()
    crew.call_for_help()
    assert closed.wait(120)
    with pytest.raises(ZeroDivisionError):
        crew.finish()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_while_helpers_work_can_compile():
    expected = llvm.to_object(numbered(7), MANY_THREADS)
    with llvm.batch(4):
        for n in range(8):
            llvm.begin(numbered(11 + 2 * n), MANY_THREADS)
        if not (child := os.fork()):
            try:
                os._exit(llvm.to_object(numbered(7), MANY_THREADS) != expected)
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_may_shut_llvm_out_twice():
    """`functools.cache` runs `_binding` in each thread that comes before the first has returned."""
    llvm.to_object(numbered(7), MANY_THREADS)
    llvm._shut_out()
    try:
        lock = llvm._Machine.made[0].emitting
        assert lock.acquire(blocking=False), "the fork would hang"
        lock.release()
        if not (child := os.fork()):
            os._exit(0)
    finally:
        llvm._let_in()
    assert os.waitpid(child, 0)[1] == 0
