"""Each case must give the same results with `gk.function` as with no decorator at all."""

import importlib
from pathlib import Path

import pytest

import graphkiln as gk
from support.compare import assert_same

REFUSED = {"source_unavailable": "source", "recursion_on_value": "recursion"}


def cases():
    for path in sorted(Path(__file__).parent.glob("*.py")):
        if not path.name.startswith("test_"):
            module = importlib.import_module(f"programs.{path.stem}")
            for name, case in vars(module).items():
                if name.startswith("case_"):
                    yield pytest.param(case, id=name.removeprefix("case_"))


@pytest.mark.parametrize("case", list(cases()))
def test_case_keeps_the_one_law(case):
    reason = REFUSED.get(case.__name__.removeprefix("case_"))
    if reason:
        with pytest.raises(gk.TraceError, match=reason):
            case(gk.function)
    else:
        assert_same(case(gk.function), case(lambda f: f), ulps=64, rtol=1e-9, atol=1e-12)
