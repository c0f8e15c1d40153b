"""Unknown sizes: what is checked at run time, and what is proved so that it need not be."""

import itertools

import numpy as np
import pytest
from ops.harness import outcome

import graphkiln as gk
from graphkiln.frontend.facts import Facts
from graphkiln.ir.sizes import evaluate, maximum, minimum, symbol
from support.compare import assert_same

VECTOR = gk.TensorSpec([None], np.float64)


def count_of(name, function, *specs):
    return (
        gk.function(function).get_concrete_function(*specs).dump("graph").count(f'"graph.{name}"')
    )


def test_three_unknown_sizes_broadcast_as_in_numpy():
    def chain(x, y, z):
        return (x + y) * x - z + y

    compiled = gk.function(chain, input_signature=[VECTOR] * 3)
    for sizes in itertools.product((0, 1, 2, 9), repeat=3):
        args = [np.arange(size) + 2.0 for size in sizes]
        if isinstance(expected := outcome(chain, *args), ValueError):
            with pytest.raises(ValueError, match="could not be broadcast"):
                compiled(*args)
        else:
            assert_same(compiled(*args), expected)


def test_a_chain_of_ops_checks_a_broadcast_once():
    def chain(x, y):
        for _ in range(3):
            y = x * y + x
        return y

    assert count_of("check", chain, VECTOR, VECTOR) == count_of("check", np.add, VECTOR, VECTOR) > 0


def test_the_shifted_slices_of_a_stencil_have_one_size():
    def stencil(x):
        return x[2:] + x[1:-1] + x[:-2] + x[1:][1:]

    assert count_of("check", stencil, VECTOR) == 0


def test_indices_that_a_loop_keeps_in_range_are_not_checked():
    def sweep(a):
        n = len(a)
        for i in range(1, n):
            for j in range(i):
                a[i, j] += a[i - 1, : j + 1] @ a[: j + 1, n - 1 - j]

    def one_too_far(a):
        for i in range(len(a)):
            a[i + 1, 0] = 1

    square = gk.TensorSpec(["n", "n"])
    assert count_of("check", sweep, square) == 0
    assert count_of("check", one_too_far, square) == 1


def test_an_element_of_a_row_is_written_by_one_update():
    def write(a, i):
        a[i][1] = 2

    specs = gk.TensorSpec([4, 4]), gk.TensorSpec([], np.int64)
    assert (count_of("update", write, *specs), count_of("slice", write, *specs)) == (1, 0)


BOUNDS = (None, 0, 2, -1, -3)


@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_every_slice_of_an_unknown_size(step):
    def slices(x):
        return [x[start:stop:step].sum() for start in BOUNDS for stop in BOUNDS]

    compiled = gk.function(slices, input_signature=[VECTOR])
    for size in range(7):
        assert_same(compiled(2.0 ** np.arange(size)), slices(2.0 ** np.arange(size)))


def test_every_slice_with_run_time_bounds():
    def cut(x, bounds):
        return x[bounds[0] : bounds[1] : bounds[2]] + 0

    compiled, x = gk.function(cut), np.arange(4)
    ends = (*range(-5, 6), 2**63 - 1, -(2**63))
    for bounds in itertools.product(ends, ends, (1, 3, -1, -2, 2**63 - 1, -(2**63))):
        assert_same(compiled(x, np.array(bounds)), cut(x, bounds))


def test_what_facts_prove_holds_for_all_small_values():
    rng, names = np.random.default_rng(0), ("i", "j", "n")
    i, j, n = map(symbol, names)
    atoms = [i, j, n, i * n, maximum(n - 2, 0), minimum(i, j), n // 2, (i + 1) // 3]
    points = [dict(zip(names, p, strict=True)) for p in itertools.product(range(5), repeat=3)]
    values = np.array([[evaluate(atom, point) for point in points] for atom in atoms])

    def random_size():
        first, second = rng.integers(len(atoms), size=2)
        scale, shift = int(rng.integers(1, 3)), int(rng.integers(-2, 2))
        holds = values[first] - scale * values[second] + shift >= 0
        return atoms[first] - scale * atoms[second] + shift, holds

    proofs = 0
    for _ in range(150):
        facts, possible = Facts(), True
        for size, holds in (random_size(), random_size()):
            facts.assume(size)
            possible = possible & holds
        for size, holds in (random_size() for _ in range(8)):
            if facts.proves(size):
                proofs += 1
                assert holds[possible].all(), size
    assert proofs > 100


def test_a_reshape_to_sizes_whose_product_wraps_around_is_refused():
    specs = VECTOR, gk.TensorSpec([2], np.int64)
    reshape = gk.function(lambda x, sizes: x.reshape(sizes[0], sizes[1]).sum(), specs)
    assert reshape(np.ones(6), [2, 3]) == 6
    with pytest.raises(ValueError, match="cannot reshape"):
        reshape(np.ones(0), [2**32, 2**32])


def test_a_slice_up_to_a_length_broadcasts_to_that_length():
    table = np.arange(4.0)
    add = gk.function(lambda x: x + table[: len(x)], [VECTOR])
    graph = add.get_concrete_function().dump("graph")
    assert "min(" not in graph[graph.index('"graph.add"') :]
    for length in (0, 1, 4):
        assert_same(add(np.ones(length)), 1 + table[:length])
    with pytest.raises(ValueError, match="broadcast"):
        add(np.ones(5))
