"""What a function changes outside itself."""

import collections
import contextlib
import dataclasses
import gc
import heapq
import logging
import random
import sys
import types
import warnings
import weakref

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.scenarios import agrees, refused

X = np.array([1.0, 2.0, 3.0])
LAST = None


def test_display_happens_while_tracing_only(capsys, caplog):
    notes, logger = [], logging.getLogger("kiln")

    @gk.function
    def f(x):
        print("tracing", x, f"{x.sum():.2f}")
        print("to stderr", file=sys.stderr)
        sys.stdout.write("written\n")
        logger.warning("total %.2f of %d", x.sum(), 3)
        warnings.warn("careful", stacklevel=1)
        notes.append(("traced", x.shape))
        return x + 1

    with pytest.warns(UserWarning, match="careful"):
        for _ in range(3):
            assert_same(f(X), X + 1)
    output = capsys.readouterr()
    assert (output.out.count("tracing"), output.out.count("written")) == (1, 1)
    assert output.err == "to stderr\n"
    assert [message[:5] + message[-5:] for message in caplog.messages] == ["total of 3"]
    assert notes == [("traced", (3,))]


@agrees
def test_stores_on_objects_globals_and_cells(jit):
    class Counter:
        total = 0

    state, latest, options = types.SimpleNamespace(level=np.zeros(3), old=1), None, {}

    @jit
    def f(x):
        global LAST
        nonlocal latest
        state.level = 0.5 * state.level + x
        state.mode = "warm"
        Counter.total += 1
        LAST = latest = options["sum"] = x.sum() * Counter().total
        if hasattr(state, "old"):
            del state.old
        return state.level

    results = []
    for k in range(6):
        state.mode = "cold"
        result = f(X * k)
        results.append((result is state.level, dict(vars(state)), LAST, latest, dict(options)))
    return results, Counter.total


def test_a_counter_stops_causing_traces():
    calls = 0

    @gk.function
    def f(x):
        nonlocal calls
        calls += 1
        return x * calls

    assert_same([f(X) for _ in range(10)], [X * k for k in range(1, 11)])
    assert (calls, f.experimental_get_tracing_count()) == (10, 4)


@agrees
def test_outer_containers(jit):
    history, window, heap, seen = [], collections.deque(maxlen=2), [5], set()
    groups, steps = collections.defaultdict(list), [0]

    @jit
    def f(x):
        history.append({"loss": x.sum(), "step": "next"})
        window.append(x * 2)
        groups["a"].append(x[0])
        heapq.heappush(heap, -len(heap))
        steps.append(steps[-1] + 1)
        seen.add(len(seen))
        return sum(window)

    return [f(X * k) for k in range(3)], history, list(window), heap, dict(groups), steps, seen


def test_appending_a_traced_value_needs_one_trace():
    history = []
    f = gk.function(lambda x: history.append(x.sum()))
    for k in range(4):
        f(X * k)
    assert_same(history, [X.sum() * k for k in range(4)])
    assert f.experimental_get_tracing_count() == 1


def test_a_growing_list_stops_causing_traces():
    def f(x):
        previous = history[-1] if history else np.float64(0)
        history.append(x.sum() + previous)
        return history[-1] / len(history)

    history = []
    expected = [f(X * k) for k in range(9)], history
    compiled, history = gk.function(f), []
    assert_same(([compiled(X * k) for k in range(9)], history), expected)
    assert compiled.experimental_get_tracing_count() == 4


def test_sizes_and_numbers_that_vary_are_still_plain_values():
    seen = []
    f = gk.function(lambda x, k: seen.append((x.shape, x.size + 1, k)), reduce_retracing=True)
    for n in range(2, 6):
        f(np.ones(n), n / 2)
    assert_same(seen, [((2,), 3, 1.0), ((3,), 4, 1.5)])


@agrees
def test_attribute_of_the_function_itself(jit):
    @jit
    def f(x):
        f.total = f.total + x

    f.total = 0
    f(X), f(X), f(X)
    return f.total


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    speed: np.ndarray


@agrees
def test_changes_to_arguments(jit):
    @jit
    def f(params, pair, particle):
        params["w"] = params.pop("w") - 1
        params["b"] *= 2
        pair[0], pair[1] = pair[1], pair[0] + 1
        particle.position += particle.speed
        particle.speed = -particle.speed
        return params, pair, particle

    arguments = {"w": X.copy(), "b": X.copy()}, [X, X * 2], Particle(X.copy(), X)
    kept = [a is b for _ in range(3) for a, b in zip(f(*arguments), arguments, strict=True)]
    return arguments, kept


@agrees
def test_one_object_reached_twice(jit):
    @jit
    def f(a, b):
        a.value = a.value + 1
        return b.value * 1

    one, other = (types.SimpleNamespace(value=X) for _ in range(2))
    return [f(one, other), f(one, one), f(other, one), f(other, other), one.value, other.value]


PAIRS = [
    lambda m: (m[0], m[1]),
    lambda m: (m[0], m[0]),
    lambda m: (m[0, 1:], m[0, :-1]),
    lambda m: (m[0, ::-1], m[0]),
    lambda m: (m[:, 0], m[:, 1]),
    lambda m: (m[1], m[:, 2]),
    lambda m: (m, m.T),
    lambda m: (m, m),
    lambda m: (m, np.broadcast_to(m[1], (4, 4))),
]


@agrees
def test_written_arguments_that_share_memory(jit):
    @jit
    def f(a, b):
        a += 1
        a[0] = b[1] * 2
        return b * 1, a

    results = []
    for pair in PAIRS:
        for _ in range(2):
            grid = np.arange(16.0).reshape(4, 4)
            a, b = pair(grid)
            total, same = f(a, b)
            results.append((total, same is a, grid))
    return results


@agrees
def test_argument_that_is_a_captured_array(jit):
    totals = np.zeros(3)

    @jit
    def f(x):
        totals[:] += x + 1
        return x * 1

    return [f(X), f(totals), f(totals[::-1]), f(X), totals]


@agrees
def test_transposed_argument_is_written_in_place(jit):
    @jit
    def f(m):
        m[0] = m[1] * 2
        m.ravel()[1] = -1

    grids = [np.arange(6.0).reshape(2, 3) for _ in range(3)]
    f(grids[0].T), f(grids[1].reshape(3, 2)), f(np.repeat(grids[2], 2, 0)[:3, :2])
    return grids


@agrees
def test_effects_before_an_exception(jit):
    state = types.SimpleNamespace(calls=0)

    @jit
    def f(x):
        x += 1
        state.calls += 1
        raise KeyError("always")

    x = X.copy()
    for _ in range(2):
        with pytest.raises(KeyError, match="always"):
            f(x)
    return x, state.calls


@agrees
def test_failed_call_stores_what_came_before_the_failure(jit):
    state, history, seen = types.SimpleNamespace(calls=0, best=None), [], []

    @jit
    def f(x, order):
        state.calls += 1
        state.tail, state.both = x[1:], {"twice": x * 2j}
        history.append(x.sum())
        for k in order:
            if state.best is None or x[k] > state.best:
                state.best = x[k]
            if k < 0:
                state.culprit = k
                raise KeyError("negative")
        state.calls += 100

    for order in ([0] * 9 + [1, 3, 2], [0] * 9 + [-1, 3, 0], [0] * 12, [7] * 12):
        x = X + len(seen)
        with contextlib.suppress(IndexError, KeyError):
            f(x, np.array(order))
        seen.append((sorted(vars(state).items()), history[:], np.shares_memory(state.tail, x)))
    return seen


@agrees
def test_outer_list_grows_in_a_compiled_loop(jit):
    losses, peaks, totals = [], [], [0.5]

    @jit
    def fit(x):
        losses.append(-1)
        for epoch in range(200):
            x = x * 0.9
            losses.append(x.sum())
            if x[0] > 1.5:
                peaks.append((epoch, x))
            if x.sum() < 1:
                break
        for k in range(20):
            totals.append(x[0] * k)
        return totals[-2], len(totals)

    return [fit(X), fit(X + 1), fit(X / 100)], losses, peaks, totals


def test_failed_call_keeps_nothing_alive():
    class Model:
        @gk.function
        def step(self, x, i):
            self.last = x[i]
            return x[i + 1]

    model = Model()
    reference = weakref.ref(model)
    with pytest.raises(IndexError):
        model.step(X, np.int64(9))
    del model
    gc.collect()
    assert reference() is None


def test_failure_after_too_many_stores_is_refused():
    state = {}

    @gk.function
    def f(x, i):
        state.update(dict.fromkeys(range(1000), x[0]))
        return x[i]  # refused

    assert f(X, np.int64(1)) == X[1]
    with refused("raises IndexError, and what was stored in state"):
        f(X, np.int64(3))


def test_read_only_argument():
    @gk.function
    def f(x):
        x += 1

    f(x := X.copy())
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(x)
    assert_same(x, X + 1)


@agrees
def test_global_random_streams(jit):
    @jit
    def f(x):
        noise = np.random.rand(3) + np.random.normal(x, 2.0) + np.random.randint(5, size=x.shape)
        return (
            noise,
            np.random.uniform(),
            random.random() + random.gauss(0, 1),
            random.choice([1, 2]),
        )

    saved = np.random.get_state(), random.getstate()
    np.random.seed(1), random.seed(2)
    try:
        return [f(X), np.random.rand(), f(X), f(X), random.random()]
    finally:
        np.random.set_state(saved[0]), random.setstate(saved[1])


@agrees
def test_generators(jit):
    rng = np.random.default_rng(3)

    @jit
    def f(x, other, count):
        own, shuffled = np.random.default_rng(count), x.copy()
        rng.shuffle(shuffled)
        picked = x[rng.choice(len(x), size=count, p=x / x.sum())]
        return shuffled, picked, other.integers(0, 9, x.shape), own.random(2), rng.permutation(x)

    sizes = (3, 3, 4, 5, 6, 7, 8)
    results = [f(np.arange(1.0, n), np.random.default_rng(n), np.int64(n)) for n in sizes]
    return results, rng.random()


def test_generator_argument_causes_no_trace():
    f = gk.function(lambda rng: rng.normal(size=2))
    for seed in range(3):
        assert_same(f(np.random.default_rng(seed)), np.random.default_rng(seed).normal(size=2))
    assert f.experimental_get_tracing_count() == 1


@agrees
def test_numpy_function_runs_once_in_each_call(jit):
    calls, rng, offset = [], np.random.default_rng(0), 1.0

    def positives(x):
        calls.append(x)
        return x[x > 0], x.size

    @jit
    def f(x):
        noisy = x + rng.normal(size=3) / 10
        kept, size = gk.numpy_function(positives, [noisy], [np.float64, np.int64])
        shift = gk.numpy_function(lambda v: np.sort(v) + offset + x, [x], gk.TensorSpec([3], float))
        gk.numpy_function(calls.append, [x * 2], [])
        return (kept * 2).numpy(), size.numpy(), shift.numpy()

    results = [f(X), f(X - 2.5)]
    offset = 2.0
    return results, f(-X), calls


def test_numpy_function_errors():
    def failing(x):
        if x[0] < 0:
            raise ZeroDivisionError("negative")
        return x[: int(x[0])]

    f = gk.function(lambda x: gk.numpy_function(failing, [x], gk.TensorSpec([1], np.float64)))
    assert_same(f(X).numpy(), X[:1])
    with pytest.raises(ZeroDivisionError, match="negative"):
        f(-X)
    with pytest.raises(ValueError, match=r"returned the shape \(2,\)"):
        f(X * 2)


@agrees
def test_stores_inside_branches_and_loops(jit):
    record = types.SimpleNamespace(best=np.float64(0), count=0, improved=False)
    totals, passes, steps = {"sum": 0.0}, [0.0, 0.0], 0

    def count():
        record.count += 1

    @jit
    def f(x):
        nonlocal steps
        record.improved = False
        if x.sum() > record.best:
            record.best, record.improved = x.sum(), True
            count()
        while x[0] < 10:
            x = x * 2
            totals["sum"] += x[0]
            passes[1] += 1
            steps += 1

    history = []
    for k in (1, 0.5, 2, 30, 3, 40):
        f(X * k)
        history.append((dict(vars(record)), dict(totals), list(passes), steps))
    return history


@agrees
def test_draws_inside_a_loop(jit):
    rng = np.random.default_rng(0)

    @jit
    def walk(x):
        for _ in range(200):
            proposal = x + rng.normal(size=3)
            if rng.random() < 0.5:
                x = proposal
        return x

    return walk(X), walk(X)


class Dense:
    weight = None

    def __call__(self, x):
        if self.weight is None:
            self.weight = np.eye(3)
        self.input = x
        return x @ self.weight

    def step(self, rate):
        self.weight -= rate * np.outer(self.input, self.input)


class Sequential(list):
    def __call__(self, x):
        for layer in self:
            x = layer(x)
        return x


@agrees
def test_model_that_keeps_state(jit):
    model = Sequential([Dense(), Dense()])

    @jit
    def train(x, rate):
        result = model(x)
        for layer in model:
            layer.step(rate)
        return result

    results = [train(X, 0.01 * k) for k in range(6)]
    model.append(Dense())
    return results, train(X, 0.1), [layer.weight for layer in model], model[0].input is X


@agrees
def test_swapped_buffers_on_an_object(jit):
    state = types.SimpleNamespace(old=X.copy(), new=X * 2)
    buffers = state.old, state.new

    @jit
    def step():
        state.new[:] = state.old + 1
        state.old, state.new = state.new, state.old

    for _ in range(3):
        step()
    return buffers, state.new is buffers[0]


@agrees
def test_stores_outlast_an_exception_from_a_call_back_into_python(jit):
    walker, rng, seen = types.SimpleNamespace(steps=0, at=np.zeros(2)), np.random.default_rng(0), []

    @jit
    def walk(scales):
        for scale in scales:
            walker.steps += 1
            walker.at = walker.at + rng.normal(0, scale, 2)

    for last in (1.0, -1.0, 2.0, -2.0):
        try:
            walk(np.array([1.0] * 11 + [last]))
        except ValueError as error:
            seen.append(str(error))
        seen.append((walker.steps, walker.at))
    return seen
