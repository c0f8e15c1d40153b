"""custom_gradient and stop_gradient: eagerly, in a trace, around a call, and once saved."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.verifier import verify


def taped(function, x, *variables):
    with gk.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, [x, *variables])


WAYS = {
    "eager": taped,
    "traced": lambda function, *sources: gk.function(taped)(function, *sources),
    "around a call": lambda function, *sources: taped(gk.function(function), *sources),
}


@pytest.fixture(params=WAYS)
def gradients(request):
    def as_lists(function, x, *variables):
        grads = WAYS[request.param](function, gk.constant(x), *variables)
        return [None if grad is None else grad.numpy().tolist() for grad in grads]

    return as_lists


@gk.custom_gradient
def clipped(x, limit):
    return x, lambda upstream: (np.clip(upstream, -limit, limit), None)


@gk.custom_gradient
def cube(x):
    square = x * x
    return square * x, lambda upstream: upstream * 3 * square


def test_the_custom_gradient_replaces_the_true_one(gradients):
    assert gradients(lambda x: clipped(x, 5.0) ** 2, [1.0, 4.0]) == [[2, 5]]


def test_stop_gradient(gradients):
    assert gradients(lambda x: x * gk.stop_gradient(x * x), [2.0, 3.0]) == [[4, 9]]


def test_in_a_loop(gradients):
    def f(x):
        while x < 100:
            x = clipped(x, 4.0) * 3
        return x

    assert gradients(f, 1.0) == [4]


def test_several_results_of_which_one_is_unused(gradients):
    @gk.custom_gradient
    def split(x, scale):
        def backward(first, second, _):
            return (first + 10 * second if gk.reduce_sum(first) > 0 else -first), None

        return (x * scale, x + 1, gk.constant(1)), backward

    assert gradients(lambda x: 2 * split(x, 3)[0], [1.0]) == [[2]]


def test_variables_and_methods(gradients):
    class Scale(gk.Module):
        def __init__(self):
            self.weight, self.frozen = gk.Variable(2.0), gk.Variable(3.0, trainable=False)

        @gk.custom_gradient
        def __call__(self, x):
            def backward(upstream, variables):
                assert len(variables) == 1
                return 7 * upstream, [11 * variables[0] * upstream]

            return x * self.weight * self.frozen, backward

    scale = Scale()
    assert gradients(lambda x: scale(x) + scale.weight, 1.0, scale.weight) == [7, 23]


def test_variables_have_to_be_taken(gradients):
    weight = gk.Variable(2.0, name="weight")
    forgetful = gk.custom_gradient(lambda x: (x * weight, lambda upstream: upstream))
    with pytest.raises(TypeError, match=r"'weight'.*`variables`"):
        gradients(forgetful, 1.0)


@pytest.mark.parametrize(
    ("backward", "message"),
    [(lambda up: (up, up), "2 gradients for 1"), (lambda up: gk.ones([3]), r"\(3,\).*\(2,\)")],
)
def test_a_wrong_gradient_is_an_error_only_when_it_is_needed(gradients, backward, message):
    wrong = gk.custom_gradient(lambda x: (x * 2, backward))
    assert gk.function(wrong)(np.ones(2)).tolist() == [2, 2]
    with pytest.raises(ValueError, match=message):
        gradients(wrong, [1.0, 2.0])


def test_python_code_gets_a_gradient_and_runs_once(gradients):
    calls, spec = [], gk.TensorSpec([], gk.float32)

    def counted(function, x):
        return gk.numpy_function(
            lambda x: calls.append(function.__name__) or function(x), [x], spec
        )

    @gk.custom_gradient
    def sine(x):
        return counted(np.sin, x), lambda upstream: upstream * counted(np.cos, x)

    assert gradients(lambda x: 3 * sine(x), 0.0) == [3]
    assert calls == ["sin", "cos"]


def test_the_gradient_function_is_differentiated_in_turn(gradients):
    assert gradients(lambda x: taped(cube, x)[0], 2.0) == [12]
    assert gk.grad(gk.grad(cube))(2.0) == 12


def test_what_it_captures_is_never_stale():
    factor = np.array(2.0)
    scaled = gk.custom_gradient(lambda x: (x, lambda upstream: upstream * factor))
    gradient = gk.grad(lambda x: scaled(x).sum())
    assert gradient(np.ones(1)) == 2
    factor = np.array(3.0)
    assert gradient(np.ones(1)) == 3


def marked(x):
    return clipped(x, 1.0) * gk.stop_gradient(x)


def test_they_are_in_the_graph_and_not_in_the_optimized_one():
    concrete = gk.function(marked).get_concrete_function(gk.TensorSpec([None], gk.float32))
    verify(parse_module(concrete.dump("graph")))
    for name in ("custom_gradient", "stop_gradient"):
        assert f'"graph.{name}"' in concrete.dump("graph")
        assert f'"graph.{name}"' not in concrete.dump("optimized")


def test_a_loaded_model_is_fine_tuned_with_them(gradients, tmp_path):
    model = gk.Module()
    model.weight = gk.Variable(0.25)
    signature = [gk.TensorSpec([None], gk.float32)]
    model.f = gk.function(lambda x: marked(x) * model.weight, input_signature=signature)
    gk.saved_model.save(model, tmp_path / "model")
    loaded = gk.saved_model.load(tmp_path / "model")
    assert gradients(lambda x: loaded.f(x), [2.0, 8.0], loaded.weight) == [[0.5, 1], 68]
