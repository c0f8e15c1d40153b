"""Settings that hold for the whole suite."""

import os

import pytest

# Verify the IR after every pass. Commands that the tests start inherit this.
os.environ.setdefault("GRAPHKILN_VERIFY", "1")
# Every test really compiles, and none writes to the user's cache. The cache's tests use others.
os.environ["GRAPHKILN_CACHE"] = "0"


def _fail_if_skipped(report):
    """CI installs every tool, so a skip there means that a check has silently stopped running."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped when CI=true. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
