"""Independent passes of a loop run in lanes and on threads, and give what they would in order."""

import math
import runpy

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.frontend.function import compilation
from graphkiln.lowering.loops import entry, scalars
from graphkiln.lowering.own_loops import divergence, passes
from support import scalar_loops
from support.c_programs import concrete, run_c
from support.compare import assert_same
from support.flow import outcome
from support.tools import needs

RNG = np.random.default_rng(0)


@pytest.fixture
def plans(monkeypatch):
    """Those of all that is compiled, for three threads."""
    found, target = [], jit_target()._replace(threads=3)

    def noting(*arguments):
        planned = passes.plan_passes(*arguments)
        found.extend(planned.values())
        return planned

    monkeypatch.setattr(entry, "plan_passes", noting)
    monkeypatch.setattr(compilation, "jit_target", lambda: target)
    monkeypatch.setattr(divergence, "_LEAST_GAIN", 0)
    monkeypatch.setattr(passes, "_TASK_WORK", 1)
    return found


def ways(plans):
    lanes, threads = any(x.lockstep for x in plans), any(x.work is not None for x in plans)
    return ["lanes"] * lanes + ["threads"] * threads


def escape_times(reals, imaginaries):
    counts = np.zeros((len(imaginaries), len(reals)), np.int32)
    for i in range(len(imaginaries)):
        for j in range(len(reals)):
            x, y = reals[j], imaginaries[i]
            for k in range(40):
                x, y = x * x - y * y + reals[j], 2 * x * y + imaginaries[i]
                if x * x + y * y > 4:
                    counts[i, j] = k
                    break
    return counts


def filtered(x, taps):
    y = np.zeros(len(x) - len(taps) + 1, x.dtype)
    for i in range(len(y)):
        for k in range(len(taps)):
            y[i] += x[i + k] * taps[k]
    return y


def sum_of_roots(x):
    total = x[0]
    for i in range(len(x)):
        total += math.sqrt(x[i])
    return total


def hops(links):
    counts = np.zeros(len(links), np.int64)
    for i in range(len(links)):
        place = i
        while place != 0:
            place = links[place]
            counts[i] += 1
    return counts


def roots_in_place(x):
    for i in range(len(x)):
        guess = x[i]
        while abs(guess * guess - x[i]) > 1e-6 and x[i] > 0:
            guess = (guess + x[i] / guess) / 2
        x[i] = guess + math.sqrt(x[i])


def rows_from_the_last(x):
    x = x.copy()
    for i in range(1, len(x)):
        for j in range(x.shape[1]):
            x[i, j] += math.sqrt(x[i - 1, j])
    return x


def running_roots(x):
    x = x.copy()
    for i in range(1, len(x)):
        x[i] += math.sqrt(x[i - 1])
    return x


def counted_before_failing(x, calls, place):
    total = 0.0
    for i in range(len(x)):
        calls[0] += 1
        total += math.sqrt(x[i]) * x[place]
    return total


def with_the_pass_in_a_message(x, scale):
    y = np.zeros(len(x))
    for i in range(len(x)):
        assert scale > 0, f"cannot scale {x[i]}"
        y[i] = math.sqrt(x[i]) * scale
    return y


def with_a_negative(count, place):
    x = RNG.random(count) + 1
    x[place] = -1
    return (x,)


CASES = {
    escape_times: ([np.linspace(-2, 1, 131), np.linspace(-1, 1, 37)], ["lanes", "threads"]),
    filtered: ([RNG.random(n, np.float32) for n in (700, 33)], ["lanes", "threads"]),
    sum_of_roots: ([RNG.random(333) * 1e9], ["lanes"]),
    hops: ([np.arange(200) // 2], ["threads"]),
    roots_in_place: (with_a_negative(200, 77), ["lanes"]),
    rows_from_the_last: ([RNG.random((30, 99))], ["lanes"]),
    counted_before_failing: ([RNG.random(99), np.zeros(1), np.int64(99)], []),
    with_the_pass_in_a_message: ([RNG.random(99), np.float64(2)], ["lanes"]),
}


@pytest.mark.parametrize("function", CASES, ids=lambda x: x.__name__)
def test_every_bit_is_as_in_order(function, plans):
    arguments, expected = CASES[function]
    assert_same(outcome(gk.function(function), arguments), outcome(function, arguments))
    assert ways(plans) == expected


def test_a_recurrence_stays_in_order(plans):
    x = RNG.random(300)
    assert_same(gk.function(running_roots)(x), running_roots(x))
    assert "threads" not in ways(plans)


def sum_of_some_roots(x):
    total = 0.0
    for i in range(len(x)):
        root = math.sqrt(x[i])
        if x[i] > 0.5:
            total += root
    return total


def test_a_conditional_sum_has_no_branch_after_its_lanes_either(plans, monkeypatch):
    choices, chosen, x = [], scalars.chosen, RNG.random(333)
    monkeypatch.setattr(scalars, "chosen", lambda *parts: choices.append(parts) or chosen(*parts))
    assert gk.function(sum_of_some_roots)(x) == sum_of_some_roots(x)
    assert ways(plans) == ["lanes"]
    # One for the groups, and one for the passes that are left.
    assert len(choices) == 2


def large_evens(x):
    count = 0
    for i in range(len(x)):
        if x[i] % 2 == 0 and x[i] > 100:
            count += 1
    return count


def test_a_sum_of_integers_is_left_to_llvm(plans):
    x = RNG.integers(0, 200, 999)
    assert gk.function(large_evens)(x) == large_evens(x)
    assert ways(plans) == []


def smoothed_rows(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        level = x[i, 0]
        for j in range(x.shape[1]):
            y[i, j] = level = (level + x[i, j]) / 2
    return y


def test_few_lanes_walk_along_rows_that_share_sets_of_the_cache(plans):
    x = RNG.random((130, 1024), np.float32)
    assert_same(gk.function(smoothed_rows)(x), smoothed_rows(x))
    assert [x.lockstep.width <= 8 for x in plans if x.lockstep] == [True]


def repeated_roots(x):
    x = x.copy()
    for step in range(len(x) % 3 + 1):
        for i in range(len(x)):
            for _ in range(i % 3):
                x[i] = math.sqrt(x[i] - step)
    return x


def test_a_loop_inside_another_runs_alone_while_it_is_short(plans, monkeypatch):
    monkeypatch.setattr(passes, "_TASK_WORK", 2000)
    compiled = gk.function(repeated_roots, [gk.TensorSpec([None], np.float64)])
    for count in 0, 3, 40, 3000:
        for x in RNG.random(count) + 1e60, np.full(count, 1.5):
            assert_same(outcome(compiled, (x,)), outcome(repeated_roots, (x,)))
    assert [x.is_repeated for x in plans if x.work is not None] == [True]


def last_hop(links):
    ends = np.zeros(len(links), np.int64)
    for i in range(len(links)):
        place = i
        while links[place] != place:
            place = links[place]
        ends[i] = links[place + 1000 * (place == 3)]
    return ends


@pytest.mark.parametrize("endless", [4, 190], ids=["in its group", "on another thread"])
def test_an_endless_pass_does_not_hide_an_earlier_error(endless, plans):
    links = np.arange(200)
    links[[endless, endless + 1]] = endless + 1, endless
    with pytest.raises(IndexError, match="index 1003 is out of bounds"):
        gk.function(last_hop)(links)
    assert ways(plans) == ["lanes", "threads"]


@needs("cc")
def test_nor_does_it_in_an_exported_library(plans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gk.export(concrete(last_hop, gk.TensorSpec([200], np.int64)), "hop.o", name="hop", threads=3)
    body = """
        int64_t links[200], ends[200];
        void *room = aligned_alloc(64, hop_workspace_bytes() + 64);
        hop_context context;
        hop_init(&context);
        for (int k = 0; k < 200; k++) links[k] = k;
        links[190] = 191, links[191] = 190;
        alarm(20);
        printf("%d", hop(&context, links, ends, room) == HOP_ERROR_INDEX);
    """
    assert run_c(["hop"], body, "hop.o", "-pthread", before="unsigned alarm(unsigned);") == b"1"
    assert ways(plans) == ["lanes", "threads"]


def test_of_several_errors_the_first_is_raised(plans):
    compiled = gk.function(last_hop)
    for first in 5, 21, 160:
        links = np.arange(200)
        links[3], links[first:] = 2, np.arange(first, 200) + 500
        with pytest.raises(IndexError, match=f"index {first + 500} is out of bounds"):
            compiled(links)


SPECS = [
    gk.TensorSpec(["n"], np.float64),
    gk.TensorSpec(["n"], np.int64),
    gk.TensorSpec(["n", scalar_loops.COLUMNS], np.float32),
    gk.TensorSpec(["n"], np.float64),
    gk.TensorSpec([], np.int64),
]
SEEDS = [*range(16), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(16, 600))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loops(seed, tmp_path, plans):
    path = tmp_path / "program.py"
    path.write_text(scalar_loops.source(seed))
    function = runpy.run_path(str(path))["f"]
    compiled = gk.function(function, SPECS if seed % 2 else None)
    for number, count in enumerate((77, 150, 9, 64, 301, 33) if seed % 2 else (141,) * 6):
        arguments = *scalar_loops.arguments(number, count), np.int64(scalar_loops.COLUMNS)
        with np.errstate(all="ignore"):
            assert_same(outcome(compiled, arguments), outcome(function, arguments))
