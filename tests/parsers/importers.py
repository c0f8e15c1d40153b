"""Targets that load and trace altered ONNX and TFLite files."""

import copy

import numpy as np
import onnx
import tflite
from parsers.alterations import INTEGERS, TEXTS, altered_bytes, few

import graphkiln as gk
from graphkiln.formats.errors import FormatError
from graphkiln.formats.lite.operators import OPERATORS
from graphkiln.frontend.specs import UNKNOWN_RANK
from graphkiln.ir.verifier import verify
from support import lite_cases
from support.onnx_text import normal, parse

_FLOATS = (0.0, -1.0, 0.5, 1e-30, 1e30, float("inf"), float("nan"))
_ONNX_GRAPHS = (
    """g (float[N, 2, 4, 4] x) => (float[N, 3] y) <int64[2] s = {0, -1}> {
        c = Conv <pads = [1, 1, 1, 1], strides = [1, 1], group = 1, dilations = [1, 1]> (x, k)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 0> (c)
        f = Reshape(p, s)
        m = Gemm <transB = 1, alpha = 2.0> (f, w)  y = Softmax <axis = 1> (m) }""",
    """g (float[2, 3] x) => (float[?, ?] y, int64[?, ?] i)
        <int64[1] a = {1}, int64[1] b = {3}, int64[2] r = {2, 1}, int64[4] p = {0, 1, 0, 2}> {
        s = Slice(x, a, b, a)  t = Tile(s, r)  q = Pad <mode = "reflect"> (t, p)
        u, v = Split <axis = 0, num_outputs = 2> (q)  c = Concat <axis = 1> (u, v)
        y, i = TopK <axis = -1> (c, b) }""",
    """g (float[3] x) => (float[?, ?] y) <int64 a = {0}, int64 b = {3}, int64 c = {1},
        int64[2] s = {2, 3}, float[2] z = {2.0, 1.0}> {
        r = Range(a, b, c)  g = Gather(x, r)  o = ConstantOfShape <value = float[1] {1.0}> (s)
        e = Expand(g, s)  m = Add(e, o)
        k = Resize <mode = "linear"> (m, , z)  y = CumSum(k, a) }""",
    """g (float[2] x, bool c) => (float[2] y) <int64 n = {3}> {
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] u) {
            on = Identity(go)
            u = If(go) <then_branch = t () => (float[2] a) { a = local.f <k = 2.0> (v) },
                        else_branch = e () => (float[2] d) { d = Neg(v) }> }> }
        <domain: "local", opset_import: ["" : 18]>
        f <k> (a) => (b) { c = Constant <value_float: float = @k> ()  b = Mul(a, c) }""",
    """g (float[3, 1, 2] x) => (float[?] y) <int64[1] a = {0}, float s = {0.5}, int8 z = {1}> {
        o, h = GRU <hidden_size = 2> (x, u, u)  n = LayerNormalization <axis = -1> (h, s)
        t = Transpose <perm = [2, 0, 1]> (n)  e = Einsum <equation = "ijk->ik"> (t)
        q = QuantizeLinear(e, s, z)  d = Cast <to = 1> (q)
        y = ReduceMean <keepdims = 0> (d, a) }""",
)


def _onnx_models(folder):
    weights = {"k": normal(2, 2, 3, 3), "w": normal(3, 8)}, {}, {}, {}, {"u": normal(1, 6, 2)}
    models = [parse(text, **x) for text, x in zip(_ONNX_GRAPHS, weights, strict=True)]
    models.append(outside := parse("g () => (float[2, 3] y) { y = Add(w, v) }", w=normal(2, 3)))
    (tensor,) = outside.graph.initializer
    (folder / "w.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "w.bin", 0, 24)
    tensor.ClearField("raw_data")
    parts = map(onnx.numpy_helper.from_array, (np.float32([5, 7]), np.array([1, 5])), "vi")
    outside.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    return models


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(inner)


def _alter_message(rng, model, words):
    fields = list(_fields(model))
    message, field = rng.choice(fields)
    value, name = getattr(message, field.name), field.name
    is_repeated = hasattr(value, "extend")
    if rng.random() < 0.1 or (field.message_type and not is_repeated):
        return message.ClearField(name)
    at = rng.randrange(len(value)) if is_repeated else None
    if is_repeated and (field.message_type or rng.random() < 0.3):
        return value.append(value[at]) if rng.random() < 0.5 else value.pop(at)
    old = value[at] if is_repeated else value
    names = [x.name for x, f in fields if f.name == "name"] + [*"xyacsu"]
    new = {
        int: rng.choice(INTEGERS if rng.random() < 0.6 else range(-4, 22)),
        float: rng.choice(_FLOATS),
        str: rng.choice(words.get(name) or (names if rng.random() < 0.7 else TEXTS)),
        bytes: altered_bytes(rng, old) if isinstance(old, bytes) else b"",
    }[type(old)]
    try:
        value.__setitem__(at, new) if is_repeated else setattr(message, name, new)
    except ValueError:
        # Protobuf cannot hold it.
        message.ClearField(name)


def onnx_file(folder):
    (folder := folder / "model").mkdir()
    (folder.parent / "secret").write_bytes(secret := np.full(6, 77, np.float32).tobytes())
    (folder / "link").symlink_to(folder.parent / "secret")
    (folder / "loop").symlink_to("loop")
    models, path = _onnx_models(folder), folder / "m.onnx"
    places = ("../secret", "link", "loop", str(folder.parent / "secret"), "w.bin/../../secret", ".")
    words = {
        "op_type": sorted({x.name for x in onnx.defs.get_all_schemas()}),
        "value": (*places * 4, *TEXTS, *map(str, INTEGERS)),
    }

    def attempt(rng):
        model, by_bytes = copy.deepcopy(rng.choice(models)), rng.random() < 0.25
        for _ in () if by_bytes else few(rng):
            _alter_message(rng, model, words)
        data = model.SerializeToString()
        path.write_bytes(altered_bytes(rng, data) if by_bytes else data)
        function = gk.onnx.load(path)
        constants = function._model.run.__self__.graph.constants.values()
        assert all(np.asarray(x).tobytes() != secret for x in constants if x.size == 6)
        _trace(function)

    return (FormatError, gk.TraceError), attempt


def _trace(function):
    if all(spec.shape is not UNKNOWN_RANK for spec in function.input_signature):
        verify(function.get_concrete_function().standalone().module)


def _alter_table(rng, model):
    tables = [*model.tensors, *model.operators * 4, *model.codes, *model.buffers[1:]]
    tables += [x[1] for table in tables for x in table.values() if isinstance(x, tuple)]
    table = rng.choice([x for x in tables if x])
    value = table[name := rng.choice(list(table))]
    if name.endswith("BuiltinCode"):
        code = getattr(tflite.BuiltinOperator, rng.choice(sorted(OPERATORS)))
        table.update(DeprecatedBuiltinCode=min(code, 127), BuiltinCode=code)
    elif isinstance(value, np.ndarray) and value.size and rng.random() < 0.8:
        table[name] = array = value.copy()
        array = array.view(np.int32) if name == "Data" and not array.size % 4 else array
        numbers = _FLOATS if array.dtype.kind == "f" else (*INTEGERS, *range(-3, 9))
        array[rng.randrange(array.size)] = np.array(rng.choice(numbers)).astype(array.dtype)
    elif isinstance(value, np.ndarray):
        table[name] = np.resize(value, rng.randrange(value.size + 3))
    elif isinstance(value, float | np.floating):
        table[name] = rng.choice(_FLOATS)
    elif isinstance(value, int | np.integer) and rng.random() < 0.9:
        is_wide = name.startswith(("Stride", "Dilation", "Filter", "Axis", "Block", "Quantized"))
        wide = [n for n in INTEGERS if -(2**31) <= n < 2**31]
        table[name] = rng.choice(wide if is_wide else (0, 1) if type(value) is bool else range(20))
    elif name != "Outputs":
        del table[name]


def tflite_file(folder):
    recipes = [(name, dtype) for dtype, names in lite_cases.RECIPES.items() for name in names]

    def attempt(rng):
        model, by_bytes = lite_cases.built(*rng.choice(recipes)), rng.random() < 0.25
        for _ in () if by_bytes else few(rng):
            _alter_table(rng, model)
        try:
            data = model.finish()
        except TypeError:
            return "no such file"  # A flag was given a number that does not fit it.
        (folder / "m.tflite").write_bytes(altered_bytes(rng, data) if by_bytes else data)
        _trace(gk.lite.load(folder / "m.tflite"))

    return FormatError, attempt
