"""What is damaged, hostile or unsupported gets a clear refusal."""

import hashlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphkiln as gk
from support.onnx_text import load, normal, onnx, parse

W = normal(4, 3)
SMALL = """
g (float[n, 4] x) => (float[?, 1] y) {
    p = MatMul(x, w)
    shape = Constant<value = int64[2] {-1, 1}>()
    q = Reshape(p, shape)
    y = Softmax<axis = 0>(q)
}"""


def saved(model, path):
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def test_one_message_lists_all_that_is_unsupported(tmp_path):
    model = parse(
        """
    g (bool c, float[2] x, string[2] text) => (float[2] y) {
        noise = RandomNormalLike(x)
        narrow = Cast<to = 19>(noise)
        words = StringConcat(text, text)
        called = local.Defined(x)
        y = If(c) <
            then_branch = a () => (float[2] t) { t = local.Mystery(x) },
            else_branch = b () => (float[2] e) { e = Bernoulli(x) }>
    }
    <domain: "local", opset_import: ["" : 20]>
    Defined (x) => (y) { y = Multinomial(x) }""",
        20,
    )
    with pytest.raises(gk.onnx.UnsupportedModelError, match=r"odd\.onnx") as caught:
        gk.onnx.load(saved(model, tmp_path / "odd.onnx"))
    listed = ("RandomNormalLike", "float8e5m2", "StringConcat", "local.Mystery", "Bernoulli")
    assert [name for name in (*listed, "Multinomial") if name not in str(caught.value)] == []


def test_an_opset_from_the_future():
    with pytest.raises(gk.onnx.UnsupportedModelError, match="opset 999"):
        load(SMALL, 999, w=W)


def test_every_truncation_is_refused(tmp_path):
    model = parse(SMALL, w=W)
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(gk.onnx.FormatError, match=r"cut\.onnx"):
            gk.onnx.load(saved(data[:length], tmp_path / "cut.onnx"))


def test_a_changed_byte_gives_a_graph_or_a_refusal(tmp_path):
    data, refused = parse(SMALL, w=W).SerializeToString(), 0
    for position in range(len(data)):
        for flipped in (0x01, 0x84):
            damaged = bytearray(data)
            damaged[position] ^= flipped
            try:
                gk.onnx.load(saved(bytes(damaged), tmp_path / "bad.onnx")).get_concrete_function()
            except gk.onnx.FormatError as error:
                refused += "bad.onnx" in str(error)
    assert refused > len(data) / 2


@pytest.mark.parametrize("dims", [[4, 4], [2, 3], [4, -1], [2**40, 2**40]])
@pytest.mark.parametrize("is_raw", [True, False])
def test_sizes_that_disagree_with_the_data(dims, is_raw, tmp_path):
    model = parse(SMALL)
    data = W.tobytes() if is_raw else W.ravel()
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, W.shape, data, is_raw))
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ValueError, match=r"sizes\.onnx.*the tensor 'w'"):
        gk.onnx.load(saved(model, tmp_path / "sizes.onnx"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, nowhere)", "'nowhere' is not computed"),
        ("z = Neg(x)", "nothing computes the output 'y'"),
        ("y = Add(x)", "cannot be 1 inputs"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Softmax<axis = 1.5>(x)", "wrong type"),
        ("y = Relu<alpha = 1.0>(x)", "no attribute 'alpha'"),
        ("y = local.Again(x)", "calls itself"),
        ("y = MatMul(w, x)", r"not aligned(.|\n)*MatMul\(w, x\)"),
        ("y = Add(x, k)", "cannot be|must be float32"),
        ("y = Softmax<axis = 5>(x)", "axis 5"),
        ("y = Gather(x, k)", "index 9 is out of bounds"),
        ("y = Reshape(x, k)", "cannot reshape"),
        ("y = Conv(x, w)", "spatial axes"),
    ],
)
def test_malformed_graphs(body, message, tmp_path):
    again = '<domain: "local", opset_import: ["local" : 1]> Again (x) => (y) { y = local.Again(x) }'
    model = parse(f"g (float[2, 4] x) => (float[] y) {{ {body} }} {again}", w=W, k=[9])
    with pytest.raises(gk.onnx.FormatError, match=rf"wrong\.onnx.*({message})"):
        gk.onnx.load(saved(model, tmp_path / "wrong.onnx"))(normal(2, 4))


def test_a_shape_from_the_caller_is_checked():
    reshape = load("g (float[n] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }")
    for shape in ([5, 2], [-1, -1], [-2, 4], [2**32, 2**32], [2**62, 4]):
        for x in (normal(8), normal(0)):
            with pytest.raises((ValueError, OverflowError)):
                reshape(x, shape)


def with_external_data(folder, location, **entries):
    model = parse("g () => (float[4, 3] y) { y = Neg(w) }", w=W)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return saved(model, folder / "model.onnx")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model" / "data").mkdir(parents=True)
    (tmp_path / "model" / "data" / "w.bin").write_bytes(b"pad" + W.tobytes())
    (tmp_path / "secret.bin").write_bytes(W.tobytes())
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "secret.bin")
    (tmp_path / "model" / "up").symlink_to(tmp_path)
    return tmp_path / "model"


def test_external_data_is_read_at_its_offset(folder):
    path = with_external_data(folder, "data/w.bin", offset=3, length=W.nbytes)
    assert_array_equal(gk.onnx.load(path)()["y"], -W)


def test_a_model_and_its_data_may_both_be_links_into_one_folder(folder, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(with_external_data(folder, "weights", offset=3))
    (snapshot / "weights").symlink_to(folder / "data" / "w.bin")
    assert_array_equal(gk.onnx.load(snapshot / "model.onnx")()["y"], -W)


@pytest.mark.parametrize(
    "location", ["../secret.bin", "data/../../secret.bin", "link.bin", "up/secret.bin", None]
)
def test_external_data_outside_the_folder_is_refused(folder, location):
    path = with_external_data(folder, location or folder.parent / "secret.bin")
    with pytest.raises(gk.onnx.FormatError, match="outside the model's folder"):
        gk.onnx.load(path)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("data/w.bin", {"offset": 4}, "has only 51"),
        ("data/w.bin", {"offset": -1}, "make no sense"),
        ("data/w.bin", {"length": 40}, "needs 48 bytes"),
        ("data", {}, "no such file"),
        ("gone.bin", {}, "no such file"),
    ],
)
def test_external_data_that_is_not_all_there(folder, location, entries, message):
    with pytest.raises(gk.onnx.FormatError, match=message):
        gk.onnx.load(with_external_data(folder, location, **entries))


def test_a_model_in_memory_reads_no_files(folder, monkeypatch):
    monkeypatch.chdir(folder)
    model = onnx.load(with_external_data(folder, "data/w.bin"), load_external_data=False)
    with pytest.raises(gk.onnx.FormatError, match="loaded by its path"):
        gk.onnx.load(model)


def test_sparse_initializers():
    model = parse("g () => (float[2, 3] y) { y = Neg(w) }")
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "w")
    indices = onnx.numpy_helper.from_array(np.array([1, 5]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    assert_array_equal(gk.onnx.load(model)()["y"], [[0, -5, 0], [0, 0, -7]])
    model.graph.sparse_initializer[0].dims[:] = [2, 2]
    with pytest.raises(gk.onnx.FormatError, match="out of bounds"):
        gk.onnx.load(model)


def test_external_data_is_held_to_its_checksum(folder):
    checksum = hashlib.sha1((folder / "data" / "w.bin").read_bytes()).hexdigest()
    gk.onnx.load(with_external_data(folder, "data/w.bin", offset=3, checksum=checksum))
    with pytest.raises(gk.onnx.FormatError, match="checksum"):
        gk.onnx.load(with_external_data(folder, "data/w.bin", offset=3, checksum="0" * 40))


def test_the_highest_version_of_a_domain_holds():
    model = parse("g (float[2] x) => (float[2] y) { y = Mish(x) }")
    model.opset_import.add(domain="ai.onnx", version=9)
    assert list(gk.onnx.load(model).get_concrete_function().structured_outputs) == ["y"]


def test_a_name_gets_one_value():
    with pytest.raises(gk.onnx.FormatError, match="already has a value"):
        gk.onnx.load(parse("g (float[2] x) => (float[2] y) { y = Neg(x) y = Abs(x) }"))
