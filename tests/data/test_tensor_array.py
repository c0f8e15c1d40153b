"""`gk.TensorArray`, inside and outside functions."""

import ctypes

import numpy as np
import pytest

import graphkiln as gk
from support.tensors import check_both, plain

TensorArray, c, errors = gk.TensorArray, gk.constant, gk.errors


def running_sums(x):
    states, state = TensorArray(gk.float32, size=x.shape[0]), gk.zeros(x.shape[1:])
    for t in gk.range(x.shape[0]):
        state += x[t]
        states = states.write(t, state * state)
    return states.stack()


X = np.arange(60, dtype=np.float32).reshape(20, 3)


def test_a_loop_fills_one_of_a_fixed_size():
    compiled = check_both(running_sums, X, gives=(X.cumsum(0) ** 2).tolist())
    assert compiled.get_concrete_function(X).structured_outputs == gk.TensorSpec([20, 3])
    any_size = compiled.get_concrete_function(gk.TensorSpec([None, None]))
    assert plain(any_size(X[:2, :2])) == [[0, 1], [9, 25]]


def test_each_method():
    def use(x, i):
        empty = TensorArray(gk.int32, size=4)
        first = empty.unstack(x)
        second = first.write(i, [9, 9])
        third = first.scatter([3, i - 1], x)
        return (
            *(first.stack(), second.concat(), third.gather([3, 0, i]), second.read(i)),
            *(empty.size(), empty.write(i, 5).stack()),
        )

    gives = (
        *([[1, 2], [3, 4], [0, 0], [0, 0]], [1, 2, 9, 9, 0, 0, 0, 0], [[1, 2], [3, 4], [3, 4]]),
        *([9, 9], 4, [0, 5, 0, 0]),
    )
    check_both(use, c([[1, 2], [3, 4]]), c(1), gives=gives)


def test_it_grows_in_a_while_loop_and_under_a_condition():
    def odd_steps(n):
        seen = TensorArray(gk.int64, size=0, dynamic_size=True)
        while n != 1:
            if n % 2:
                seen = seen.write(seen.size(), n)
            n = 3 * n + 1 if n % 2 else n // 2
        return seen.stack(), seen.size()

    compiled = check_both(odd_steps, np.int64(7), gives=([7, 11, 17, 13, 5], 5))
    assert plain(compiled(np.int64(8))) == ([], 0)


@pytest.mark.parametrize("grows", [False, True])
def test_writes_are_in_place(grows):
    """If each write copied the array, this would not end."""

    @gk.function
    def fibonacci(n):
        numbers = TensorArray(gk.int64, 0 if grows else n, grows).write(0, 0).write(1, 1)
        for i in range(2, n):
            numbers = numbers.write(i, (numbers.read(i - 1) + numbers.read(i - 2)) % 10)
        return numbers.read(n - 1)

    # The last digits repeat every 60 numbers.
    assert fibonacci(np.int64(60 * 50_000 + 8)) == 3


def test_elements_of_different_lengths_and_strings():
    def collect(dataset):
        rows = TensorArray(gk.int64, 0, True, infer_shape=False)
        words = TensorArray(gk.string, 0, True)
        for i, batch in enumerate(dataset):
            rows, words = rows.write(i, batch), words.write(i, gk.as_string(batch[-1] ** 3))
        return rows.concat(), rows.read(2), rows.gather([1, 0]), words.stack()

    gives = ([0, 1, 2, 3, 4], [4], [[2, 3], [0, 1]], [b"1", b"27", b"64"])
    check_both(collect, gk.data.Dataset.range(5).batch(2), gives=gives)


def test_while_loop_and_passing_in_and_out():
    def extended(array, n):
        body = lambda i, array: (i + 1, array.write(i, array.read(i - 1) * 2))  # noqa: E731
        return gk.while_loop(lambda i, _: i < n, body, (array.size(), array))[1]

    start = TensorArray(gk.float32, 0, dynamic_size=True).write(0, [1.0, 3.0])
    for run in (extended, gk.function(extended)):
        assert plain(run(run(start, c(2)), c(3)).stack()) == [[1, 3], [2, 6], [4, 12]]
    assert start.size() == 1


@pytest.mark.parametrize("grows", [False, True])
def test_gradients(grows):
    def gradient(x):
        with gk.GradientTape() as tape:
            tape.watch(x)
            squares = TensorArray(gk.float32, 0 if grows else 20, grows)
            for t in gk.range(20):
                squares = squares.write(t, x[t] * x[t])
            loss = gk.reduce_sum(squares.write(0, x[0]).stack())
        return tape.gradient(loss, x)

    check_both(gradient, c(X), gives=[[1, 1, 1], *(2 * X[1:]).tolist()])


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (lambda i: TensorArray(gk.int32, 2).write(i, 1), errors.OutOfRangeError),
        (lambda i: TensorArray(gk.int32, 0, True).write(0, 1).read(-i), errors.OutOfRangeError),
        (lambda i: TensorArray(gk.int32, 3).read(i), errors.InvalidArgumentError),
        (lambda i: TensorArray(gk.int32, 3).write(0, [1]).write(1, gk.range(i)), ValueError),
        (lambda i: TensorArray(gk.int32, 3, element_shape=[2]).write(i, 1), ValueError),
        (lambda i: TensorArray(gk.float32, 3).write(0, i), ValueError),
        (
            lambda i: (
                TensorArray(gk.int32, 2, element_shape=[None])
                .write(0, [1])
                .write(1, gk.range(i))
                .stack()
            ),
            errors.InvalidArgumentError,
        ),
    ],
)
def test_mistakes_raise_the_same_compiled(wrong, error):
    for run in (wrong, gk.function(wrong)):
        with pytest.raises(error):
            run(c(2))


@pytest.mark.slow
def test_one_of_a_static_size_is_exported(tmp_path):
    gk.export(gk.function(running_sums).get_concrete_function(X), tmp_path / "sums.so")
    library, result = ctypes.CDLL(str(tmp_path / "sums.so")), np.empty_like(X)
    workspace = np.empty(library.running_sums_workspace_bytes() + 64, np.uint8)
    addresses = (X.ctypes.data, result.ctypes.data, -(-workspace.ctypes.data // 64) * 64)
    assert library.running_sums(*map(ctypes.c_void_p, addresses)) == 0
    np.testing.assert_array_equal(result, X.cumsum(0) ** 2)


def test_a_loop_that_writes_nothing_leaves_the_shape_unknown():
    def fill(n, shape):
        array = gk.TensorArray(gk.int32, n, element_shape=shape)
        for k in gk.range(n):
            array = array.write(k, [k, k])
        return array.stack()

    compiled, none = gk.function(fill), gk.constant(0)
    assert compiled(none, [2]).shape == fill(none, [2]).shape == (0, 2)
    with pytest.raises(gk.errors.InvalidArgumentError, match="element_shape"):
        compiled(none, None)


def test_tensors_in_a_list_that_a_loop_fills_are_joined():
    def join(n):
        rows = []
        for k in gk.range(n):
            rows.append(gk.stack([k, 2 * k]))
        return gk.stack(rows, axis=1), gk.concat(values=rows, axis=0), gk.add_n(rows)

    found = [x.tolist() for x in gk.function(join)(gk.constant(3))]
    assert found == [[[0, 1, 2], [0, 2, 4]], [0, 0, 1, 2, 2, 4], [3, 6]]
