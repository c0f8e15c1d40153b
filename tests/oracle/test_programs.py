"""Random programs, and those that have once failed, give what NumPy gives in every way."""

import shutil
from pathlib import Path

import pytest

from oracle.judge import ALL_WAYS, Judge, ways_for
from oracle.programs import numbered
from oracle.shrink import explained

FOUND = sorted(Path(__file__).with_name("found").glob("*.txt"))
needs_tools = pytest.mark.skipif(
    not (shutil.which("mlir-opt-22") and shutil.which("cc")), reason="needs mlir-22-tools and cc"
)


@pytest.fixture(scope="module")
def judge():
    with Judge() as judge:
        yield judge


def assert_no_way_fails(judge, source, ways):
    verdict = judge.verdict(source, ways)
    for way in verdict.having("failed"):
        pytest.fail(f"# {explained(judge, source, way)}", pytrace=False)
    return verdict


@needs_tools
@pytest.mark.parametrize(
    "seeds",
    [range(10), *(pytest.param(range(k, k + 45), marks=pytest.mark.slow) for k in (10, 55))],
    ids=str,
)
def test_random_programs(judge, seeds):
    verdicts = [assert_no_way_fails(judge, numbered(k), ways_for(k)) for k in seeds]
    assert sum(bool(x.having("refused")) for x in verdicts) <= len(seeds) / 10


@needs_tools
@pytest.mark.slow
@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_program_that_has_failed(judge, path):
    assert not assert_no_way_fails(judge, path.read_text(), ALL_WAYS).having("refused")
