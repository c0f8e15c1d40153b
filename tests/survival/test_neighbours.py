"""Other compilers in the same process, some of which bring an LLVM of their own."""

from importlib import import_module

import numpy as np
import pytest

from support.alone import run_alone

X = np.linspace(0, 1, 200_000)


def with_graphkiln(gk, k):
    return gk.function(lambda x: np.exp(x * k).sum())(X)


def with_numba(numba, k):
    return numba.njit(lambda x: np.exp(x * k).sum())(X)


def with_jax(jax, k):
    return jax.jit(lambda x: jax.numpy.exp(x * k).sum())(X)


def with_tensorflow(tf, k):
    return tf.function(lambda x: tf.reduce_sum(tf.exp(x * k)), jit_compile=True)(X)


def with_torch(torch, k):
    return torch.exp(torch.from_numpy(X) * k).sum()


def take_turns(*names):
    """Each is first used before the next is imported, and again when all have been."""
    for k in 1, 2:
        for name in names:
            total = globals()[f"with_{name}"](import_module(name), k)
            assert float(total) == pytest.approx(np.exp(X * k).sum(), rel=1e-4)
            print(name)


PEERS = ["numba", "jax", "tensorflow", "torch"]
ORDERS = [
    # It shares llvmlite with us, and so LLVM's table of symbols.
    pytest.param(["numba"], marks=pytest.mark.slow),
    *[pytest.param(names, marks=pytest.mark.full) for names in [*zip(PEERS[1:]), PEERS]],
]


@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("peers", ORDERS, ids="-".join)
def test_in_either_order(peers, first):
    names = ["graphkiln", *peers] if first else [*peers, "graphkiln"]
    assert run_alone(take_turns, *names).split() == names * 2
