"""Variables, eagerly and compiled."""

import copy
import gc
import pickle
import re
import weakref

import numpy as np
import pytest

import graphkiln as gk
from support.compare import assert_same

both_ways = pytest.mark.parametrize("run", [lambda f: f, gk.function], ids=["eager", "compiled"])


def f32(values):
    return np.array(values, np.float32)


def test_a_variable_copies_its_initial_value_and_takes_the_dtypes_of_tensors():
    source = np.arange(3.0)
    v = gk.Variable(source, name="v")
    source[0] = 9
    assert_same(v.numpy(), np.arange(3.0))
    assert (v.name, v.trainable, v.shape) == ("v", True, [3])
    assert gk.Variable(1.0).dtype == gk.float32
    assert gk.Variable(lambda: [1, 2]).dtype == gk.int32
    assert gk.Variable(1, dtype=gk.float64, trainable=False).dtype == gk.float64
    assert_same(v * 2 + np.sum(v), gk.constant(np.array([3.0, 5, 7])))
    assert_same(gk.convert_to_tensor(v), gk.constant(np.arange(3.0)))


@both_ways
def test_updates_happen_in_order_and_earlier_reads_keep_their_values(run):
    v = gk.Variable([1.0, 2.0, 3.0])

    def update(x):
        before, part = v.read_value(), v[1:]
        added = v.assign_add(x)
        v[0].assign(-1)
        v.assign_sub(gk.identity(before))
        return before, part, added, v + 0

    update = run(update)
    results = update(f32([10, 10, 10]))
    update(f32([5, 5, 5]))
    expected = [1, 2, 3], [2, 3], [11, 12, 13], [-2, 10, 10]
    assert_same(results, tuple(gk.constant(f32(x)) for x in expected))
    assert_same(v.numpy(), f32([1, 5, 5]))


@both_ways
def test_updates_in_branches_and_loops(run):
    evens, last, table = gk.Variable(0), gk.Variable(0), gk.Variable(np.zeros(7, np.int32))

    def collatz(n):
        while n != 1:
            if n % 2 == 0:
                evens.assign_add(1)
                n = n // 2
            else:
                last.assign(n)
                n = 3 * n + 1
            table[n % 7].assign(table[n % 7] + 1)
        (evens if last > 3 else last).assign_add(100)

    run(collatz)(gk.constant(6))
    visited = np.array([3, 10, 5, 16, 8, 4, 2, 1])
    assert (evens.numpy(), last.numpy()) == (106, 5)
    assert_same(table.numpy(), np.bincount(visited % 7, minlength=7).astype(np.int32))


@both_ways
def test_scatters(run):
    v = gk.Variable(np.zeros((3, 2), np.float32))

    def scatter(rows):
        v.scatter_update(gk.IndexedSlices([[1.0, 2.0]], [1]))
        v.scatter_add(gk.IndexedSlices(gk.ones([3, 2]), rows))
        v.scatter_sub([0], [[0.5, 0.5]])
        v.scatter_nd_add([[2, 1], [2, 1]], [10, 20])
        v.scatter_nd_update([[0, 0]], [7])
        v.scatter_nd_sub([[1]], [[1, 1]])
        return gk.tensor_scatter_nd_update(v, [[1, 1]], [9]), gk.scatter_nd([[1], [1]], [2, 3], [3])

    changed, summed = run(scatter)(np.array([2, 0, 2]))
    assert_same(v.numpy(), f32([[7, 0.5], [0, 1], [2, 32]]))
    assert_same(changed.numpy(), f32([[7, 0.5], [0, 9], [2, 32]]))
    assert_same(summed, gk.constant([0, 5, 0]))


def test_one_trace_serves_any_variables_unless_two_become_one():
    @gk.function
    def move(pair, options):
        pair[0].assign_add(options["by"])
        pair[1].assign(pair[1] * 2)
        return pair[0] + pair[1], pair[0]

    a, b, by = gk.Variable(1.0), gk.Variable(10.0), gk.Variable(2.0)
    for _ in range(2):
        total, first = move([a, b], {"by": by})
    assert (total.numpy(), first is a) == (45, True)
    assert move([b, a], {"by": by})[0].numpy() == 52
    assert move.experimental_get_tracing_count() == 1
    assert move([a, a], {"by": by})[0].numpy() == 48
    assert move([a, b], {"by": a})[0].numpy() == 132


def test_a_rebound_variable_and_its_fields_are_never_stale():
    v = gk.Variable(1.0, name="first")
    read = gk.function(lambda: (v + 0, v.name, v.trainable, v.shape))
    read(), read()
    v.trainable = False
    assert read()[1:] == ("first", False, ())
    v = gk.Variable([2, 3], name="second")
    assert_same(read()[:3], (gk.constant([2, 3]), "second", True))


def test_references_are_keys():
    a, b = gk.Variable(1.0), gk.Variable(1.0)
    scales = {a.ref(): 2.0, b.ref(): 3.0}
    scaled = gk.function(lambda v: v * scales[v.ref()])
    assert [scaled(v).numpy() for v in (a, b, a)] == [2, 3, 2]
    assert gk.function(lambda: sum(key.deref() for key in scales))().numpy() == 2
    with pytest.raises(TypeError, match="unhashable"):
        hash(a)


def test_an_update_copies_no_weights():
    w = gk.Variable(np.ones((64, 64), np.float32))

    @gk.function
    def step(gradient, n):
        for _ in range(n):
            if gradient[0, 0] > 0:
                w.assign_sub(0.5 * gradient)
            w[3].assign(0.0)

    ones = np.ones((64, 64), np.float32)
    kernels = step.get_concrete_function(ones, np.int64(3)).dump("kernel")
    assert not re.search(r"kernel\.alloc", kernels)
    step(ones, np.int64(3))
    assert (w[0, 0].numpy(), w[3, 0].numpy()) == (-0.5, 0)


@both_ways
@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda v: v.assign([1.0, 2.0, 3.0]), ValueError),
        (lambda v: v.assign_add(1.0), ValueError),
        (lambda v: v.assign(gk.constant([1, 2])), TypeError),
        (lambda v: v.assign_sub(gk.zeros([2], gk.float64)), ValueError),
        (lambda v: v.assign([None, None]), TypeError),
        (lambda v: v[:1].assign([1.0, 2.0]), ValueError),
        (lambda v: v.scatter_add([0], [1.0, 2.0]), ValueError),
        (lambda v: v.scatter_nd_add([[0, 0]], [1.0]), ValueError),
        (lambda v: v.__setitem__(0, 1.0), TypeError),
        (lambda v: v.__iadd__(1.0), RuntimeError),
    ],
)
def test_a_bad_update_names_the_variable_and_changes_nothing(run, change, error):
    v = gk.Variable([4.0, 5.0], name="weights")
    with pytest.raises(error, match="'weights'"):
        run(change)(v)
    assert_same(v.numpy(), f32([4, 5]))


def test_a_wrong_size_at_run_time_keeps_only_earlier_updates():
    calls, v = gk.Variable(0), gk.Variable([4.0, 5.0], name="w{0}")

    @gk.function(input_signature=[gk.TensorSpec([None])])
    def store(x):
        calls.assign_add(1)
        v.assign(x)

    store([1.0, 2.0])
    with pytest.raises(ValueError, match=r"'w\{0\}' needs a value of shape \(2,\)"):
        store([7.0])
    assert (calls.numpy(), v.numpy().tolist()) == (2, [1, 2])


def test_copies_are_independent():
    v = gk.Variable([1, 2], name="v", trainable=False)
    for other in (copy.copy(v), copy.deepcopy(v), pickle.loads(pickle.dumps(v))):
        other.assign_add([1, 1])
        assert (other.name, other.trainable, other.numpy().tolist()) == ("v", False, [2, 3])
    assert v.numpy().tolist() == [1, 2]


def test_an_adopted_array_is_the_memory():
    array = np.zeros(3)
    v = gk.Variable.adopt(array, name="v")
    gk.function(lambda: v.assign([1, 2, 3]))()
    assert array.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="C-contiguous"):
        gk.Variable.adopt(array[::2])


def test_a_trace_keeps_no_argument_alive():
    bump, v = gk.function(lambda v: v.assign_add(1)), gk.Variable(0)
    bump(v)
    reference = weakref.ref(v)
    del v
    gc.collect()
    assert reference() is None


def test_python_code_inside_a_call_may_update_only_variables_that_the_call_does_not_use():
    used, other = gk.Variable(1.0, name="used"), gk.Variable(0.0)

    @gk.function
    def around(target):
        before = used.assign_add(1)
        gk.numpy_function(lambda: target.assign(10 * used), [], [])
        return before + used

    assert (around(other).numpy(), other.numpy()) == (4, 20)
    with pytest.raises(gk.TraceError, match="'used' is updated by the Python function"):
        around(used)
    assert used.assign_add(1).numpy() == 4


def test_updates_chain():
    v = gk.Variable([1, 2])

    def chain():
        return v.assign([5, 6]).assign_add([2, 2]).assign_sub([1, 0])

    for run in (chain, gk.function(chain)):
        assert run().tolist() == v.numpy().tolist() == [6, 8]
    assert (v.sparse_read([1]).tolist(), v.gather_nd([[0]]).tolist()) == ([8], [6])
