"""Programs outside Python that some tests need."""

import shutil

import pytest


def needs(*programs):
    """Skip a test unless all of `programs` are installed."""
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")
