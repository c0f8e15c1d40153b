"""The fuzzer itself: its bounds are tight, and it survives and reports what it finds."""

import json
import re

import numpy as np
import pytest

from oracle import campaign
from oracle.judge import Judge
from oracle.programs import numbered
from oracle.reference import Outcome, Reference
from oracle.rounding import UndecidedError
from oracle.shrink import shrunk


def program(*lines, values="wide", dtype="f4", name="f"):
    body = "\n    ".join(lines)
    return (
        "import numpy as np\nimport graphkiln as gk\nfrom oracle.inputs import array\n"
        "from graphkiln import executing_eagerly as is_eager\n"
        f"def {name}(x):\n    {body}\n"
        f"CALLS = [lambda: (array((40, 40), {dtype!r}, {values!r}, 0),)]\n"
        f"SIGNATURE = [gk.TensorSpec([40, 40], {dtype!r})]\nMACHINE = {{'threads': 2}}\n"
    )


def accepts(source, result_of):
    (expected,) = Reference(source).outcomes()
    arguments = expected.outcome.arguments
    try:
        expected.check(Outcome((result_of(*arguments),), None, arguments), 0)
    except AssertionError:
        return False
    return True


def nudged(x, by):
    x = x.copy()
    x[3, 5] = np.nextafter(x[3, 5], np.inf) if by is None else x[3, 5] + by
    return x


def test_exact_work_may_not_differ_in_one_bit():
    source = program("return np.matmul(x, x) * 0.1,", values="whole")
    assert accepts(source, lambda x: x @ x * 0.1)
    assert not accepts(source, lambda x: nudged(x @ x * 0.1, None))
    assert not accepts(source, lambda x: (x @ x * 0.1).astype(np.float64))
    assert not accepts(program("return x * 0,"), np.zeros_like)


def test_a_sum_may_differ_by_its_rounding_and_no_more():
    def precisely(x):
        return np.tanh(x.astype(float) @ x / 8).astype(np.float32)

    source = program("return np.tanh(np.matmul(x, x) * 0.125),")
    assert accepts(source, precisely)
    assert not accepts(source, lambda x: nudged(precisely(x), 1e-4))


def test_a_program_that_branches_on_rounding_judges_nothing():
    with pytest.raises(UndecidedError):
        Reference(program("return np.sum(x, axis=0) > 0,")).outcomes()


def test_one_wrong_element_of_a_gradient_is_seen():
    source = program("return np.sum(np.sin(x))", dtype="f8", name="loss")
    assert accepts(source, np.cos)
    assert not accepts(source, lambda x: nudged(np.cos(x), 1e-4))


@pytest.mark.slow
def test_programs_are_distinct_and_have_every_feature():
    sources = [numbered(k) for k in range(100)]
    assert len(set(sources)) == 100 and sources[7] == numbered(7)
    for name, pattern in campaign.FEATURES.items():
        assert sum(bool(re.search(pattern, x, re.M)) for x in sources) >= 2, name


@pytest.mark.slow
def test_a_crash_and_a_hang_are_findings_and_the_run_goes_on():
    # Address 8 is in no process.
    stray = "gk.numpy_function(lambda: __import__('ctypes').string_at(8), [], gk.TensorSpec([]))"
    crashing = program("if not is_eager():", f"    x = x + {stray}", "return x,")
    endless = program("while x[0, 0] < 9 and not is_eager():", "    x[1] += 1", "return x,")
    with Judge(seconds=4) as judge:
        assert judge.failure(crashing, "jit").startswith("crashes with the status -11")
        assert judge.failure(endless, "jit").startswith("hangs")
        assert judge.failure(program("return x + 1,"), "jit") is None


@pytest.mark.slow
def test_a_failing_program_is_shrunk():
    lines = (
        "y = np.tanh(x)",
        "x[1:] = x[:-1]",
        "z = abs(x) + is_eager()",
        "return y, z",
    )
    with Judge() as judge:
        short = shrunk(judge, program(*lines), "jit")
    assert "def f(x):\n    z = is_eager()\n    return (z,)\n" in short


@pytest.mark.slow
def test_a_campaign_goes_on_where_it_was_stopped(tmp_path):
    with Judge() as judge:
        campaign.run(judge, range(3), tmp_path, minutes=0)
        with (tmp_path / "from_0.jsonl").open("a") as log:
            log.write(json.dumps({"ways": {}})[:-1])
        campaign.run(judge, range(3), tmp_path, minutes=60)
    records = campaign.records_in(tmp_path)
    assert [x["number"] for x in records] == [0, 1, 2]
    assert campaign.summary(records).startswith("3 programs, 3 distinct")
