"""The code in the manual runs, its listings are true, and its links lead somewhere."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.lite_models import ModelBuilder

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The file of the reader's own that the pages speak of.
MODEL = """
import numpy as np, graphkiln as gk

def dense(x, w, scale=1.0):
    return np.tanh(x @ w) * scale

def predict(x):
    return dense(x, np.ones((x.shape[1], 2), np.float32))

network = gk.function(predict)
encode = gk.function(lambda x: x * 2).get_concrete_function(gk.TensorSpec([4]))
decode = gk.function(lambda x: x / 2).get_concrete_function(gk.TensorSpec([4]))
"""


def blocks(page):
    """The language, the label and the text of each."""
    return re.findall(r"^```(\w*) ?(.*)\n((?s:.*?))^```$", page.read_text(), re.MULTILINE)


def script_of(page):
    code = [text for language, label, text in blocks(page) if (language, label) == ("python", "")]
    return "\n".join(["import numpy as np, graphkiln as gk", *code]) if code else ""


def commands_of(page):
    """Those that install, test or measure are left to CI and the benchmarks."""
    text = "".join(text for language, _, text in blocks(page) if language == "sh")
    lines = [shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()]
    return [line for line in lines if line[:1] in (["graphkiln"], ["cc"])]


def furnish(folder, page):
    (folder / "model.py").write_text(MODEL)
    (folder / "x.csv").write_text("1,2,3\n4,5,6\n")
    np.save(folder / "x.npy", np.ones((4, 3)))
    np.save(folder / "w.npy", np.ones((3, 2)))
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "docs").mkdir()
    model = ModelBuilder()
    sound = model.input((1, 49, 10, 1), np.int8, 0.5)
    model.operator("RELU", [sound], [model.tensor((1, 49, 10, 1), np.int8, 0.5, Name="Identity")])
    (folder / "kws_ref_model.tflite").write_bytes(model.finish())
    for language, _, text in blocks(page):
        if language == "c" and "int main" in text:
            (folder / "main.c").write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [x for x in PAGES if script_of(x) or commands_of(x)], ids=lambda page: page.stem
)
def test_its_code_runs(page, tmp_path):
    furnish(tmp_path, page)
    (tmp_path / "page.py").write_text(script_of(page))
    for command in [["python", "page.py"], *commands_of(page)]:
        programs = {"python": [sys.executable], "graphkiln": [sys.executable, "-m", "graphkiln"]}
        done = subprocess.run(
            [*programs.get(command[0], command[:1]), *command[1:]],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"


def test_quoted_source_is_in_its_file():
    quotes = [(x[1], x[2]) for page in PAGES for x in blocks(page) if x[1].endswith(".py")]
    assert quotes
    for path, text in quotes:
        assert text in (ROOT / path).read_text()


def test_the_listings_of_the_stages_are_true(tmp_path):
    def plain(text):
        return " ".join(re.sub(r"(%[a-z]*)\d+", r"\1", text).split())

    page = ROOT / "docs/architecture.md"
    (script := tmp_path / "page.py").write_text(script_of(page))
    names = runpy.run_path(str(script))
    listings = {stage: text for _, stage, text in blocks(page) if stage}
    assert list(listings) == ["python", "graph", "optimized", "kernel", "loops", "llvm", "asm"]
    for stage, text in listings.items():
        dump = plain(names["concrete"].dump(stage, target="x86-64-v3"))
        assert [line for line in text.splitlines() if plain(line) not in dump] == [], stage


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```(?s:.*?)```|`.*?`", "", page.read_text())
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
