"""What is drawn, in the forms that need no browser."""

import html
import json
import re
import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import graphkiln as gk
from support import onnx_text
from support.commands import invoke
from support.drawn import HOSTILE, concrete_network, dense, shown, spec, with_hostile_names
from support.lite_cases import built

pygraphviz = pytest.importorskip("pygraphviz")
ROOT = Path(__file__).parents[2]
STAGES = ("graph", "optimized", "kernel", "loops")


def texts(svg):
    return [x.text for x in ElementTree.fromstring(svg).findall(".//{*}text")]


def page_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.S)[1])


def arrows(dot):
    graph = pygraphviz.AGraph(string=dot)
    names = {x: re.sub("<br/>.*|</?b>", "", x.attr["label"]).strip("<>") for x in graph.nodes()}
    return sorted((names[tail], names[head]) for tail, head in graph.edges())


class Page:
    def __init__(self, function):
        self.data = page_data(gk.view(function).html())

    def nodes(self, label, stage="graph"):
        return [x for x in self.data["stages"][stage]["nodes"] if x["label"].startswith(label)]

    def fate(self, node, stage):
        note, _, numbers = node["fates"][stage]
        return note, [self.data["stages"][stage]["nodes"][k] for k in numbers]


@pytest.fixture(scope="module")
def page():
    return Page(concrete_network())


def test_edges_follow_values_and_then_memory():
    def chain(x, w):
        return np.tanh(x @ w) @ w

    concrete = gk.function(chain).get_concrete_function(spec(32, 64), spec(64, 64))
    expected = "x>matmul w>matmul matmul>tanh tanh>matmul w>matmul matmul>output"
    assert arrows(gk.view(concrete).dot()) == sorted(tuple(x.split(">")) for x in expected.split())
    first, second = "matmul0: contract, tanh", "matmul1: contract"
    expected = [("x", first), ("w", first), (first, second), ("w", second), (second, "output")]
    for stage in ("kernel", "loops"):
        assert arrows(gk.view(concrete, stage=stage, depth=0).dot()) == sorted(expected)


def test_a_picture_shows_types_and_folds_to_a_depth():
    concrete = concrete_network(None)
    unfolded, folded = (texts(gk.view(concrete, depth=n).svg()) for n in (None, 0))
    assert {"dense", "dense_1", "while", "f32[64,64]"} <= set(unfolded) & set(folded)
    assert (unfolded.count("tanh"), folded.count("tanh")) == (2, 0)


def test_each_op_leads_to_its_line_and_to_its_own_launch(page):
    launches = []
    for product, tanh in zip(page.nodes("matmul"), page.nodes("tanh"), strict=True):
        place, source = page.data["places"][product["place"]]
        assert (place, source) == (
            f"drawn.py:{dense.__code__.co_firstlineno + 1}",
            "product = x @ w",
        )
        assert [x["label"] for x in page.fate(tanh, "optimized")[1]] == ["tanh"]
        launch, scalar = page.fate(tanh, "kernel")[1]
        assert (launch["types"], scalar["label"]) == ("f32[32,64]", "tanh")
        assert product["kernel"] == tanh["kernel"] == launch["kernel"]
        assert "math.tanh" in {x["label"] for x in page.fate(tanh, "loops")[1]}
        launches.append(launch)
    # The two layers share their code, but not their colour.
    assert launches[0]["label"] == launches[1]["label"]
    assert launches[0]["kernel"] != launches[1]["kernel"]


def test_ops_that_disappear_say_why():
    def wasteful(x):
        np.cos(x)
        return (np.sin(x) + np.sin(x)) * x.T

    page = Page(gk.function(wasteful).get_concrete_function(spec(40, 40)))
    assert page.fate(*page.nodes("cos"), "optimized")[0].startswith("Removed")
    note, (survivor,) = page.fate(page.nodes("sin")[1], "optimized")
    assert note.startswith("Replaced") and survivor["label"] == "sin"
    note, (reader,) = page.fate(*page.nodes("transpose"), "kernel")
    assert note.startswith("No op of its own") and reader["kind"] == "kernel"


def test_a_composite_is_a_group_with_its_name():
    @gk.function(experimental_implements="my.layer")
    def layer(x, w):
        return np.tanh(x @ w)

    outer = gk.function(lambda x, w: layer(x, w) + 1)
    concrete = outer.get_concrete_function(spec(32, 64), spec(64, 64))
    expected = [("add(·, 1.0)", "output"), ("my.layer", "add(·, 1.0)")]
    assert arrows(gk.view(concrete, depth=0).dot()) == [*expected, *((x, "my.layer") for x in "wx")]
    page = Page(concrete)
    assert page.fate(*page.nodes("my.layer"), "kernel")[1][0]["kind"] == "kernel"


def test_a_long_straight_program_is_cut_into_groups():
    def long(x):
        for _ in range(80):
            x = np.cumsum(np.sin(x))
        return x

    shown_texts = texts(
        gk.view(gk.function(long, autograph=False).get_concrete_function(spec(100))).svg()
    )
    assert "steps 1 to 50" in shown_texts and len(shown_texts) < 30


def test_names_stay_text():
    drawing = gk.view(with_hostile_names())
    names = set(map(shown, HOSTILE))
    assert names <= set(texts(drawing.svg()))
    assert len(arrows(drawing.dot())) == 2 * len(HOSTILE) + 1
    page = drawing.html()
    assert (page.count("<script"), page.count("</script"), page.count("<img")) == (2, 2, 0)
    nodes = page_data(page)["stages"]["graph"]["nodes"]
    assert names <= {x.get("name", x["label"]) for x in nodes}


def test_a_notebook_gets_the_page_or_else_text(monkeypatch):
    concrete = gk.function(np.exp).get_concrete_function(spec(3))
    (source,) = re.fullmatch(
        '<iframe [^>]* srcdoc="([^"]*)"></iframe>', concrete._repr_html_()
    ).groups()
    assert html.unescape(source) == gk.view(concrete).html()
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", "")
    assert concrete._repr_html_() is None


@pytest.fixture
def view(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    return lambda *arguments: invoke(["view", *map(str, arguments)])


NETWORK = (f"{ROOT}/examples/two_layers.py:network", "--arg", "f32[32,64]")


@pytest.mark.parametrize("stage", STAGES)
def test_the_command_draws_each_stage(view, stage):
    done = view(
        *NETWORK, "--stage", stage, "--target", "cortex-m4", "-o", "g.svg", "--logdir", "a/b"
    )
    assert (done.exit_code, done.stdout) == (0, ""), done.stderr
    assert "f32[32,10]" in texts(Path("g.svg").read_bytes())
    assert len(list(Path("a/b").glob("events.out.tfevents.*"))) == 1


def test_the_command_draws_models(view):
    model = onnx_text.parse("g (float[n,3] x) => (float[n,3] y) { t = Relu(x) y = Softmax(t) }")
    model.graph.node[0].name, model.graph.node[1].name = "/<b>&/act/Relu", "/<b>&/Softmax"
    Path("m.onnx").write_bytes(model.SerializeToString())
    Path("m.tflite").write_bytes(built("conv", np.int8).finish())
    module = gk.Module()
    module.f = gk.function(lambda x: np.tanh(x), input_signature=[spec(None, 3)])
    gk.saved_model.save(module, "saved", signatures=module.f)
    expected = {
        "m.onnx": {"<b>&", "act", "Relu", "Softmax", "x", "y"},
        "m.tflite": {"CONV_2D"},
        "saved": {"tanh"},
    }
    for source, labels in expected.items():
        done = view(source, "-o", "g.svg")
        assert done.exit_code == 0, done.stderr
        assert labels <= set(texts(Path("g.svg").read_bytes()))
        assert texts(Path("g.svg").read_bytes()).count("<b>&") == (source == "m.onnx")


def test_mistakes_get_a_clear_message(view, monkeypatch):
    assert "-o graph.html" in view(*NETWORK).stderr
    assert "must end in .html, .svg or .dot" in view(*NETWORK, "-o", "g.png").stderr
    with pytest.raises(ValueError, match="has 0 graphs"):
        gk.view(gk.function(dense))
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", "")
    done = view(*NETWORK, "-o", "g.html")
    assert done.exit_code == 1 and 'pip install ".[view]"' in done.stderr
    assert view(*NETWORK, "-o", "g.dot", "--logdir", "logs").exit_code == 0
    assert sorted(x.name for x in Path().iterdir()) == ["g.dot", "logs"]


def test_the_picture_in_the_manual_is_current():
    network = runpy.run_path(str(ROOT / "examples/two_layers.py"))["network"]
    drawing = gk.view(network.get_concrete_function(spec(32, 64)), target="x86-64-v3")
    assert sorted(texts(drawing.svg())) == sorted(
        texts((ROOT / "docs/two-layers.svg").read_bytes())
    )
