"""`Tensor` itself: its dtype rules, NumPy's protocols and immutability."""

import copy
import pickle

import numpy as np
import pytest

import graphkiln as gk

either_way = pytest.mark.parametrize("run", [lambda f: f, gk.function], ids=["eager", "compiled"])


def assert_tensor(tensor, values, dtype):
    assert type(tensor) is gk.Tensor
    assert (tensor.dtype, tensor.numpy().tolist()) == (dtype, values)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, gk.int32),
        (2**31, gk.int64),
        ([1, 2.5], gk.float32),
        (True, gk.bool),
        ([], gk.float32),
        (range(3), gk.int32),
        (1j, gk.complex128),
        (np.float64(1), gk.float64),
        ([np.uint8(1), 2], gk.uint8),
        (np.ones(2, ">i2"), gk.int16),
    ],
)
def test_dtype_of_a_constant(value, dtype):
    assert_tensor(gk.constant(value), np.array(value).tolist(), dtype)


@either_way
def test_dtypes_of_mixed_operands(run):
    def mix(single, whole, doubles, longs):
        return [
            (single * doubles, gk.float32),
            (doubles * single, gk.float32),
            (np.float64(2) * single, gk.float32),
            (single * longs, gk.float32),
            (np.multiply(single, doubles), gk.float32),
            (np.where(True, single * 2, doubles), gk.float32),
            (whole * longs, gk.int32),
            (whole * [2], gk.int32),
            (gk.multiply(doubles, 1), gk.float64),
            # TensorFlow refuses these, or would cut the fraction off.
            (whole * 2.0, gk.float64),
            (whole * doubles, gk.float64),
            (whole * (single * 2), gk.float64),
            (gk.constant(doubles) * single, gk.float64),
        ]

    for result, dtype in run(mix)(gk.constant([1.0]), gk.constant([1]), np.r_[2.0], np.r_[2]):
        assert_tensor(result, [2], dtype)


@either_way
def test_operators_and_indexing(run):
    def compute(x, ids):
        y = x + 0
        y += 1
        bits = (ids << 2 | 1) & ~ids ^ 8
        return [y, 2**x - x / 2, 7 // y % 2, x @ x.T, -abs(x), bits, x[ids, ::-1], x[x > 1], x <= 2]

    x, ids = np.array([[1.0, 2], [3, 0]]), np.array([1, 0, 1])
    results = run(compute)(gk.constant(x), gk.constant(ids))
    for result, expected in zip(results, compute(x, ids), strict=True):
        assert_tensor(result, expected.tolist(), expected.dtype)


@either_way
def test_numpy_functions_and_methods_give_tensors(run):
    def compute(x):
        first, second = np.split(x, 2)
        return np.sum(x), x.max(axis=0), np.add.reduce(x), np.concatenate([second, first]), *x

    results = run(compute)(gk.constant([1.0, 2.0]))
    for result, expected in zip(results, [3, 2, 3, [2, 1], 1, 2], strict=True):
        assert_tensor(result, expected, gk.float32)


@either_way
def test_a_tensor_does_not_follow_the_array_it_came_from(run):
    def compute(array):
        views = np.broadcast_arrays(gk.constant(0.0), array)
        made = [gk.constant(array), gk.reshape(array, [2]), gk.einsum("i->i", array), views[1]]
        made += [gk.convert_to_tensor(array), gk.cast(array, gk.float64), gk.add_n([array])]
        array += 1
        return made

    array = np.array([1.0, 2.0])
    made = run(compute)(array)
    array[:] = 9
    for tensor in made:
        assert_tensor(tensor, [1, 2], gk.float64)


@either_way
def test_numpy_gives_a_copy(run):
    def compute(tensor):
        array = tensor.numpy()
        array[0] = 5
        return tensor, array, tensor[0].numpy()

    tensor, array, scalar = run(compute)(gk.constant([1, 2]))
    assert_tensor(tensor, [1, 2], gk.int32)
    assert (type(array), array.tolist(), type(scalar)) == (np.ndarray, [5, 2], np.int32)


@either_way
@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda t: t.__setitem__(0, 5), TypeError),
        (lambda t: np.add(t, 1, out=t), TypeError),
        (lambda t: np.add.at(t, [0], 1), TypeError),
        (lambda t: np.copyto(t, 5), TypeError),
        (lambda t: np.cumsum(t, 0, None, t), ValueError),
        (lambda t: np.asarray(t).fill(5), ValueError),
    ],
)
def test_writes_are_refused(run, write, error):
    tensor = gk.constant([1, 2])
    with pytest.raises(error):
        run(write)(tensor)
    assert_tensor(tensor, [1, 2], gk.int32)


def test_exported_memory_cannot_change_a_tensor():
    tensor = gk.constant([1, 2])
    exported = np.from_dlpack(tensor)
    assert exported.tolist() == [1, 2]
    assert not np.shares_memory(exported, np.asarray(tensor))
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(tensor).setflags(write=True)


def test_an_array_accumulates_tensors_in_its_own_precision():
    total = np.array([1 + 2.0**-40])
    total += gk.constant([1.0])
    assert (type(total), total[0]) == (np.ndarray, 2 + 2.0**-40)


def test_python_protocols():
    tensor = gk.constant([[1, 2], [3, 4]])
    assert tensor.shape == [2, 2] == tensor.shape.as_list()
    assert (len(tensor), int(tensor[1, 0]), "abc"[tensor[0, 0]]) == (2, 3, "b")
    assert (3 in tensor, 5 in tensor, tensor == "text") == (True, False, False)
    assert f"{gk.constant(0.25):.1%}" == "25.0%"
    assert repr(tensor[0, 1]) == "<gk.Tensor: shape=(), dtype=int32, numpy=2>"
    assert str(tensor[0]) == "gk.Tensor([1 2], shape=(2,), dtype=int32)"
    for twin in (pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor)):
        assert_tensor(twin, [[1, 2], [3, 4]], gk.int32)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: gk.constant([1, "text"]), TypeError, "cannot be made from a str"),
        (lambda: gk.constant([1, None]), TypeError, "cannot be made from a NoneType"),
        (lambda: gk.constant(1.5, gk.int32), TypeError, "gk.cast"),
        (lambda: gk.constant(300, gk.uint8), OverflowError, "300"),
        (lambda: gk.convert_to_tensor(gk.constant(1), gk.float32), ValueError, "gk.cast"),
        (lambda: gk.range(0, 1, 0.0), ValueError, "step"),
        (lambda: gk.split([1, 2, 3], [1, 1]), ValueError, "add up"),
        (lambda: gk.split([1, 2, 3], [4, -1]), ValueError, "do not fit"),
        (lambda: gk.tile([1, 2], [1, 2]), ValueError, "rank 1"),
        (lambda: gk.gather([1, 2], 2), IndexError, "out of bounds"),
    ],
)
def test_mistakes_name_their_cause(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_constructors_take_sizes_known_at_run_time():
    @gk.function(input_signature=[gk.TensorSpec([None, 2], gk.float32)])
    def compute(x):
        n = gk.shape(x)[0]
        diagonal = gk.matmul(gk.eye(n), x + gk.zeros(gk.shape(x)))
        return gk.reshape(diagonal, [n * 2]), gk.range(n) + gk.fill([n], 10)

    for n in (0, 3):
        flat, counted = compute(gk.ones([n, 2]))
        assert_tensor(flat, [1] * 2 * n, gk.float32)
        assert_tensor(counted, list(range(10, 10 + n)), gk.int32)


def test_sizes_from_shape_stay_tied_to_the_argument():
    def flatten(x):
        return gk.reshape(x, [gk.shape(x)[0], -1]) + gk.zeros([gk.shape(x)[0], 1])

    concrete = gk.function(flatten).get_concrete_function(gk.TensorSpec(["batch", 2, 3]))
    assert list(map(str, concrete.standalone_module().entry.result_types[0].shape)) == [
        "batch",
        "6",
    ]


def test_constructors_build_no_large_constants():
    def compute(x):
        return x + gk.ones([999, 999]) + gk.eye(999) + gk.one_hot(gk.range(999), 999)

    concrete = gk.function(compute).get_concrete_function(gk.constant(1.0))
    ops = concrete.standalone_module().entry.body.walk()
    assert max(op.attrs["value"].size for op in ops if op.kind.name == "graph.constant") < 999
