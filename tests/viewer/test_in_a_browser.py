"""The page and TensorBoard's Graphs tab, in headless Chromium."""

import itertools
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from support.browser import needs_chromium, open_page
from support.drawn import HOSTILE, concrete_network, shown, with_hostile_names
from support.tools import needs

pytest.importorskip("pygraphviz")
pytestmark = [pytest.mark.slow, needs_chromium]
BOXES = """() => [...document.querySelectorAll(".node:not(.unfolded) > .box")].map((box) => {
    const { left, right, top, bottom } = box.getBoundingClientRect();
    return [left, right, top, bottom];
})"""


@contextmanager
def opened(text, folder):
    """It must ask for nothing but itself."""
    (path := folder / "page.html").write_text(text, "utf-8")
    with open_page("about:blank", 1280, 800) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert requests == [path.as_uri()]


def labels(page, kind=""):
    return page.locator(f".node{kind} > .label").all_text_contents()


def assert_nothing_overlaps(page):
    boxes = page.evaluate(BOXES)
    assert len(boxes) > 3
    for a, b in itertools.combinations(boxes, 2):
        assert a[1] <= b[0] or b[1] <= a[0] or a[3] <= b[2] or b[3] <= a[2]
    assert "NaN" not in page.inner_html("#scene")


def test_selecting_folding_and_moving(tmp_path):
    with opened(gk.view(concrete_network()).html(), tmp_path) as page:
        page.click("#fit")
        page.locator(".node.op", has_text="matmul").first.click()
        panel = page.text_content("#panel")
        for text in ("product = x @ w", "x = dense(x, w)", "In optimized", "In kernel", "In loops"):
            assert text in panel
        page.locator(".link", has_text="contract, tanh").first.click()
        assert page.text_content("nav [aria-current=true]") == "kernel"
        assert labels(page, ".selected") == ["matmul0: contract, tanh"]
        fills = page.eval_on_selector_all(
            ".kernel > .box", "xs => xs.map(x => getComputedStyle(x).fill)"
        )
        assert len(set(fills)) == len(fills) >= 4

        page.click("nav >> text=graph")
        page.click("#fold")
        assert labels(page, ".folded") == ["dense", "dense_1", "while"]
        page.locator(".node.folded", has_text="dense_1").dblclick()
        assert labels(page).count("tanh") == 1
        page.click(".unfolded .toggle")
        assert "tanh" not in labels(page)

        before = page.evaluate(BOXES)[0]
        page.mouse.move(20, 400)
        page.mouse.down()
        page.mouse.move(70, 400)
        page.mouse.up()
        assert page.evaluate(BOXES)[0][0] == pytest.approx(before[0] + 50, abs=0.1)
        page.dispatch_event("#canvas", "wheel", {"deltaY": -200})
        left, right, *_ = page.evaluate(BOXES)[0]
        assert right - left > 1.2 * (before[1] - before[0])

        for stage in ("optimized", "kernel", "loops"):
            page.click(f"nav >> text={stage}")
            for _ in range(3):
                page.click("#unfold")
            assert_nothing_overlaps(page)


def gpt2():
    """distilgpt2's graph, with weights that take no memory until they are read."""
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/gpt2.py"))
    shapes = {"wte": (50257, 768), "wpe": (1024, 768), "c_attn": (768, 2304), "c_fc": (768, 3072)}

    class Tensors(dict):
        def __missing__(self, name):
            *_, layer, part = name.split(".")
            square = (3072 if "mlp" in name else 768, 768)
            shape = (768,) if layer.startswith("ln") else shapes.get(layer, square)
            return np.zeros(shape if part == "weight" else shape[-1:], np.float32)

    weights = example["arrange"](Tensors())
    return gk.function(example["gpt2"]).get_concrete_function(
        gk.TensorSpec([None], np.int64), weights
    )


def test_distilgpt2_opens_folded_and_can_be_searched(tmp_path):
    with opened(gk.view(gpt2()).html(), tmp_path) as page:
        groups = [re.sub(r"_\d+$", "", x) for x in labels(page, ".folded")]
        block = ["layer_norm", "attention", "layer_norm", "feed_forward"]
        assert groups == ["embed", *block * 6, "layer_norm"]
        assert len(labels(page)) < 70
        page.fill("#search", "tanh")
        assert page.text_content("#panel h2") == "6 matches"
        assert len(labels(page, ".found")) == 6
        page.press("#search", "Enter")
        assert labels(page, ".selected") == ["tanh"]
        assert labels(page, ".unfolded") == ["transform", "feed_forward", "gelu"]
        page.click("#unfold")
        assert_nothing_overlaps(page)


def test_names_stay_text_in_a_notebook(tmp_path):
    with opened("<title>notebook</title>" + with_hostile_names()._repr_html_(), tmp_path) as page:
        (frame,) = page.main_frame.child_frames
        frame.wait_for_selector(".node")
        for number, name in enumerate(HOSTILE):
            frame.locator(".node.call").nth(number).dispatch_event("click")
            assert frame.text_content("#panel h2") == shown(name)
        frame.locator(".node.op").first.dispatch_event("click")
        assert "# </script><b>&amp;" in frame.text_content("#panel")
        assert frame.title() == "scoped · graphkiln"
        assert frame.locator("img, b").count() == 0


@needs("dot")
def test_the_systems_graphviz_serves_as_well(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    drawing = gk.view(concrete_network())
    assert ">tanh</text>" in drawing.svg()
    with opened(drawing.html(), tmp_path) as page:
        assert_nothing_overlaps(page)


def logged_graph(folder):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    return {node.name: node for node in events.EventAccumulator(str(folder)).Reload().Graph().node}


@pytest.fixture
def without_tensorflow(monkeypatch):
    """TensorBoard then checks the records by itself, and starts sooner."""
    monkeypatch.setitem(sys.modules, "tensorboard.compat.notf", None)
    monkeypatch.setitem(sys.modules, "tensorflow", None)


@pytest.mark.usefixtures("without_tensorflow")
def test_tensorboard_reads_the_event_file(tmp_path):
    types = pytest.importorskip("tensorboard.compat.proto.types_pb2")
    gk.view(concrete_network(None), logdir=tmp_path / "network")
    product = logged_graph(tmp_path / "network")["dense_1/matmul"]
    assert (product.op, list(product.input)) == ("matmul", ["dense/tanh", "w"])
    assert [x.size for x in product.attr["_output_shapes"].list.shape[0].dim] == [-1, 64]
    assert product.attr["dtype"].type == types.DT_FLOAT
    assert product.attr["source"].s.endswith(b"product = x @ w")

    gk.view(with_hostile_names(), logdir=tmp_path / "hostile")
    for stage in ("optimized", "kernel", "loops"):
        gk.view(concrete_network(), stage=stage, logdir=tmp_path / stage)
    for run in ("hostile", "optimized", "kernel", "loops"):
        nodes = logged_graph(tmp_path / run)
        assert all(re.fullmatch(r"[A-Za-z0-9][\w./-]*", name, re.ASCII) for name in nodes)
        assert {x.partition(":")[0] for node in nodes.values() for x in node.input} <= set(nodes)
    assert len(logged_graph(tmp_path / "hostile")) == 2 * len(HOSTILE) + 2


@contextmanager
def tensorboard(logdir):
    pytest.importorskip("tensorboard")
    start = "import sys; sys.modules['tensorflow'] = None; "
    start += "from tensorboard.main import run_main; run_main()"
    options = ["--logdir", str(logdir), "--host", "127.0.0.1", "--port", "0", "--load_fast=false"]
    command = [sys.executable, "-c", start, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(x[0] for line in server.stderr if (x := re.search(r"http://127\S+", line)))
        finally:
            server.kill()


def test_tensorboard_shows_it_in_its_graphs_tab(tmp_path):
    gk.view(concrete_network(), logdir=tmp_path)
    with tensorboard(tmp_path) as address, open_page(f"{address}#graphs", 1280, 900) as page:
        group = page.locator('g.node[data-name="dense_1"]')
        group.wait_for(timeout=120_000)
        group.locator(".nodeshape").first.dispatch_event("dblclick")
        page.locator('g.node[data-name="dense_1/tanh"]').wait_for()
        assert "32\N{MULTIPLICATION SIGN}64" in page.locator("g.edge textPath").all_text_contents()
