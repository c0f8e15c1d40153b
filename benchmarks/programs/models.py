"""The inputs, weights and ONNX files of the whole models. Weights are from Hugging Face."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from programs.networks import HEADS

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "examples"), str(ROOT / "tests" / "support")]

PROMPT = "The scientists were surprised to find that the"


def minilm_file():
    from onnx_models import minilm_path

    return minilm_path().read_bytes()


def resnet18_file():
    from onnx_models import resnet18_path

    with tempfile.TemporaryDirectory() as folder:
        return resnet18_path(folder).read_bytes()


def _graph_and_tensors(file):
    import onnx

    graph = onnx.load_from_string(file).graph
    return graph, {x.name: onnx.numpy_helper.to_array(x).copy() for x in graph.initializer}


def resnet18(rng):
    """Batch norm is folded into the convolutions."""
    _, tensors = _graph_and_tensors(resnet18_file())

    def layer(conv, norm):
        scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return {
            "filters": (tensors[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale).copy(),
            "bias": tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * scale,
        }

    def block(name):
        parts = {
            "first": ("conv1", "bn1"),
            "second": ("conv2", "bn2"),
            "shortcut": ("downsample.0", "downsample.1"),
        }
        return {
            part: layer(f"{name}.{conv}", f"{name}.{norm}")
            for part, (conv, norm) in parts.items()
            if f"{name}.{conv}.weight" in tensors
        }

    weights = {
        "stem": layer("conv1", "bn1"),
        "blocks": [block(f"layer{stage}.{number}") for stage in (1, 2, 3, 4) for number in (0, 1)],
        "classifier": {"weight": tensors["fc.weight"].T.copy(), "bias": tensors["fc.bias"]},
    }
    return [rng.standard_normal((1, 3, 224, 224), np.float32), weights]


def minilm(rng):
    graph, tensors = _graph_and_tensors(minilm_file())
    # The exporter named the matrices by number, but their products by place.
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in tensors:
            place = node.name.strip("/").removesuffix("/MatMul").replace("/", ".")
            tensors[f"{place}.weight"] = tensors[node.input[1]]

    def layer(*names):
        return {
            part: np.concatenate([tensors[f"{name}.{part}"] for name in names], axis=-1)
            for part in ("weight", "bias")
        }

    def block(name):
        return {
            "qkv": layer(*(f"{name}.attention.self.{x}" for x in ("query", "key", "value"))),
            "mix": layer(f"{name}.attention.output.dense"),
            "mix_norm": layer(f"{name}.attention.output.LayerNorm"),
            "up": layer(f"{name}.intermediate.dense"),
            "down": layer(f"{name}.output.dense"),
            "down_norm": layer(f"{name}.output.LayerNorm"),
        }

    weights = {
        "words": tensors["embeddings.word_embeddings.weight"],
        "kinds": tensors["embeddings.token_type_embeddings.weight"],
        "positions": tensors["embeddings.position_embeddings.weight"],
        "norm": layer("embeddings.LayerNorm"),
        "blocks": [block(f"encoder.layer.{number}") for number in range(6)],
    }
    ids = rng.integers(1_000, 30_000, (1, 128))
    return [ids, np.ones_like(ids), np.zeros_like(ids), weights]


def gpt2_prompt(rng):
    import gpt2

    weights, _ = gpt2.load()
    return [rng.integers(len(weights["wte"]), size=128), weights]


def gpt2_decoding(_):
    import gpt2

    weights, tokenizer = gpt2.load()
    return [np.array(tokenizer.encode(PROMPT).ids, np.int64), weights]


def gpt2_file(weights, is_decoding):
    """`ids`, `positions` and `mask` give the logits. In decoding, only those of the last token,
    and the keys and values so far go in and come out."""
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants = [], {}

    def name(x):
        if isinstance(x, str):
            return x
        x = np.asarray(x)
        return constants.setdefault(id(x), (f"constant_{len(constants)}", x))[0]

    def add(op, *inputs, count=1, **attributes):
        results = [f"{op}_{len(nodes)}_{number}" for number in range(count)]
        nodes.append(helper.make_node(op, [*map(name, inputs)], results, **attributes))
        return results if count > 1 else results[0]

    def linear(x, weight, bias):
        return add("Gemm", x, weight, bias)

    def normalise(x, weight, bias):
        return add("LayerNormalization", x, weight, bias)

    depth = weights["wte"].shape[1] // HEADS
    inputs = [("ids", TensorProto.INT64, ["new"]), ("positions", TensorProto.INT64, ["new"])]
    inputs.append(("mask", TensorProto.FLOAT, ["new", "seen"]))
    caches = []

    def remember(x):
        inputs.append((f"cache_{len(caches)}", TensorProto.FLOAT, [HEADS, "earlier", depth]))
        caches.append(add("Concat", inputs[-1][0], x, axis=1))
        return caches[-1]

    x = add("Add", add("Gather", weights["wte"], "ids"), add("Gather", weights["wpe"], "positions"))
    for block in weights["blocks"]:
        joined = linear(normalise(x, **block["ln_1"]), **block["attn"]["c_attn"])
        heads = add("Transpose", add("Reshape", joined, [0, -1, depth]), perm=[1, 0, 2])
        q, k, v = add("Split", heads, count=3, num_outputs=3)
        if is_decoding:
            k, v = remember(k), remember(v)
        scores = add("MatMul", q, add("Transpose", k, perm=[0, 2, 1]))
        scores = add("Add", add("Mul", scores, np.float32(depth**-0.5)), "mask")
        mixed = add("Transpose", add("MatMul", add("Softmax", scores), v), perm=[1, 0, 2])
        x = add("Add", x, linear(add("Reshape", mixed, [0, -1]), **block["attn"]["c_proj"]))
        wide = linear(normalise(x, **block["ln_2"]), **block["mlp"]["c_fc"])
        x = add("Add", x, linear(add("Gelu", wide, approximate="tanh"), **block["mlp"]["c_proj"]))
    x = normalise(add("Gather", x, [-1]) if is_decoding else x, **weights["ln_f"])
    outputs = [add("Gemm", x, weights["wte"], transB=1), *caches]
    graph = helper.make_graph(
        nodes,
        "distilgpt2",
        [helper.make_tensor_value_info(*declared) for declared in inputs],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None) for output in outputs],
        [numpy_helper.from_array(array, label) for label, array in constants.values()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return model.SerializeToString()


# The files that graphkiln and ONNX Runtime both import, by the name of the network.
FILES = {"resnet18": resnet18_file, "minilm": minilm_file}
