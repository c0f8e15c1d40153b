"""Runs the `graphkiln` command in this process."""

from click.testing import CliRunner

from graphkiln.cli.main import main


def invoke(arguments, **options):
    """Its result has `stdout` and `stderr` apart, which click before 8.2 must be asked for."""
    is_old = "mix_stderr" in CliRunner.__init__.__code__.co_varnames
    return CliRunner(**{"mix_stderr": False} if is_old else {}).invoke(main, arguments, **options)
