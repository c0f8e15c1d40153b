"""The expected values are the examples in Keras's manual."""

import pytest

import graphkiln as gk

SCORES = [[0.1, 0.6, 0.3], [0.05, 0.95, 0]]
CASES = [
    ("Mean", ([1, 3, 5, 7],), [1, 1, 0, 0], 4, 2),
    ("Sum", ([1, 3, 5, 7],), [1, 1, 0, 0], 16, 4),
    ("Accuracy", ([[1], [2], [3], [4]], [[0], [2], [3], [4]]), [1, 1, 0, 0], 0.75, 0.5),
    ("BinaryAccuracy", ([[1], [1], [0], [0]], [[0.98], [1], [0], [0.6]]), [1, 0, 0, 1], 0.75, 0.5),
    ("CategoricalAccuracy", ([[0, 0, 1], [0, 1, 0]], SCORES), [0.7, 0.3], 0.5, 0.3),
    ("SparseCategoricalAccuracy", ([[2], [1]], SCORES), [0.7, 0.3], 0.5, 0.3),
    ("MeanSquaredError", ([[0, 1], [0, 0]], [[1, 1], [0, 0]]), [1, 0], 0.25, 0.5),
    ("MeanAbsoluteError", ([[0, 1], [0, 0]], [[1, 1], [0, 0]]), [1, 0], 0.25, 0.5),
]


@pytest.mark.parametrize(("name", "args", "weights", "plain", "weighted"), CASES)
def test_metric(name, args, weights, plain, weighted):
    metric = getattr(gk.keras.metrics, name)()
    assert metric.result() == 0

    def both(*tensors):
        metric.reset_state()
        first = metric(*tensors)
        metric.reset_state()
        metric.update_state(*tensors, sample_weight=weights)
        return first, metric.result()

    for run in (both, gk.function(both)):
        assert list(map(float, run(*map(gk.constant, args)))) == pytest.approx([plain, weighted])
