"""An edited graph stays within its buffers, and an unedited one pays next to nothing for that.

tests/parsers/ adds random edits.
"""

import re

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.formats.saved_model.confinement import checks, preconditions
from graphkiln.ir.dialects import DIALECTS
from graphkiln.ir.graph import control, elementwise, host, marks
from support import edited_models as models
from support.alone import run_alone
from support.compare import assert_same
from support.edited_models import graph_file, replace_graph, without_checks
from support.graphs import fenced

X = np.linspace(0, 1, 12, dtype=np.float32)


def edited(subject, path, change):
    text = graph_file(models.save(subject, path)).read_text()
    assert change(text) != text
    replace_graph(path, change(text))
    return gk.saved_model.load(path)


def added_checks(path):
    """For each, in how many loops it stands."""

    def depths(block, depth):
        for op in block.ops:
            if op.kind is control.check and op.attrs["error"] in checks.ERRORS:
                yield depth
            for region in op.regions:
                yield from depths(region, depth + (op.kind is control.while_))

    signature = gk.saved_model.load(path).signatures["serving_default"]
    return list(depths(signature.saved_graph.confined.entry.body, 0))


@pytest.mark.parametrize(
    ("subject", "size", "at", "message"),
    [
        (models.element, 12, [12, 0, 0], "slice leaves"),
        (models.element, 12, [0, -(2**40), 0], "out of range"),
        (models.reshaped, 12, [5, 3, 0], "reshape changes"),
        (models.picked, 0, [0, 0, 0], "empty axis"),
    ],
)
def test_without_its_checks_a_graph_fails_ours(subject, size, at, message, tmp_path):
    model = edited(subject, tmp_path / "m", without_checks)
    with pytest.raises(ValueError, match=message):
        model(X[:size].copy(), np.array(at))


def test_a_counter_that_runs_too_far_is_stopped(tmp_path):
    def longer(text):
        return re.sub(r'(value = "i_\d+) \+ 2"', r'\1 + 1"', text)

    with pytest.raises(ValueError, match="slice leaves"):
        edited(models.recurrence, tmp_path / "m", longer)(X, np.zeros(3, int))


def test_arithmetic_that_wraps_around_proves_nothing(tmp_path):
    def wrapping(text):
        # As a polynomial it is never negative, and as an int64 it is.
        return re.sub(r'starts = \["(i_\d+)"', r'starts = ["9223372036854775807*\1"', text)

    with pytest.raises(MemoryError, match="too large"):
        edited(models.element, tmp_path / "m", wrapping)(X.copy(), np.array([2, 2, 0]))


def test_carried_arrays_cannot_share_a_size_that_they_do_not_have(tmp_path):
    def shared(text):
        first, second = re.findall(r'\["(\w+)"\]', re.search(r"\^bb0.*", text)[0])[:2]
        return re.sub(rf"\b{second}\b", first, text)

    with pytest.raises(ValueError, match=r"no valid graph.*is passed as"):
        edited(models.growing, tmp_path / "m", shared)


def pick_with_wild_indices(folder):
    x = np.arange(1024, dtype=np.float32)
    model, at = gk.saved_model.load(folder), np.array([1024, -(2**40), 2**62])
    for at_end in (False, True):
        print(*np.asarray(model(fenced(x, at_end), at)[0]))


@pytest.mark.slow
def test_indices_without_their_check_are_held_within_the_axis(tmp_path):
    edited(models.picked, tmp_path / "m", without_checks)
    printed = run_alone(pick_with_wild_indices, str(tmp_path / "m"))
    assert printed.split() == ["1023.0"] * 6


def test_each_op_is_provided_for_or_cannot_be_stored():
    general = elementwise.Elementwise | marks.Mark | host.HostOp
    listed = {*preconditions._ALWAYS_SAFE, *preconditions._RULES}
    kinds = (x for x in DIALECTS["graph"].values() if not (isinstance(x, general) or x.regions))
    assert {kind.name for kind in kinds if kind not in listed} == {
        *("func.return", "graph.yield", "graph.bind"),
        *("graph.callback", "graph.lstm_steps"),
    }


@pytest.mark.parametrize("subject", [models.element, models.recurrence, models.taped])
def test_what_a_graph_checks_or_implies_is_not_checked_again(subject, tmp_path):
    # The one is on the length of the input.
    assert added_checks(models.save(subject, tmp_path / "m")) == [0]


@pytest.mark.slow
@pytest.mark.parametrize("subject", models.SUBJECTS)
def test_an_unedited_graph_gives_the_same_results_and_errors(subject, tmp_path):
    def outcome(function, size, at):
        try:
            results = function(fenced(X[:size], at_end=True), np.array(at))
            return gk.nest.map_structure(np.asarray, results)
        except (ValueError, IndexError, gk.TraceError) as error:
            return type(error).__name__, str(error).partition("\n")[0].rpartition(": ")[2]

    original = gk.function(subject, [gk.TensorSpec([None]), gk.TensorSpec([3], np.int64)])
    loaded = gk.saved_model.load(models.save(subject, tmp_path / "m"))
    for size in 0, 1, 7, 12:
        for at in [2, 3, 1], [0, 0, 0], [-1, 40, -2], [9, 2, -3]:
            assert_same(outcome(loaded, size, at), outcome(original, size, at), atol=1e-5)
