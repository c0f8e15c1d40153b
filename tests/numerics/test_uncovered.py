"""Functions that are not in the op set are traced, where NumPy writes them in Python."""

import numpy as np
import pytest
from numpy.polynomial import chebyshev, legendre, polynomial

import graphkiln as gk
from support.compare import assert_same

X = np.array([0.5, 1.25, 3.0, 0.75])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.geomspace(x[0], x[2], 5),
        lambda x: np.i0(x * 4),
        lambda x: (np.polyint(x), np.polyadd(x, x[1:]), np.polydiv(x, x[2:])),
        lambda x: np.real_if_close(x + 1j * np.maximum(x, 0)),
        lambda x: np.emath.sqrt(x),
        lambda x: polynomial.polyval(x, x[::-1]),
        lambda x: chebyshev.chebval(x, chebyshev.chebder(x)),
        lambda x: legendre.legvander(x, 3),
    ],
)
def test_they_give_what_numpy_gives(function):
    compiled = gk.function(function)
    for x in (X, -X):
        assert_same(compiled(x), function(x), rtol=1e-13)


def test_their_errors_keep_their_type():
    compiled = gk.function(lambda x: np.geomspace(x[0], x[1], 3))
    compiled(X)
    with pytest.raises(ValueError, match="cannot include zero"):
        compiled(X * 0)


def test_a_refusal_names_the_function_that_was_called():
    with pytest.raises(gk.TraceError, match=r"np\.linalg\.eigvals cannot be compiled") as caught:
        gk.function(lambda x: np.linalg.eigvals(np.diag(x)))(X)
    assert caught.value.location.file == __file__


@pytest.mark.parametrize("name", ["erf", "erfc", "expit", "ndtr"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_special_functions_of_scipy(name, dtype):
    function = getattr(pytest.importorskip("scipy.special"), name)
    x = np.linspace(-6, 6, 49).astype(dtype)
    assert_same(gk.function(lambda x: function(x))(x), function(x), ulps=64)
