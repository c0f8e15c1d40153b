"""Imported models show their layer norms, GELUs, attention and LSTMs by name."""

from collections import Counter

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same
from support.lite_cases import built
from support.lite_models import ModelBuilder
from support.onnx_models import minilm_path
from support.onnx_text import normal, parse

NUMBERS = {
    "one": 1,
    "half": 0.5,
    "two": 2,
    "three": 3,
    "root2": 2**0.5,
    "small": 1e-5,
    "eight": 8,
    "cubic": 0.044715,
    "slope": (2 / np.pi) ** 0.5,
    "nearly": 1.4143,
    "lowest": -np.inf,
}
CONSTANTS = {
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    "gamma": normal(64),
    "beta": normal(64, seed=1),
    "column": normal(64, 1),
    "seen": np.tri(64, dtype=bool),
}
X = normal(2, 64, 64)


def named_ops(function):
    operations = function.get_concrete_function().graph.get_operations()
    return [op for op in operations if "." in op.type]


def assert_like_the_reference(model, **inputs):
    from onnx.reference import ReferenceEvaluator

    function = gk.onnx.load(model)
    expected = ReferenceEvaluator(model).run(None, inputs)
    assert_same([*function(**inputs).values()], expected, atol=3e-5, rtol=1e-5)
    return function


def imported(nodes, opset=13, outputs="y"):
    results = ", ".join(f"float[n,64,64] {name}" for name in outputs)
    model = parse(f"model (float[n,64,64] x) => ({results}) {{ {nodes} }}", opset, **CONSTANTS)
    return assert_like_the_reference(model, x=X)


ERF = "a = Div(x, root2) e = Erf(a) c = Add(e, one) d = Mul(x, c) y = Mul(d, half)"
TANH = """h = Mul(x, half) p = Pow(x, three) q = Mul(p, cubic) r = Add(x, q) a = Mul(r, slope)
    e = Tanh(a) c = Add(e, one) y = Mul(h, c)"""
MOMENTS = """m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, two) v = ReduceMean<axes=[-1]>(p)
    w = Add(v, small) s = Sqrt(w) """
NORM = MOMENTS + "e = Div(c, s) g = Mul(e, gamma) y = Add(g, beta)"
KERAS_NORM = (
    MOMENTS
    + """r = Reciprocal(s) e = Mul(r, gamma) a = Mul(x, e) o = Neg(m) b = Mul(o, e)
    d = Add(b, beta) y = Add(a, d)"""
)
ATTENTION = """k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) a = Div(s, eight) b = Add(a, gamma)
    e = Softmax<axis=-1>(b) v = Neg(x) y = MatMul(e, v)"""
CAUSAL = ATTENTION.replace("Add(a, gamma)", "Where(seen, a, lowest)")
FILLED = CAUSAL.replace("b = Where(seen, a, lowest)", "h = Not(seen) b = Where(h, lowest, a)")


@pytest.mark.parametrize(
    ("nodes", "name", "attrs"),
    [
        (ERF, "gk.gelu", {"approximate": False}),
        (TANH, "gk.gelu", {"approximate": True}),
        (NORM, "gk.layer_norm", {"axes": (2,), "epsilon": pytest.approx(1e-5)}),
        (KERAS_NORM, "gk.layer_norm", {"axes": (2,)}),
        (MOMENTS + "y = Div(c, s)", "gk.layer_norm", {"gamma": None, "beta": None}),
        (NORM.replace("g, beta", "g, x"), "gk.layer_norm", {"beta": None}),
        (NORM.replace("e, gamma", "e, column"), "gk.layer_norm", {"gamma": None, "beta": None}),
        (NORM.replace("[-1]", "[1, 2]"), "gk.layer_norm", {"axes": (1, 2)}),
        (ATTENTION, "gk.attention", {"scale": 0.125}),
        (CAUSAL, "gk.attention", {"scale": 0.125}),
    ],
    ids=range(10),
)
def test_a_formula_is_found(nodes, name, attrs):
    (op,) = named_ops(imported(nodes))
    assert (op.type, {key: op.get_attr(key) for key in attrs}) == (name, attrs)


@pytest.mark.parametrize(
    ("nodes", "old", "new"),
    [
        (ERF, "root2", "nearly"),
        (ERF, "Add(e, one)", "Sub(e, one)"),
        (ERF, "Mul(x, c)", "Mul(a, c)"),
        (ERF, "Erf", "Tanh"),
        (TANH, "three", "two"),
        (TANH, "cubic", "small"),
        (NORM, "v = ReduceMean<axes=[-1]>", "v = ReduceMean<axes=[1]>"),
        (NORM, "m = ReduceMean<axes=[-1]>", "m = ReduceMean<axes=[1]>"),
        (NORM, "m = ReduceMean<axes=[-1]>", "m = ReduceMax<axes=[-1]>"),
        (NORM, "Pow(c, two)", "Pow(x, two)"),
        (NORM, "Div(c, s)", "Div(x, s)"),
        (NORM, "Div(c, s)", "Div(c, w)"),
        (NORM, "e = Div(c, s)", "t = Transpose<perm=[0,2,1]>(s) e = Div(c, t)"),
        (NORM, "e = Div(c, s)", "t = Add(s, small) e = Div(c, t)"),
        (ATTENTION, "axis=-1", "axis=1"),
        (ATTENTION, "Softmax", "LogSoftmax"),
        (ATTENTION, "Add(a, gamma)", "Mul(a, gamma)"),
        (CAUSAL, "lowest", "small"),
    ],
    ids=range(18),
)
def test_a_near_miss_is_not(nodes, old, new):
    assert old in nodes
    assert named_ops(imported(nodes.replace(old, new))) == []


@pytest.mark.parametrize(
    ("nodes", "other"), [(ERF, "e"), (NORM, "c"), (ATTENTION, "e")], ids=range(3)
)
def test_nor_is_one_whose_parts_have_other_users(nodes, other):
    assert named_ops(imported(nodes, outputs=f"y{other}")) == []


def test_the_arguments_of_what_is_found_mean_what_the_docs_say():
    def layer_norm(op, x, gamma, beta, axes, epsilon):
        centered = x - x.mean(axes, keepdims=True)
        return centered / np.sqrt(x.var(axes, keepdims=True) + epsilon) * gamma + beta + 1

    def attention(op, query, key, value, attn_mask, is_causal, scale):
        return (
            gk.nn.scaled_dot_product_attention(query, key, value, attn_mask, is_causal, scale) + 1
        )

    for nodes in NORM, KERAS_NORM, ATTENTION, CAUSAL, FILLED:
        function = imported(nodes)
        expected, (op,) = function(X)["y"] + 1, named_ops(function)
        gk.composites.register(op.type, attention if op.type == "gk.attention" else layer_norm)
        try:
            assert_same(function(X)["y"], expected, atol=3e-5)
        finally:
            gk.composites.unregister(op.type)


def test_onnx_s_own_operators():
    nodes = "a = LayerNormalization(x, gamma, beta) b = Gelu(a) y = Attention<is_causal=1, "
    function = imported(nodes + "q_num_heads=4, kv_num_heads=4>(b, b, b)", 23)
    assert [op.type for op in named_ops(function)] == ["gk.layer_norm", "gk.gelu", "gk.attention"]
    assert "kernel.attend" in function.get_concrete_function().dump("kernel")


@pytest.mark.parametrize(
    ("attrs", "names"), [("", ["gk.lstm"] * 2), (", input_forget=0, clip=9.0", ["onnx.lstm"] * 2)]
)
def test_onnx_s_lstm(attrs, names):
    runtime = pytest.importorskip("onnxruntime")
    text = f"""model (float[t,n,5] x) => (float[t,2,n,12] y, float[2,n,12] h, float[2,n,12] c)
        {{ y, h, c = LSTM<hidden_size=12, direction="bidirectional"{attrs}>(x, w, r, b) }}"""
    model = parse(text, 14, w=normal(2, 48, 5), r=normal(2, 48, 12) / 3, b=normal(2, 96))
    function, x = gk.onnx.load(model), normal(7, 3, 5)
    expected = runtime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert_same([*function(x).values()], expected, atol=1e-5)
    assert [op.type for op in named_ops(function)] == names
    assert ("kernel.recur" in function.get_concrete_function().dump("kernel")) == (not attrs)


def loaded(model, folder):
    (folder / "model.tflite").write_bytes(model.finish())
    return gk.lite.load(folder / "model.tflite")


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "gk.lstm"), (np.int8, "tflite.lstm")])
def test_tflite_s_lstm(dtype, name, tmp_path):
    function = loaded(built("lstm", dtype), tmp_path)
    assert [op.type for op in named_ops(function)] == [name]
    assert ("kernel.recur" in function.get_concrete_function().dump("kernel")) == (
        name == "gk.lstm"
    )


def test_a_transformer_block_as_tflite_spells_it(tmp_path):
    m, shape, row = ModelBuilder(), (2, 64, 64), (2, 64, 1)

    def node(name, *inputs, shape=shape, options=None, **fields):
        m.operator(name, list(inputs), result := m.tensor(shape, np.float32), options, **fields)
        return result

    def mean(x):
        axis = m.constant(np.int32([2]))
        return node("MEAN", x, axis, shape=row, options="Reducer", KeepDims=True)

    x = m.input(shape, np.float32)
    small, gamma, beta = (m.constant(np.asarray(CONSTANTS[k])) for k in ("small", "gamma", "beta"))
    variance = mean(node("SQUARED_DIFFERENCE", x, center := mean(x)))
    factor = node("MUL", node("RSQRT", node("ADD", variance, small, shape=row), shape=row), gamma)
    y = node("ADD", node("MUL", x, factor), node("SUB", beta, node("MUL", center, factor)))
    scores = node("BATCH_MATMUL", y, y, options="BatchMatMul", AdjY=True)
    y = node("GELU", node("BATCH_MATMUL", node("SOFTMAX", scores, options="Softmax", Beta=1.0), y))
    m.outputs = [y]
    function = loaded(m, tmp_path)
    assert [op.type for op in named_ops(function)] == ["gk.layer_norm", "gk.attention", "gk.gelu"]
    assert "kernel.attend" in function.get_concrete_function().dump("kernel")


@pytest.mark.slow
def test_minilm():
    pytest.importorskip("huggingface_hub")
    function = gk.onnx.load(minilm_path())
    counts = Counter(op.type for op in named_ops(function))
    assert counts == {"gk.layer_norm": 13, "gk.attention": 6, "gk.gelu": 6}
    assert "kernel.attend" in function.get_concrete_function().dump("kernel")
