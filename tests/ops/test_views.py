"""Arrays share memory exactly when NumPy's do."""

import numpy as np
import pytest
from ops.operands import LAYOUTS

import graphkiln as gk
from support.compare import assert_same

STEPS = [
    lambda x: x.T,
    lambda x: x[1:] if len(x) > 1 else x,
    lambda x: x[..., ::2],
    lambda x: x[::-1],
    lambda x: x[-1] if x.ndim > 1 else x[None],
    lambda x: x[:, None],
    lambda x: x.reshape(-1),
    lambda x: x.reshape(-1, x.shape[-1]),
    lambda x: x.reshape(2, -1) if x.size % 2 == 0 else x,
    lambda x: x.reshape(-1, order="F"),
    lambda x: x.ravel(),
    lambda x: np.moveaxis(x, 0, -1),
    lambda x: np.ascontiguousarray(x),
    lambda x: np.asfortranarray(x),
    lambda x: x * 2,
    lambda x: x + np.zeros(x.shape[-1]),
    lambda x: x.astype(float),
    lambda x: np.zeros_like(x),
    lambda x: x.cumsum(0),
    lambda x: x.sum(0) if x.ndim > 1 else x,
]


def write_through_chain(x, steps):
    """Every array of the chain, after a write to the last."""
    arrays = [x]
    for step in steps:
        arrays += [STEPS[step](arrays[-1])]
    arrays[-1][..., -1:] -= 100
    arrays[-1][(0,) * arrays[-1].ndim] = -7
    return [array + 0 for array in arrays]


@pytest.mark.parametrize(
    "seed", [*range(24), *(pytest.param(n, marks=pytest.mark.full) for n in range(24, 600))]
)
def test_a_write_reaches_the_arrays_that_it_reaches_in_numpy(seed):
    rng = np.random.default_rng(seed)
    steps = tuple(rng.integers(len(STEPS), size=4).tolist())
    compiled = gk.function(write_through_chain)
    for layout in ("contiguous", ("transposed", "strided")[seed % 2]):
        ours, theirs = (LAYOUTS[layout](np.arange(48.0).reshape(4, 2, 6)) for _ in range(2))
        assert_same(compiled(ours, steps), write_through_chain(theirs, steps))
        assert_same(ours, theirs)


def test_a_returned_view_shares_the_memory_of_its_argument():
    def views(x, i):
        return x[i:].reshape(-1)[::3], np.einsum("ii->i", x), x.T[i]

    x = np.arange(16.0).reshape(4, 4)
    results = gk.function(views)(x, np.int64(1))
    x *= 2
    assert_same(results, views(x, 1))


def test_a_write_to_a_read_only_view_raises():
    def write(x):
        np.broadcast_to(x, (2, 3))[0] = 1

    with pytest.raises(ValueError, match="read-only"):
        gk.function(write)(np.ones(3))


def test_a_write_is_refused_where_sharing_depends_on_an_unknown_size():
    def write(x):
        y = x * 2
        y.T.reshape(-1)[0] = 5
        return y

    with pytest.raises(gk.TraceError, match="a view for some sizes"):
        gk.function(write, input_signature=[gk.TensorSpec([None, 3])])(np.ones((1, 3), "f4"))


def test_shape_assignment():
    def regroup(x):
        y = x + 1
        z = y
        y.shape = (3, -1)
        return z

    def regroup_transposed(x):
        (x + 1).T.shape = (6,)

    x = np.arange(6).reshape(2, 3)
    assert_same(gk.function(regroup)(x), regroup(x))
    with pytest.raises(AttributeError, match="Incompatible shape"):
        gk.function(regroup_transposed)(x)


def test_a_function_that_is_not_covered_runs_on_known_arrays_and_may_write_to_them():
    def scaled(x):
        table = np.arange(6.0)
        tail = table[3:]
        table.byteswap(inplace=True)
        table.byteswap(inplace=True)
        table.setfield(2.0, float)
        return x * np.i0(tail)

    assert_same(gk.function(scaled)(np.ones(3)), scaled(np.ones(3)))
