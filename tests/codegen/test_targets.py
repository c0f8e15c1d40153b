import multiprocessing
import os

import pytest

from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.executable import load
from graphkiln.codegen.targets import TARGET_NAMES, can_run, host_target, jit_target, named_target
from support.loops_modules import build_module

uncached_host_target = host_target.__wrapped__
FOREIGN = [name for name in TARGET_NAMES if not can_run(named_target(name))]


@pytest.mark.parametrize(
    ("name", "vectors"),
    [
        ("x86-64", (16, 16, False)),
        ("x86-64-v3", (32, 16, True)),
        ("x86-64-v4", (64, 32, True)),
        ("aarch64", (16, 32, True)),
    ],
)
def test_named_targets(name, vectors):
    target = named_target(name)
    assert (target.vector_bytes, target.vector_registers, target.has_fma) == vectors
    assert target.threads == 1


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'pentium'.*x86-64-v3"):
        named_target("pentium")


def test_threads_come_from_the_environment_or_the_affinity_mask(monkeypatch):
    monkeypatch.setenv("GRAPHKILN_THREADS", "5")
    assert uncached_host_target().threads == 5
    monkeypatch.delenv("GRAPHKILN_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 4, 9}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert uncached_host_target().threads == 3
    monkeypatch.setattr(multiprocessing.process, "parent_process", lambda: "the parent")
    for share, threads in {"": 3, "2": 2, "1,4": 1, "8": 3, "0": 3, "many": 3}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", share)
        assert uncached_host_target().threads == threads


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "100000"])
def test_a_bad_thread_count_is_named(monkeypatch, setting):
    monkeypatch.setenv("GRAPHKILN_THREADS", setting)
    with pytest.raises(ValueError, match=f"GRAPHKILN_THREADS.*{setting}"):
        uncached_host_target()


@pytest.mark.parametrize("name", [n for n in TARGET_NAMES if n not in (*FOREIGN, "aarch64")])
def test_the_jit_can_be_held_to_a_level(monkeypatch, name):
    monkeypatch.setenv("GRAPHKILN_TARGET", name)
    assert jit_target().features == named_target(name).features
    assert jit_target().threads == host_target().threads


@pytest.mark.parametrize("name", [*FOREIGN, "znver9"])
def test_the_jit_refuses_a_level_that_would_crash(monkeypatch, name):
    monkeypatch.setenv("GRAPHKILN_TARGET", name)
    with pytest.raises(ValueError, match="GRAPHKILN_TARGET"):
        jit_target()


def test_foreign_code_is_not_loaded():
    with pytest.raises(CodegenError, match="cannot run"):
        load(build_module(lambda b, _: None, [], []), named_target(FOREIGN[0]))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cortex-m5", {}, "unknown target 'cortex-m5'.*Did you mean cortex-m55"),
        ("x86-64", {"cpu": "i386"}, "unknown CPU 'i386'"),
        ("x86-64", {"cpu": "help"}, "unknown CPU 'help'"),
        ("x86-64", {"cpu": ""}, "unknown CPU ''"),
        ("host", {"cpu": "cortex-m4"}, "unknown CPU 'cortex-m4'"),
        ("x86-64", {"features": "+avx9"}, "unknown feature 'avx9'"),
        ("x86-64", {"features": "-sse2"}, "sse2 cannot be removed"),
        ("x86-64", {"features": "+avx2,-avx"}, "avx2 is asked for"),
        ("x86-64", {"float_abi": "soft"}, "no float ABI"),
        ("aarch64", {"features": "-fp-armv8"}, "fp-armv8 cannot be removed"),
        ("cortex-m0", {"features": "+mve"}, "cortex-m0 cannot have the feature mve"),
        ("cortex-m3", {"float_abi": "hard"}, "needs floating-point registers"),
        ("cortex-m4", {"float_abi": "hard", "features": "-vfp4d16sp"}, "needs floating-point"),
        ("cortex-m4", {"float_abi": "hard", "features": "+soft-float"}, "needs floating-point"),
        ("cortex-m4", {"float_abi": "ilp32"}, "unknown float ABI 'ilp32'"),
        ("cortex-m55", {"float_abi": "soft", "features": "+mve"}, "mve is asked for"),
        ("riscv32", {"float_abi": "hard"}, "needs floating-point registers"),
        ("riscv32-fpu", {"float_abi": "ilp32d"}, "needs floating-point registers"),
    ],
)
def test_what_is_unknown_or_inconsistent_is_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        named_target(name, **options)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("x86-64", {"cpu": "haswell"}, (32, 64, "")),
        ("x86-64", {"features": "avx2, +fma"}, (32, 64, "")),
        ("x86-64-v4", {"features": "-avx"}, (16, 64, "")),
        ("cortex-m4", {"cpu": "cortex-m0plus"}, (0, 0, "soft")),
        ("cortex-m0", {"cpu": "cortex-m85"}, (16, 64, "hard")),
        ("cortex-m33", {"features": "-vfp4d16sp"}, (0, 0, "soft")),
        ("cortex-m55", {"features": "-vfp4d16sp"}, (16, 0, "softfp")),
        ("riscv32", {"cpu": "sifive-e76"}, (0, 32, "ilp32f")),
        ("wasm32", {"features": "-simd128"}, (0, 64, "")),
    ],
)
def test_overrides_change_what_passes_see(name, options, expected):
    target = named_target(name, **options)
    assert (target.vector_bytes, target.float_bits, target.float_abi) == expected
