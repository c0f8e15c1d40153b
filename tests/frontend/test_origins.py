"""Each op knows the chain of calls that made it."""

import pickle
import sys

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.core import Location
from graphkiln.ir.origins import calls_of
from graphkiln.lowering.pipeline import lower

X = np.ones((300, 4), np.float32)


def locations(function, kind, **options):
    module = gk.function(function, **options).get_concrete_function(X).trace[0].module
    return [op.location for op in module.entry.body.walk() if op.kind.name == f"graph.{kind}"]


def paths(function, kind):
    return ["/".join(call.name for call in calls_of(x)) for x in locations(function, kind)]


def inner(x):
    return np.exp(np.exp(x))


def repeated(x):
    for _ in range(3):
        x = inner(x)
    return x


@pytest.mark.parametrize("autograph", [True, False])
@pytest.mark.parametrize("debugged", [False, True])
def test_calls_from_one_line_are_distinct(autograph, debugged):
    def debugger(*_):
        return debugger

    before = sys.gettrace()
    sys.settrace(debugger if debugged else before)
    try:
        chains = [calls_of(x) for x in locations(repeated, "exp", autograph=autograph)]
    finally:
        sys.settrace(before)
    calls = [call for (call,) in chains]
    assert [calls.index(call) for call in calls] == [0, 0, 2, 2, 4, 4]
    assert {call.site for call in calls} == {(__file__, repeated.__code__.co_firstlineno + 2)}


def test_branches_and_comprehensions_are_no_calls():
    def branching(x):
        if x.sum() > 0:
            x = [inner(y) for y in [x]][0]  # noqa: RUF015
        return x

    assert paths(branching, "exp") == ["inner", "inner"]


def test_layers_scopes_gradients_and_optimizers_are_groups():
    layers = [gk.layers.Dense(3, name="first"), gk.layers.Dense(2, name="second")]
    model, optimizer = gk.keras.Sequential(layers, name="model"), gk.optimizers.SGD(name="sgd")
    model(X)

    def train(x):
        with gk.GradientTape() as tape, gk.name_scope("loss"):
            loss = gk.reduce_sum(model(x))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    forward = {"loss/model/first", "loss/model/second"}
    assert set(paths(train, "matmul")) == forward | {f"gradients/{x}" for x in forward}
    assert set(paths(train, "subtract")) == {"sgd"}


def test_a_call_does_not_keep_its_locals_alive(capsys):
    class Local:
        def __del__(self):
            print("dropped")

    def helper(x):
        _local = Local()
        return x + 1

    def outer(x):
        y = helper(x)
        print("returned")
        return y

    gk.function(outer).get_concrete_function(X)
    assert capsys.readouterr().out.split() == ["dropped", "returned"]


def test_an_origin_is_only_a_line_to_the_compiler():
    first, _, third, *_ = locations(repeated, "exp")
    assert first == third and hash(first) == hash(third)
    assert type(copy := pickle.loads(pickle.dumps(first))) is Location and copy == first

    def layers(x):
        for _ in range(3):
            x = inner(np.cumsum(x, axis=1))
        return x

    module = gk.function(layers).get_concrete_function(X).trace[0].module
    kernels = lower(module, jit_target(), to="kernel")
    callees = [op.attrs["callee"] for op in kernels.entry.body.ops if "callee" in op.attrs]
    assert len(set(callees)) < len(callees)
