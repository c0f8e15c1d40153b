"""Concrete functions, input signatures and stages."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.frontend.function.stages import DUMP_STAGES
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.verifier import verify
from support.compare import assert_same

X = np.array([1.0, 2.0, 3.0], np.float32)
M = np.arange(6, dtype=np.float32).reshape(2, 3)
ROWS = gk.TensorSpec([None, 3], np.float32)


def test_python_values_specialise():
    concrete = gk.function(lambda x: x**3).get_concrete_function(2)
    assert [op.type for op in concrete.graph.get_operations()] == ["Const", "Identity"]
    assert "dense<8>" in concrete.function_def
    assert_same([concrete(), concrete(2)], [8, 8])
    with pytest.raises(TypeError, match="traced as 2, and is 3"):
        concrete(3)


def test_concrete_function_and_calls_share_traces():
    f = gk.function(lambda x, k=2: {"y": x * k})
    concrete = f.get_concrete_function(X)
    assert f.get_concrete_function(gk.TensorSpec([3], np.float32), k=2) is concrete
    assert f.get_concrete_function(X, 3) is not concrete
    for result in (f(X), concrete(X), concrete(x=X), concrete([1, 2, 3]), concrete(X)):
        assert_same(result, {"y": X * 2})
    assert f.experimental_get_tracing_count() == 2
    assert concrete.structured_input_signature == ((gk.TensorSpec([3], np.float32, "x"), 2), {})
    assert concrete.structured_outputs == {"y": gk.TensorSpec([3], np.float32)}
    assert "k=3" in f.pretty_printed_concrete_signatures()
    assert isinstance(concrete, gk.ConcreteFunction)
    with pytest.raises(TypeError, match=r"expected .*\(3,\).* got shape \(2, 3\)"):
        concrete(M)


def test_concrete_function_is_never_stale():
    gain = 2.0
    concrete = gk.function(lambda x: x * gain).get_concrete_function(ROWS)
    outer = gk.function(lambda x: concrete(x) + 1)
    assert_same((concrete(M), outer(M)), (M * 2, M * 2 + 1))
    gain = 5.0
    assert_same((concrete(M), outer(M)), (M * 5, M * 5 + 1))
    assert "dense<5.0>" in concrete.dump("graph")


def test_operations():
    concrete = gk.function(lambda x, y: np.tanh(x + y)).get_concrete_function(ROWS, M[0, 0])
    x, y, add, tanh, result = concrete.graph.get_operations()
    assert [(op.name, op.type) for op in (x, add)] == [("x", "Placeholder"), ("add", "AddV2")]
    assert [tensor.op for tensor in add.inputs] == [x, y]
    assert (tanh.outputs[0].shape, tanh.outputs[0].dtype) == ((None, 3), np.float32)
    assert result.inputs == tuple(tanh.outputs)
    assert [node.op for node in concrete.function_def.node_def] == ["AddV2", "Tanh", "Identity"]


def test_one_body_serves_every_size():
    def f(x, pair, k=2):
        return x.sum(0) * len(x) * k, x * pair["weights"][:, None] + pair["shift"]

    signature = [
        gk.TensorSpec(["batch", None], np.float32),
        {"weights": gk.TensorSpec(["batch"], np.float32), "shift": gk.TensorSpec([], np.float32)},
    ]
    compiled = gk.function(f, input_signature=signature)
    compiled.get_concrete_function()
    for rows, columns in ((2, 3), (1, 1), (0, 4), (9, 17)):
        x = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
        pair = {"weights": np.arange(rows, dtype=np.float32), "shift": np.float32(1)}
        assert_same(compiled(x, pair), f(x, pair))
        assert_same(compiled(x, pair | {"shift": 1}), f(x, pair))
    assert compiled.experimental_get_tracing_count() == 1
    with pytest.raises(gk.TraceError, match="'batch' is 9 in x"):
        compiled(x, pair | {"weights": X})


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        (M.astype(np.float64), "dtype float64"),
        (M.T, r"shape \(3, 2\)"),
        (X, r"shape \(3,\)"),
        ("text", "got a str"),
        ([[1, 2], [3]], "inhomogeneous"),
    ],
)
def test_mismatch(argument, words):
    f = gk.function(lambda rows: rows + 1, input_signature=[ROWS])
    f(M), f(M)
    with pytest.raises(TypeError, match=f"argument rows of <lambda>.*{words}"):
        f(argument)


def test_signature_takes_tensors():
    f = gk.function(lambda x: x + 1, input_signature=[ROWS])
    for rows in (M, M[:1]):
        assert_same(f(gk.constant(rows)).numpy(), rows + 1)
    assert f.experimental_get_tracing_count() == 1


def test_bad_declarations():
    with pytest.raises(TypeError, match="list or tuple of TensorSpecs"):
        gk.function(np.tanh, input_signature=ROWS)
    with pytest.raises(TypeError, match="too many positional"):
        gk.function(lambda x: x, input_signature=[ROWS, ROWS])(M)
    with pytest.raises(TypeError, match="needs a callable"):
        gk.function(3)
    with pytest.raises(TypeError, match="get_concrete_function"):
        gk.function(lambda x: x)(ROWS)
    for shape, words in (([-1], "write None"), (["a b"], "identifier"), ([1.5], "a size is")):
        with pytest.raises((TypeError, ValueError), match=words):
            gk.TensorSpec(shape, np.float32)


def test_every_stage_is_dumped():
    concrete = gk.function(lambda x: np.exp(x) * 2).get_concrete_function(ROWS)
    marks = ("gk__.", "graph.exp", "graph.exp", "kernel.", "memref", "define ", "ret")
    for stage, mark in zip(DUMP_STAGES, marks, strict=True):
        assert mark in concrete.dump(stage)
    with pytest.raises(ValueError, match="choose from python, graph"):
        concrete.dump("ast")


def test_standalone_module():
    weight = M.T.copy().T

    def f(state, params):
        state += params["b"]
        return {"y": (state * weight).T, "same": params["b"], "count": 3}

    concrete = gk.function(f).get_concrete_function(weight.copy("K"), {"unused": X, "b": X})
    weight[0, 0] = 7
    verify(module := concrete.standalone_module())
    assert module.entry.attrs["inputs"] == ("state", "params_unused", "params_b")
    assert module.entry.attrs["written"] == (0,)
    expected = [((M + X) * weight).T, X, np.array(3), M + X]
    assert_same(interpret(module, [M, X, X]), expected)


def test_what_needs_python_is_not_standalone():
    totals, history = np.zeros(3), []
    part = totals[1:]
    functions = {
        "calls rand": lambda x: x + np.random.rand(),
        "changes history": lambda x: history.append(x),
        "shares memory with": lambda x: np.add(totals, x, out=totals)[:2] + part,
        "returns a str": lambda x: "text",
    }
    for words, f in functions.items():
        with pytest.raises(gk.TraceError, match=words):
            gk.function(f).get_concrete_function(X).standalone_module()


PAIR = [gk.TensorSpec(["n", 3], np.float32), gk.TensorSpec(["n"], np.float32)]
weighted = gk.function(lambda m, w: m.T @ (w * 2), input_signature=PAIR)
weighted.gain = 3
scaled = gk.function(lambda x, k: x * k).get_concrete_function(gk.TensorSpec([], np.float32), 2)


class Doubler:
    @gk.function(input_signature=[gk.TensorSpec([None], np.float32)])
    def __call__(self, x):
        return x * 2

    def of_pair(self, x):
        return self.__call__([x[0], 5])


doubler, weights = Doubler(), [1, 2]
bound = doubler.__call__


@pytest.mark.parametrize(
    "outer",
    [
        lambda m: weighted(m, [1, 2]) * weighted.gain,
        lambda m: weighted(w=weights, m=m),
        lambda m: scaled(3),
        lambda m: scaled(m[0, 1], len(m)),
        lambda m: [doubler([1, 2]), doubler.of_pair(m[1]), bound([3]), Doubler()([4])],
        lambda m: list(map(doubler, [[1], [2, 3]])),
    ],
)
@pytest.mark.parametrize("signature", [None, [gk.TensorSpec([None, None], np.float32)]])
def test_a_signature_converts_arguments_inside_another_function(outer, signature):
    assert_same(gk.function(outer, signature)(M), outer(M))


@pytest.mark.parametrize(
    "outer",
    [
        lambda m: weighted(m.astype(float), [1, 2]),
        lambda m: weighted(m.T, m[0]),
        lambda m: weighted(m, m[0]),
        lambda m: scaled(m[0, 0], m.size),
        lambda m: doubler(m),
    ],
)
@pytest.mark.parametrize("signature", [None, [gk.TensorSpec([None, None], np.float32)]])
def test_a_signature_is_enforced_inside_another_function(outer, signature):
    for function in (outer, gk.function(outer, signature)):
        with pytest.raises(TypeError, match="does not match its signature"):
            function(M)


def test_a_list_converts_to_a_complex_spec():
    f = gk.function(lambda z: z * 2, input_signature=[gk.TensorSpec([None], np.complex64)])
    assert_same(f([1, 2j]), np.array([2, 4j], np.complex64))


def test_a_spec_that_no_array_can_fit_is_refused():
    with pytest.raises(ValueError, match="as big as"):
        gk.TensorSpec([2**40, 2**40])


@pytest.mark.parametrize("kind", [staticmethod, classmethod, property])
def test_the_order_of_decorators_is_explained(kind):
    with pytest.raises(TypeError, match=f"put @{kind.__name__} above"):
        gk.function(kind(lambda x: x))


def test_an_unknown_rank_is_traced_once_for_each_rank():
    anything = gk.TensorSpec(None, np.float32)
    f = gk.function(lambda x: x.sum(0) * 2, input_signature=[anything])
    for x in (X, X[:1], M, M.T.copy()):
        assert_same(f(x), x.sum(0) * 2)
    assert f.experimental_get_tracing_count() == 2
    assert f.get_concrete_function(M).inputs[0].shape == (None, None)
    with pytest.raises(TypeError, match=r"shape=<unknown>.* float64"):
        f(X.astype(float))
    assert anything != gk.TensorSpec([], np.float32)
    assert anything.is_compatible_with(M)


def test_a_concrete_function_of_unknown_rank_runs_but_has_no_graph():
    square = gk.function(lambda a, b: a**b).get_concrete_function(gk.TensorSpec(None), b=2)
    assert_same([square(X[1]), square(M)], [X[1] ** 2, M**2])
    assert "<unknown>" in str(square)
    with pytest.raises(gk.TraceError, match="rank of an argument is unknown"):
        square.dump("graph")


def test_tensorflows_ways_to_inspect():
    graph = gk.function(lambda a: a + a).get_concrete_function(gk.ones([2], gk.dtypes.int32)).graph
    assert isinstance(graph, gk.Graph)
    assert [node.op for node in graph.as_graph_def().node] == ["Placeholder", "AddV2", "Identity"]
    assert (gk.is_tensor(gk.ones([2])), gk.is_tensor(X)) == (True, False)
    assert gk.ones([2, 3]).get_shape().as_list() == [2, 3]
