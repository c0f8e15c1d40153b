"""Variables that a decorated function creates."""

import threading

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.frontend.state.deferred import defer, waiting


class Total(gk.Module):
    def __init__(self):
        self.total = None

    @gk.function
    def __call__(self, x):
        if self.total is None:
            self.total = gk.Variable(x)
        else:
            self.total.assign_add(x)
        return self.total + 0


class Scale(gk.Module):
    def __call__(self, x):
        if not hasattr(self, "w"):
            self.w, self.ready = gk.Variable(gk.fill(x.shape[-1:], 2.0), name="w"), True
        self.w.assign_add(gk.ones_like(self.w))
        return x * self.w


def test_the_first_call_is_as_undecorated_for_each_instance():
    for _ in range(2):
        add = Total()
        assert [add(gk.constant(x)).numpy() for x in (3, 4, 5)] == [3, 7, 12]


def test_initial_values_from_arguments_and_other_variables():
    state, traces = [], []

    @gk.function
    def scaled(x):
        traces.append(None)
        if not state:
            state.append(gk.Variable(2.0 * x))
            state.append(gk.Variable(lambda: state[0] * 3.0))
        return state[0] * x * state[1]

    assert [scaled(gk.constant(x)).numpy() for x in (1.0, 3.0, 1.0)] == [12, 36, 12]
    assert len(traces) == 2


def local(holder):
    return gk.Variable(1.0, name="v") + 1


def stored(holder):
    holder.v = gk.Variable(1.0, name="v")


def counted(holder):
    holder.calls += 1
    holder.v = gk.Variable(1.0, name="v")


def in_a_loop(holder):
    for _ in range(np.int64(3) + holder.n):
        holder.v = gk.Variable(1.0, name="v")


@pytest.mark.parametrize("function", [local, stored, counted, in_a_loop])
@pytest.mark.parametrize("call", [lambda f: f, lambda f: f.get_concrete_function])
def test_creation_on_every_call_is_refused_at_the_first(function, call):
    holder = gk.Module()
    holder.calls, holder.n = 0, gk.Variable(2)
    compiled = gk.function(function)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"test_creation.py:\d+: the variable 'v'") as caught:
            call(compiled)(holder)
        assert isinstance(caught.value, gk.TraceError)
        assert "Create it" in str(caught.value)


def test_creation_on_a_later_trace_is_refused():
    apply = gk.function(lambda layer, x: layer(x))
    apply(Scale(), gk.ones([2]))
    with pytest.raises(ValueError, match=r"(?s)first one only.*if self.v is None"):
        apply(Scale(), gk.ones([2]))


def test_a_concrete_function_creates_without_running():
    layer = Scale()
    concrete = gk.function(layer).get_concrete_function(gk.TensorSpec([None, 2]))
    assert layer.w.numpy().tolist() == [2, 2]
    assert concrete(np.ones((1, 2), np.float32)).numpy().tolist() == [[3, 3]]


@pytest.mark.parametrize("argument", [gk.TensorSpec([], gk.int32), gk.constant(3)])
def test_a_concrete_function_refuses_a_first_call_that_differs(argument):
    add = Total()
    with pytest.raises(ValueError, match="Call the function once"):
        add.__call__.get_concrete_function(argument)
    assert add.total is None
    assert add(gk.constant(3)).numpy() == 3


def test_creation_inside_a_compiled_loop():
    layer = Scale()
    layer.passes = 0

    @gk.function
    def repeat(x, n):
        for i in range(n):
            layer.passes += 1
            if i > 0:
                x = layer(x)
        return x

    assert repeat(gk.ones([1]), np.int64(4)).numpy() == 3 * 4 * 5
    assert (layer.passes, layer.ready) == (4, True)


def test_a_first_pass_that_differs_is_unrolled_or_refused():
    def count(holder, n):
        for _ in range(n):
            if holder.n is None:
                holder.n = gk.Variable(1)
            else:
                holder.n.assign_add(1)

    holder = gk.Module()
    holder.n = None
    with pytest.raises(ValueError, match="before the branch or loop"):
        gk.function(count)(holder, np.int64(12))
    assert holder.n is None
    gk.function(count)(holder, 12)
    assert holder.n.numpy() == 12


def test_threads_create_a_variable_once():
    layer, x = Scale(), gk.ones([1])
    compiled = gk.function(layer)
    seen = []
    threads = [
        threading.Thread(target=lambda: seen.append((compiled(x), layer.w))) for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [w is layer.w for _, w in seen] == [True] * 3


@pytest.mark.parametrize("run", [lambda f: f, gk.function])
def test_deferred_values_replace_initial_ones(run):
    class Outer(gk.Module):
        layers = None

        def __call__(self, x):
            if self.layers is None:
                self.layers = [Scale()]
            return self.layers[0](x)

    outer = Outer()
    defer(outer, {("layers", "0", "w"): np.float32([9]), ("other",): np.float32([1])})
    assert run(outer)(gk.ones([1])).numpy() == 10
    assert (list(waiting(outer)), waiting(outer.layers[0])) == ([("other",)], {})
    misfit = Scale()
    defer(misfit, {("w",): np.float32([1, 2])})
    with pytest.raises(ValueError, match=r"'w' at w is float32\[1\]"):
        run(misfit)(gk.ones([1]))


class Growing(gk.Module):
    def __init__(self):
        self.weights = []

    def __call__(self, x):
        if not self.weights:
            self.weights.append(gk.Variable([1.0]))
        return self.weights[0] * x


@pytest.mark.parametrize("decorate", [lambda f: f, gk.function])
def test_a_deferred_value_reaches_a_variable_that_is_appended(decorate):
    use, first, second = decorate(lambda model: model(2.0)), Growing(), Growing()
    for model in (first, second):
        defer(model, {("weights", "0"): np.float32([9])})
    assert use(first) == 18
    second.weights.append(gk.Variable([1.0]))
    assert use(second) == 18
    assert not waiting(first) and not waiting(second)


def test_a_call_that_would_always_create_is_taken_back():
    count, model = gk.Variable(0), Growing()

    @gk.function
    def grow():
        count.assign_add(1)
        model.weights.append(gk.Variable(float(len(model.weights))))

    with pytest.raises(ValueError, match="every call"):
        grow()
    assert (count.numpy(), model.weights) == (0, [])
