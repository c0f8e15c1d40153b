import itertools
import operator
import random

import pytest

from graphkiln.ir import sizes
from graphkiln.ir.errors import IRError
from graphkiln.ir.sizes import evaluate, is_nonnegative, parse_size, symbol

n, m = symbol("n"), symbol("m")

OPERATIONS = [
    (lambda x, y: x + y,) * 2,
    (lambda x, y: x - y,) * 2,
    (lambda x, y: x * y,) * 2,
    (sizes.minimum, min),
    (sizes.maximum, max),
    (sizes.floordiv, lambda x, y: x // y if y else 0),
]


def random_size(source, depth):
    """A size, and the same expression on Python's integers."""
    if depth == 0:
        leaf = source.choice(["n", "m", source.randint(-3, 8)])
        return (
            (symbol(leaf), lambda at: at[leaf]) if leaf in ("n", "m") else (leaf, lambda at: leaf)
        )
    (x, plain_x), (y, plain_y) = (random_size(source, source.randrange(depth)) for _ in range(2))
    ours, plain = source.choice(OPERATIONS)
    return ours(x, y), lambda at: plain(plain_x(at), plain_y(at))


def test_simplified_sizes_keep_their_values_and_their_text():
    source = random.Random(0)
    for _ in range(500):
        size, plain = random_size(source, 4)
        assert parse_size(str(size)) == size
        for values in itertools.product([0, 1, 2, 7], repeat=2):
            at = dict(zip("nm", values, strict=True))
            assert evaluate(size, at) == plain(at), size
            assert plain(at) >= 0 or not is_nonnegative(size), size


def test_equal_polynomials_are_one_size():
    assert (n + 1) * (n - 1) == n * n - 1
    assert n * m - m * n == 0
    assert (6 * n + 4) // 3 == 2 * n + 1
    assert sizes.minimum(n + 1, n) == n
    assert sizes.maximum(sizes.minimum(n, m), n) == n


def test_coefficient_and_exact_quotient():
    assert sizes.coefficient(3 * n * m + 2 * n + m, "n") == 3 * m + 2
    assert sizes.exact_quotient(6 * n * m + 3 * n, 3 * n) == 2 * m + 1
    assert sizes.exact_quotient(6 * n + 1, n) is None


@pytest.mark.parametrize("text", ["", "n +", "n ** 2", "1.5", "open('f')", "(" * 5000])
def test_other_text_is_no_size(text):
    with pytest.raises(IRError, match="is not a size"):
        parse_size(text)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod"])
def test_only_integers_become_part_of_a_size(name):
    for operands in (n, 0.5), (0.5, n):
        with pytest.raises(TypeError, match="unsupported operand"):
            getattr(operator, name)(*operands)
