"""Errors name the user's line, the cause and a way out."""

import pickle

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.frontend.errors import is_refusal

X = np.ones((2, 3), np.float32)


def raised_by(function, kind, *args, **options):
    with pytest.raises(kind) as caught:
        gk.function(function, **options)(*args)
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(caught.value)
    return caught.value


@pytest.mark.parametrize(
    ("kind", "text", "function"),
    [
        (ValueError, "(2,3) (3,2)", lambda x: x + x.T),
        (ValueError, "(2,3) and (2,3)", lambda x: x @ x),
        (ValueError, "size 6 into shape (4,-1)", lambda x: x.reshape(4, -1)),
        (ValueError, "no identity", lambda x: x[:0].max()),
        (ValueError, "(2,3) (2,3)", lambda x: np.einsum("ij,jk", x, x)),
        (TypeError, "float32 and int", lambda x: x & 1),
        (TypeError, "boolean subtract", lambda x: (x > 0) - (x > 1)),
        (IndexError, "index 5 is out of bounds for axis 1 with size 3", lambda x: x[0, 5]),
        (np.exceptions.AxisError, "axis 2", lambda x: x.sum(2)),
        (OverflowError, "300 out of bounds for uint8", lambda x: x.astype(np.uint8) + 300),
        (MemoryError, "Unable to allocate", lambda x: np.zeros(2**50) + x[0, 0]),
    ],
)
def test_what_numpy_raises_keeps_its_type(kind, text, function):
    with pytest.raises(kind):
        function(X)
    error = raised_by(function, kind, X)
    assert text in str(error)
    assert isinstance(error, gk.TraceError)
    assert not is_refusal(error)
    assert isinstance(pickle.loads(pickle.dumps(error)), kind)


@pytest.mark.parametrize(
    ("kind", "text", "function"),
    [
        (IndexError, "index -4 is out of bounds for axis 1 with size 3", lambda x, n: x[0, n]),
        (IndexError, "index -4 is out of bounds", lambda x, n: x[np.array([0, n])]),
        (ValueError, "negative dimensions", lambda x, n: np.zeros(n)),
        (ValueError, "negative integer powers", lambda x, n: np.arange(3) ** n),
        (ValueError, "a size of 2 meets one of 3", lambda x, n: x + x[0, : n + 6]),
        (MemoryError, "Unable to allocate", lambda x, n: np.ones((-n << 28, -n << 28), bool)),
        (ZeroDivisionError, "zero", lambda x, n: 1 / (int(n) + 4)),
    ],
)
def test_a_check_at_run_time_shows_the_values(kind, text, function):
    assert text in str(raised_by(function, kind, X, np.int64(-4)))


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("np.roots cannot be compiled", lambda x: np.roots(x[0])),
        ("ndarray.tobytes cannot be compiled", lambda x: x.tobytes()),
        ("unexpected keyword argument 'signature'", lambda x: np.add(x, x, signature="ff->f")),
        ("setting the flag writeable", lambda x: setattr((x * 2).flags, "writeable", False)),
        ("dtype object", lambda x: x.astype(object)),
        ("as an axis", lambda x: x.sum(x.argmax())),
        ("as a key of a dict or set", lambda x: {x[0, 0]}),
        ("turned into text", lambda x: len(f"{x[0, 0]:.1f}")),
        ("turned into text", lambda x: str(x.argmax()) == "0"),
    ],
)
def test_what_cannot_be_compiled_is_refused(text, function):
    function(X)
    error = raised_by(function, gk.TraceError, X)
    assert text in str(error)
    assert is_refusal(error)
    assert error.way_out


def test_a_condition_needs_conversion():
    error = raised_by(lambda x: 1 if x[0, 0] else 2, gk.TraceError, X, autograph=False)
    assert "np.where or gk.cond" in error.way_out


def test_a_value_that_is_known_while_tracing_serves_as_a_python_value():
    def pick(x):
        k = np.argmax(np.array([1, 5, 2]) * 2)
        return x.sum(k), ["a", "b"][k], f"{k:02d}"

    assert gk.function(pick)(X)[1:] == ("b", "01")


def test_printing_shows_a_placeholder(capsys):
    def show(x):
        print(f"mean {x.mean():.2f}", x)

    gk.function(show)(X)
    assert "float32[2, 3]" in capsys.readouterr().out


def test_a_traced_value_is_checked_for_the_type_that_it_stands_for():
    def kinds(x):
        values = x, x[0, 0], x.argmax().item(), x.sum().item()
        return [[isinstance(v, k) for k in (np.ndarray, np.floating, int, float)] for v in values]

    assert gk.function(kinds)(X) == kinds(X)


def test_a_check_at_run_time_shows_the_real_shapes_and_a_way_out():
    matrices = [gk.TensorSpec([None, None])] * 2
    error = raised_by(
        lambda x, y: x @ y, ValueError, X, np.ones((4, 5), "f4"), input_signature=matrices
    )
    assert "(2,3) and (4,5)" in error.cause
    assert "Transpose" in error.way_out
