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
    assert uncached_host_target().threads == 3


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
