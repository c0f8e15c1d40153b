"""Which signatures may have their requests merged. NumPy on each request alone is the judge."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.serving.endpoint import Endpoint
from graphkiln.serving.errors import RequestError

RNG = np.random.default_rng(0)
W, TABLE = RNG.normal(size=(4, 4)), RNG.normal(size=(5, 4))
SPECS = {"x": gk.TensorSpec([None, 4], np.float64), "i": gk.TensorSpec([None], np.int64)}


def endpoint_of(f):
    function = gk.function(lambda x, i: {"y": f(x, i)})
    return Endpoint(function.get_concrete_function(*SPECS.values()), SPECS)


def request(rows):
    return [RNG.normal(size=(rows, 4)), RNG.integers(0, 5, rows)]


def recurrent(x, i):
    state = x
    for step in gk.range(4):
        state = np.tanh(state @ W + x[:, step, None])
    return state


def written(x, i):
    y = x.copy()
    y[:, 1] = np.cumsum(x, 1)[:, 3]
    return np.concatenate([y, x[:, ::-1]], 1)


def positive_in_all(x, i):
    assert x.sum() > 0
    return x


def until_small(x, i):
    while abs(x).max() > 0.5:
        x = x / 2
    return x


def mixed_late(x, i):
    y = x
    for _ in gk.range(3):
        x, y = y, y - y.max(0)
    return x


def printing(x, i):
    gk.print(x)
    return x


def two_or_more(x, i):
    assert len(x) >= 2
    return x


INDEPENDENT = {
    "layer": lambda x, i: np.exp(x @ W) / np.exp(x @ W).sum(1, keepdims=True),
    "lookup": lambda x, i: TABLE[i] + x,
    "flattened": lambda x, i: (x.reshape(-1, 2) @ W[:2]).reshape(len(x), 8).argmax(1),
    "transposed": lambda x, i: (W @ x.T).T,
    "convolved": lambda x, i: np.asarray(gk.nn.conv1d(x[..., None], W[:2, None], 1, "SAME")),
    "time_major": lambda x, i: (x.T.reshape(-1, 1) @ W[:1] + W[1]).reshape(4, -1, 4).sum(0),
    "recurrent": recurrent,
    "written": written,
}
INTERACTING = {
    "mean": lambda x, i: x - x.mean(0),
    "count": lambda x, i: x / len(x),
    "position": lambda x, i: i + np.arange(len(i)),
    "reversed": lambda x, i: x[::-1],
    "rolled": lambda x, i: np.roll(x, 1, 0),
    "running": lambda x, i: np.cumsum(x, 0),
    "first": lambda x, i: x - x[0],
    "pairs": lambda x, i: (x @ x.T).sum(1),
    "reshuffled": lambda x, i: x.T.reshape(-1, 4),
    "crossed": lambda x, i: (x.T.reshape(-1) + x.reshape(-1)).reshape(-1, 4),
    "regrouped": lambda x, i: x.reshape(4, -1).T,
    "twice": lambda x, i: np.concatenate([x, x]).reshape(-1, 8),
    "picked": lambda x, i: x[i],
    "largest": lambda x, i: i - i.max(),
    "filtered": lambda x, i: x[i > 1],
    "total": lambda x, i: x.sum(),
    "checked": positive_in_all,
    "looped": until_small,
    "mixed_late": mixed_late,
    "printing": printing,
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_merged_requests_get_what_they_would_alone(name):
    f = INDEPENDENT[name]
    endpoint, calls = endpoint_of(f), [request(rows) for rows in (1, 3, 2)]
    assert endpoint.why_alone is None
    assert not any(endpoint.outlook(call).alone for call in calls)
    for call, result in zip(calls, endpoint.run_merged(calls), strict=True):
        np.testing.assert_allclose(result["y"], f(*call), rtol=1e-12)


@pytest.mark.parametrize("name", INTERACTING)
def test_rows_that_interact_are_not_merged(name):
    endpoint = endpoint_of(INTERACTING[name])
    assert endpoint.why_alone
    assert endpoint.outlook(request(2)).alone


def test_a_request_is_alone_if_merging_would_hide_its_failure():
    endpoint = endpoint_of(two_or_more)
    assert [endpoint.outlook(request(rows)).alone for rows in (0, 1, 2)] == [True, True, False]
    assert endpoint.outlook([request(2)[0], request(3)[1]]).alone


def test_a_failure_at_run_time_stays_with_its_request():
    f, calls = INDEPENDENT["lookup"], [request(2) for _ in range(7)]
    calls[4][1][1] = 99
    results = endpoint_of(f).run_merged(calls)
    assert isinstance(error := results.pop(4), RequestError)
    assert "IndexError" in str(error) and "99" in str(error)
    for call, result in zip(calls[:4] + calls[5:], results, strict=True):
        np.testing.assert_array_equal(result["y"], f(*call))
