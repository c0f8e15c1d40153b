"""Independent parts of a program run side by side, and give what they would in program order."""

import os
import re
import runpy
import shutil
import signal
import threading

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.emit.strands import forks_in
from graphkiln.codegen.targets import host_target, jit_target
from graphkiln.ir.loops import helpers
from graphkiln.ir.signature import Signature
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.verifier import verify
from graphkiln.lowering.loops import forks, phases
from graphkiln.lowering.pipeline import lower
from support import random_programs
from support.alone import run_alone
from support.c_programs import concrete, run_c, sh
from support.compare import assert_same
from support.flow import outcome
from support.graphs import assert_each_runs_like_numpy, assert_runs_like_numpy, compiled, traced
from support.random_graphs import EdgeGraph, RandomGraph


def target(threads=2):
    return jit_target()._replace(threads=threads)


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("GRAPHKILN_THREADS", "2")
    host_target.cache_clear()
    yield
    monkeypatch.undo()
    host_target.cache_clear()


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.1, shape).astype(dtype)


def strand_counts(function, *arguments):
    loops = lower(traced(function, *arguments), target())
    verify(loops)
    return [fork.operands[1].producer.attrs["value"].bits for fork in forks_in(loops.entry)]


def recur(x, weights):
    for k in range(50):
        x = np.tanh(x @ weights[k % 8] + 0.1)
    return x


def tower(x, weights):
    for matrix in [weights[k] for k in range(8)]:
        x = np.tanh(x @ matrix + 0.1)
    return x


def towers(x, left, right):
    return tower(x, left) + tower(x, right)


def towers_on_a_stem(x, left, right):
    stem = np.tanh(x @ left[0] @ right[0])
    return tower(stem, left) + tower(stem, right)


def towers_in_a_loop(x, left, right):
    for _ in range(50):
        x = towers(x, left, right)
    return x


def recurrent_branches(x, left, right):
    return recur(x, left) * recur(x, right)


def solve(y, steps):
    step, energy = 1 / steps, 0.0
    for _ in range(steps):
        y = y + step * np.sin(y[::-1])
        energy += y[0] * y[1]
    return y, energy, energy > 0


def solves(a, b, steps):
    return *solve(a, steps), *solve(b, steps + 3)


def sorts(a, b):
    return np.sort(a), np.sort(b)


def scans(a, b):
    return np.cumsum(a), np.maximum.accumulate(b)


LAYERS = normal(21, 48), normal(8, 48, 48), normal(8, 48, 48, seed=1)
PAIR = normal(30_001, dtype="f8"), normal(29_000, dtype="f8")


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (towers, LAYERS),
        (towers_on_a_stem, LAYERS),
        (towers_in_a_loop, LAYERS),
        (recurrent_branches, LAYERS),
        (solves, (PAIR[0][:3], PAIR[1][:5], np.array(4000))),
        (sorts, PAIR),
        (scans, PAIR),
    ],
)
def test_two_branches_are_strands_and_give_the_same(function, arguments):
    assert strand_counts(function, *arguments) == [2]
    module = traced(function, *arguments)
    alone, forked = (compiled(module, target(threads)) for threads in (1, 2))
    expected, by_numpy = alone(*arguments), function(*arguments)
    for _ in range(30):
        assert_same(forked(*arguments), expected)
    np.testing.assert_allclose(
        expected[0], (by_numpy, *by_numpy)[type(by_numpy) is tuple], atol=1e-4
    )


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (scans, (PAIR[0][:200], PAIR[1][:200])),
        (lambda a, b: (np.cumsum(a), np.cumsum(b[:300])), PAIR),
        (lambda a, b: np.cumsum(np.cumsum(a)[::-1]), PAIR),
        (lambda a, b: (a @ a, b @ b), (normal(300, 300), normal(301, 301))),
    ],
    ids=["short", "uneven", "dependent", "wide"],
)
def test_no_fork_where_it_would_not_pay(function, arguments):
    assert strand_counts(function, *arguments) == []


def test_with_an_open_size_the_strands_have_the_threads_only_while_it_is_small():
    module = traced(towers, gk.TensorSpec([None, 48], gk.float32), *LAYERS[1:])
    loops = lower(module, target())
    assert len(list(forks_in(loops.entry))) == 1 and helpers.SPREAD.name in loops.functions
    forked = compiled(module, target())
    for rows in (0, 1, 37, 2001):
        arguments = normal(rows, 48), *LAYERS[1:]
        for _ in range(5):
            np.testing.assert_allclose(forked(*arguments)[0], towers(*arguments), atol=1e-5)


def test_a_strand_reuses_its_own_memory():
    signature = Signature.of(lower(traced(towers, *LAYERS), target()).entry)
    plain = Signature.of(lower(traced(towers, *LAYERS), target(1)).entry)
    assert plain.workspace_bytes < signature.workspace_bytes <= 2.5 * plain.workspace_bytes


def chase(links, steps):
    at = np.int64(0)
    for _ in range(steps):
        at = links[at]
    return at


def chases(a, b, first_steps, divisor, second_steps):
    first = chase(a, first_steps)
    ratio = 7 // int(divisor)
    return first, ratio, chase(b, second_steps)


@pytest.mark.parametrize("first_steps", [10, 400_000])
@pytest.mark.parametrize("divisor", [0, 1])
@pytest.mark.parametrize("second_steps", [2, 10])
def test_the_error_is_the_first_in_program_order(first_steps, divisor, second_steps):
    arguments = np.arange(1, 50_000), np.arange(1, 5)
    arguments += tuple(map(np.int64, (first_steps, divisor, second_steps)))
    assert strand_counts(chases, *arguments) == [2]

    def ending(function):
        try:
            return function(*arguments)
        except IndexError as error:
            return re.findall(r"index (\d+)", str(error))[0]
        except ZeroDivisionError:
            return "division"

    function = gk.function(chases)
    assert [ending(function) for _ in range(5)] == [ending(chases)] * 5


def test_an_index_that_strands_check_is_used_after_them():
    def function(a, b, steps, at):
        first = chase(a, steps)
        element = a[at]
        return element + first + chase(b, steps)

    arguments = np.arange(1, 500), np.arange(2, 900), np.int64(400), np.int64(-7)
    assert strand_counts(function, *arguments) == [2]
    assert_same(gk.function(function)(*arguments), function(*arguments))


def test_a_write_after_a_failure_does_not_happen():
    def function(links, steps, a, b):
        a[:] = np.cumsum(a)
        at = chase(links, steps)
        b[:] = np.cumsum(b)
        return at

    a, b = np.ones(20_000), np.ones(20_000)
    with pytest.raises(IndexError):
        gk.function(function)(np.arange(1, 50_000), np.int64(400_000), a, b)
    assert a[-1] == 20_000 and (b == 1).all()


def spin(x):
    while x > 0:
        x = np.sqrt(x)
    return x


def fail_beside_an_endless_loop(links, steps, x):
    return chase(links, steps), spin(x)


def two_spins(x, y):
    return spin(x), spin(y)


def end_endless_strands():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    links, one, zero = np.arange(1, 500_000), np.float64(1), np.float64(0)
    assert strand_counts(fail_beside_an_endless_loop, links, np.int64(1), one) == [2]
    assert strand_counts(two_spins, one, one) == [2]
    try:
        gk.function(fail_beside_an_endless_loop)(links, np.int64(10**6), one)
    except IndexError:
        print("failed")
    for function, arguments in [
        (two_spins, (one, one)),
        (two_spins, (one, zero)),
        # The caller is done first, and only waits.
        (fail_beside_an_endless_loop, (links, np.int64(499_000), one)),
    ]:
        function = gk.function(function)
        function(*arguments[:-1], zero) if len(arguments) == 3 else function(zero, zero)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            function(*arguments)
        except KeyboardInterrupt:
            print("interrupted")


@pytest.mark.slow
def test_an_error_or_ctrl_c_ends_endless_strands():
    assert run_alone(end_endless_strands).split() == ["failed", *["interrupted"] * 3]


@pytest.fixture
def fork_everything(monkeypatch):
    for module in (forks, phases):
        monkeypatch.setattr(module, "HANDOVER", 1e-3)
    monkeypatch.setattr(forks._Arranger, "_gains", lambda *_: True)


@pytest.mark.usefixtures("fork_everything")
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(x, marks=pytest.mark.full) for x in range(6, 200))]
)
def test_random_graphs_with_every_possible_fork(seed):
    program, edges = RandomGraph(seed), EdgeGraph(seed)
    assert_runs_like_numpy(program.module, *program.arrays, target=target(2 + seed % 2))
    assert_each_runs_like_numpy(edges.module, edges.calls(), target(2 + seed % 2))


@pytest.mark.full
@pytest.mark.usefixtures("fork_everything")
@pytest.mark.parametrize("seed", range(60))
def test_random_programs_with_every_possible_fork(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(random_programs.source(seed))
    function = runpy.run_path(str(path))["f"]
    decorated = gk.function(function)
    for arguments in map(random_programs.arguments, range(6)):
        assert_same(outcome(decorated, arguments), outcome(function, arguments))


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-22-tools")
def test_strands_are_upstream_mlir():
    loops = lower(traced(solves, np.ones(3), np.ones(2), np.array(5)), target())
    assert b"graphkiln.strands" in sh("mlir-opt-22", input=print_module(loops).encode())


def test_a_profile_and_a_drawing_of_a_program_with_strands():
    function = gk.function(towers)
    with gk.profile() as profile:
        assert_same(function(*LAYERS), towers(*LAYERS), atol=1e-5)
    assert "matmul" in str(profile)
    assert "scf.parallel" in gk.view(function, stage="loops").html()


@pytest.mark.slow
def test_an_export_with_threads_has_strands_that_can_fail(tmp_path, monkeypatch):
    def both(a, b, steps):
        return chase(a, steps) + chase(b, steps)

    monkeypatch.chdir(tmp_path)
    types = (
        gk.TensorSpec([5000], gk.int64),
        gk.TensorSpec([9], gk.int64),
        gk.TensorSpec([], gk.int64),
    )
    gk.export(concrete(both, *types), "both.o", threads=2)
    assert b".strands0" in (tmp_path / "both.o").read_bytes()
    body = """
        static int64_t a[5000], b[9];
        int64_t out = 0;
        both_context context;
        for (int k = 0; k < 9; k++) b[k] = k + 1;
        for (int k = 0; k < 5000; k++) a[k] = k + 1;
        both_init(&context);
        for (int64_t steps = 7; steps < 12; steps++)
            if (both(&context, a, b, &steps, &out, NULL) == BOTH_ERROR_INDEX) printf("index ");
            else printf("%d ", (int)out);
        both_destroy(&context);
        return 0;
    """
    assert run_c(["both"], body, "both.o", "-pthread").split() == b"14 16 18 index index".split()
