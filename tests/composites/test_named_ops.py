"""`experimental_implements` makes one op, and changes nothing else."""

import subprocess
from collections import namedtuple

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.verifier import verify
from support.compare import assert_same
from support.tools import needs

X = np.linspace(-2, 3, 12).reshape(3, 4)
WEIGHTS = np.arange(8.0).reshape(4, 2) / 7
Pair = namedtuple("Pair", "first second")


def named(function, name="my.op", **options):
    return gk.function(function, experimental_implements=name, **options)


def types_of(function, *args):
    return [op.type for op in function.get_concrete_function(*args).graph.get_operations()]


def layer(x, gain=2.0):
    return np.tanh(x @ WEIGHTS) * gain


def writes(x):
    x[1] *= 2
    return x.sum(0)


def loops(x):
    total = x[0].copy()
    while total.sum() < 50:
        total = total * 1.5 + 3
    return total


def branches(x):
    if x[0, 0] < 0:
        return x + 1
    return x - 1


def forms(x):
    return x[0] if x[0, 0] < 0 else None


BODIES = {
    "captures": layer,
    "writes": writes,
    "loops": loops,
    "branches": branches,
    "form depends on values": forms,
    "late size": lambda x: x[x > 0] * 2,
    "nested results": lambda x: {"a": Pair(x + 1, [x.sum(), None]), "b": (3, "text")},
    "its argument": lambda x: x,
    "a view of its argument": lambda x: x.T[1:],
    "a view of its own": lambda x: (x * 2).T.reshape(2, 2, 3),
    "part of its own": lambda x: (x * 2)[1:, ::2],
    "one array twice": lambda x: (y := x + 1, y),
    "nothing": lambda x: None,
    "a Python number": lambda x: float(x[0, 1]) * x.shape[0],
    "complex": lambda x: (x * 1j + 2) ** 2,
    "a tensor": lambda x: gk.reduce_sum(x, 0),
}


def plain(result):
    return gk.nest.map_structure(lambda x: x.numpy() if gk.is_tensor(x) else x, result)


@pytest.mark.parametrize(
    "shape", [pytest.param([3, 4], marks=pytest.mark.slow), [None, 4]], ids=["static", "dynamic"]
)
@pytest.mark.parametrize("name", BODIES)
def test_the_one_law_holds_whatever_the_body_does(name, shape):
    body, inner, spec = BODIES[name], named(BODIES[name]), gk.TensorSpec(shape, X.dtype)

    def around(call):
        return lambda x: (x * 3, call(x), x[1] + 2)

    for compiled, original in (inner, body), (gk.function(around(inner)), around(body)):
        concrete = compiled.get_concrete_function(spec)
        mine, theirs = X.copy(), X.copy()
        assert_same(plain(concrete(mine)), plain(original(theirs)), rtol=1e-14)
        assert_same(mine, theirs)
        assert [op.type for op in concrete.graph.get_operations()].count("my.op") == 1
        verify(module := parse_module(text := concrete.dump("graph")))
        assert print_module(module) == text


def test_a_call_is_one_operation_with_its_arguments():
    assert types_of(named(layer), X) == ["Placeholder", "Placeholder", "my.op", "Identity"]
    inner = named(layer)
    outer = gk.function(lambda x: inner(inner(x, gain=0.5) @ WEIGHTS.T))
    graph = outer.get_concrete_function(X).graph
    first, second = (op for op in graph.get_operations() if op.type == "my.op")
    assert (first.name, second.name) == ("my.op", "my.op_1")
    assert (first.get_attr("gain"), second.get_attr("gain")) == (0.5, 2.0)
    assert first.get_attr("x") == graph.inputs[0]
    assert "Tanh" in [op.type for op in first.body]
    assert "Tanh" not in types_of(outer, X)


def test_results_share_memory_as_they_would():
    inner = named(lambda x: (y := x * 2, y.T, x[1]))

    def changes(call, x):
        whole, turned, row = call(x)
        turned[0] = 7
        row += 1
        return whole, turned, x

    expected = changes(inner.python_function, X.copy())
    assert_same(gk.function(changes)(inner, X.copy()), expected)


def test_composites_nest_and_stand_in_loops_and_methods():
    class Model(gk.Module):
        def __init__(self):
            self.calls = gk.Variable(0)

        @gk.function(experimental_implements="outer")
        def step(self, x):
            self.calls.assign_add(1)
            return halve(x) + 1

        @gk.function
        def run(self, x):
            while x.max() > 2.1:
                x = self.step(x)
            return x

    halve, model = named(lambda x: x / 2, "inner"), Model()
    assert_same(model.run(np.array([10.0, 2.0])), np.array([2.0625, 2.0]))
    assert model.calls.numpy() == 7
    operations = model.run.get_concrete_function(np.zeros(2)).graph.get_operations()
    (step,) = (op for op in operations if op.type == "outer")
    assert step.name == "while/body/outer"
    assert "inner" in [op.type for op in step.body]


def test_a_concrete_function_keeps_its_name_in_another():
    concrete = named(layer).get_concrete_function(X)
    assert "my.op" in types_of(gk.function(lambda x: concrete(x) + 1), X)


def test_exceptions_pass_through():
    @named
    def pick(x, k):
        if x.ndim != 2:
            raise KeyError("rank")
        return x[k]

    def careful(x):
        try:
            return pick(x[0], 0)
        except KeyError:
            return pick(x, 1)

    assert_same(gk.function(careful)(X), X[1])
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        pick(X, np.int64(5))


def test_gradients_go_through_the_body(tmp_path):
    slope = (2 / np.cosh(X @ WEIGHTS) ** 2) @ WEIGHTS.T
    inner, spec = named(layer), gk.TensorSpec([None, 4], X.dtype)
    model = gk.Module()
    model.f = named(layer, input_signature=[spec])
    gk.saved_model.save(model, tmp_path)
    for function in inner, gk.saved_model.load(tmp_path).f:
        assert_same(gk.grad(lambda x, f: f(x).sum())(X, function), slope, atol=1e-14)
        with gk.GradientTape() as tape:
            tape.watch(x := gk.constant(X))
            total = gk.reduce_sum(function(x))
        assert_same(tape.gradient(total, x).numpy(), slope, atol=1e-14)


def test_gradients_go_through_a_composite_in_a_loop():
    inner = named(lambda x, a: np.sin(x) * np.exp(a))

    def repeated(a, count):
        x = a * 0 + 1
        for _ in range(count):
            x = inner(x, a)
        return x

    x, slope = 1.0, 0.0
    for _ in range(5):
        x, slope = np.sin(x) * np.exp(0.3), (np.cos(x) * slope + np.sin(x)) * np.exp(0.3)
    assert gk.grad(repeated)(np.float64(0.3), np.int64(5)) == pytest.approx(slope, rel=1e-12)


@pytest.mark.parametrize("name", ["captures", "loops", "late size", "complex"])
def test_a_saved_model_keeps_the_op(name, tmp_path):
    model, spec = gk.Module(), gk.TensorSpec([None, 4], X.dtype)
    model.f = named(BODIES[name], input_signature=[spec])
    gk.saved_model.save(model, tmp_path)
    loaded = gk.saved_model.load(tmp_path)
    twice = gk.function(lambda x: (loaded.f(x), loaded.f(x[1:])))
    assert types_of(twice, X).count("my.op") == 2
    assert_same(twice(X), (BODIES[name](X), BODIES[name](X[1:])), rtol=1e-14)


def test_the_interpreter_runs_the_body():
    module = named(BODIES["late size"]).get_concrete_function(X).standalone_module()
    assert_same(interpret(module, [X]), [X[X > 0] * 2])


def odd_arguments():
    function = named(lambda x, *rest, **options: x + 1, 'a "name"\n')
    arguments = 1e-5, [None, np.inf, 2**70], {"k": np.float32, 3: Pair(True, "s")}
    return function.get_concrete_function(X, *arguments, activation=np.tanh)


def test_any_arguments_survive_as_text():
    concrete = odd_arguments()
    (op,) = (x for x in gk.Graph(parse_module(concrete.dump("graph"))).get_operations() if x.body)
    assert op.type == 'a "name"\n'
    assert op.get_attr("*1") == 1e-5
    assert op.get_attr("*2")[:2] == [None, np.inf]
    assert op.get_attr("*3") == {"k": np.float32, 3: (True, "s")}
    assert "ufunc" in repr(op.get_attr("activation"))


@needs("mlir-opt-22")
def test_upstream_parses_it():
    command = ["mlir-opt-22", "--allow-unregistered-dialect"]
    text = odd_arguments().dump("graph")
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert "graph.composite" in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"operand", 0', '"operand", 4', "no such operand"),
        ('"operand", 0', '"pointer", 0', "describes no argument"),
        ("returned = 1", "returned = 2", "bad `returned`"),
        ('"graph.exp"(%arg1)', '"graph.exp"(%arg0)', "before it is defined"),
    ],
)
def test_the_verifier_refuses_a_damaged_op(old, new, problem):
    text = named(lambda x: np.exp(x)).get_concrete_function(X).dump("graph")
    with pytest.raises(IRError, match=problem):
        verify(parse_module(text.replace(old, new)))


@pytest.mark.parametrize("name", ["", 3, b"op"])
def test_the_name_must_be_text(name):
    with pytest.raises(TypeError, match="experimental_implements must be the name"):
        named(layer, name)
