"""GradientTape as TensorFlow documents it, eagerly and in a decorated function."""

import threading

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.frontend.gradients import replay
from graphkiln.frontend.tensor.tensor import unwrap


@pytest.fixture(params=["eager", "traced"])
def run(request):
    def call(function, *args):
        return (gk.function(function) if request.param == "traced" else function)(*args)

    return call


def check(actual, expected):
    if expected is None:
        assert actual is None
    elif type(actual) in (tuple, list):
        for pair in zip(actual, expected, strict=True):
            check(*pair)
    else:
        assert type(actual) is gk.Tensor
        assert actual.shape == np.shape(expected)
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-5, atol=1e-6)


def test_only_watched_tensors_and_trainable_variables_get_gradients(run):
    trainable, frozen = gk.Variable(2.0), gk.Variable(5.0, trainable=False)

    def f():
        watched, twin = gk.constant(3.0), gk.constant(3.0)
        with gk.GradientTape() as tape:
            tape.watch(watched)
            y = 2.0**watched * twin * trainable * frozen
        assert [x is trainable for x in tape.watched_variables()] == [True]
        return tape.gradient(y, [watched, twin, trainable, frozen])

    check(run(f), [240 * np.log(2), None, 120, None])


def test_a_target_that_is_no_scalar_is_summed_or_weighted(run):
    def f(x):
        with gk.GradientTape(persistent=True) as tape:
            tape.watch({"x": x})
            y, z = x * x, gk.reduce_sum(x)
        return [
            tape.gradient(y, {"x": x})["x"],
            tape.gradient([y, z], x),
            tape.gradient(y, x, output_gradients=gk.constant([1.0, 10.0])),
            tape.gradient([y, z], x, [np.array([0.0, 1.0]), None]),
            tape.gradient(x, x),
        ]

    check(run(f, gk.constant([1.0, 2.0])), [[2, 4], [3, 5], [2, 40], [1, 5], [1, 1]])


def test_what_happens_outside_the_recording_is_constant(run):
    v = gk.Variable([1.0, 2.0])

    def f(x):
        early, copy = v.read_value(), gk.identity(x)
        with gk.GradientTape(persistent=True) as tape:
            before_watch = x[0]
            tape.watch(x)
            with tape.stop_recording():
                paused, same = x[1], gk.identity(x)
            y = gk.reduce_sum(x * copy * same + early * v) + before_watch * paused * x[1]
        later = y * y
        return [*tape.gradient(y, [x, v]), tape.gradient(later, x), tape.gradient(x[0], x)]

    check(run(f, gk.constant([3.0, 4.0])), [[9, 28], [1, 2], None, None])


def test_a_tensor_that_becomes_an_array_is_constant(run):
    def f(x):
        with gk.GradientTape() as tape:
            tape.watch(x)
            filled, added = np.zeros(2, np.float32), np.zeros(2, np.float32)
            filled[:] = x
            added += x
            y = x * (x.numpy() + np.asarray(x) + float(x[0]) + x[1].item() + filled + added)
        return tape.gradient(y, x)

    check(run(f, gk.constant([1.0, 2.0])), [7, 11])


def test_an_intermediate_tensor_is_a_source(run):
    def f(x):
        with gk.GradientTape() as tape:
            tape.watch(x)
            y = x * 2
            same, part = gk.identity(y), y[1:]
            z = gk.reduce_sum(y * y) + gk.reduce_sum(same) + 10 * part[0]
        return tape.gradient(z, [x, y, same, part])

    check(run(f, gk.constant([1.0, 2.0])), [[10, 38], [5, 19], [1, 1], [10]])


def test_one_tensor_that_arrives_twice(run):
    def f(a, b):
        with gk.GradientTape() as tape:
            tape.watch(a)
            y = a * b
        return tape.gradient(y, a)

    x, twice = gk.constant(2.0), gk.function(f)
    check(run(f, x, x), 4)
    check([twice(x, gk.constant(2.0)), twice(x, x), twice(x, gk.constant(2.0))], [2, 4, 2])


def test_unconnected_sources(run):
    unused = gk.Variable([1.0, 2.0])

    def f(x):
        with gk.GradientTape(persistent=True) as tape:
            tape.watch([x, unused])
            y = gk.stop_gradient(x) * gk.cast(gk.cast(x, gk.int32), gk.float32)
        zeros = tape.gradient(y, [x, unused], unconnected_gradients=gk.UnconnectedGradients.ZERO)
        return [tape.gradient(y, [x, unused]), zeros]

    check(run(f, gk.constant(1.5)), [[None, None], [0, [0, 0]]])


def test_variables_can_be_left_unwatched(run):
    first, second = gk.Variable(2.0), gk.Variable(3.0)

    def f():
        with gk.GradientTape(watch_accessed_variables=False) as tape:
            before = second * 1
            tape.watch(second)
            y = first * second * before
        return tape.gradient(y, [first, second])

    check(run(f), [None, 6])


def test_reset_forgets(run):
    v = gk.Variable(3.0)

    def f():
        with gk.GradientTape() as tape:
            y = v * v
            tape.reset()
            y = y * v
        return tape.gradient(y, v)

    check(run(f), 9)


def test_a_tape_that_is_not_persistent_is_used_once(run):
    def f(x):
        with gk.GradientTape() as tape:
            tape.watch(x)
            y = x * x
        return tape.gradient(y, x), tape.gradient(y, x)

    with pytest.raises(RuntimeError, match="persistent=True"):
        run(f, gk.constant(1.0))


def test_nested_tapes_give_higher_orders(run):
    v = gk.Variable([0.5, 2.0])

    def f():
        with gk.GradientTape() as outer:
            with gk.GradientTape() as middle:
                with gk.GradientTape() as inner:
                    y = gk.reduce_sum(gk.sin(v) * v)
                first = inner.gradient(y, v)
            second = middle.gradient(first, v)
        return first, second, outer.gradient(second, v)

    x = v.numpy()
    sin, cos = np.sin(x), np.cos(x)
    check(run(f), [sin + x * cos, 2 * cos - x * sin, -3 * sin - x * cos])


def test_variables_read_in_branches_and_loops(run):
    a, b = gk.Variable(1.5), gk.Variable(0.25)

    def f(x):
        with gk.GradientTape() as tape:
            y = x
            while y < 100:
                y = y * a if y < 10 else y * 2 + b
        return tape.gradient(y, [a, b])

    # Six passes multiply by `a`, and four double and add `b`.
    check(run(f, gk.constant(1.0)), [16 * 6 * 1.5**5, 15])


def test_each_read_of_an_assigned_variable_counts_and_the_assignment_does_not(run):
    v = gk.Variable(2.0)

    def f(x, passes):
        with gk.GradientTape() as tape:
            tape.watch(x)
            y = 0
            for _ in range(passes):
                y += v * v
                v.assign_add(x)
        return tape.gradient(y, [v, x])

    check(run(f, gk.constant(1.0), gk.constant(10)), [2 * sum(range(2, 12)), None])
    assert v.numpy() == 12


def test_a_tape_in_each_pass_of_a_training_loop(run):
    v = gk.Variable(0.0)

    def train():
        for _ in range(50):
            with gk.GradientTape() as tape:
                loss = (v - 3) ** 2
            v.assign_sub(0.05 * tape.gradient(loss, v))

    run(train)
    assert v.numpy() == pytest.approx(3 - 3 * 0.9**50)


def test_around_a_loop_over_a_dataset_with_strings_and_a_tensor_array(run):
    v, batches = gk.Variable(2.0), gk.data.Dataset.from_tensor_slices([1.0, 2.0, 3.0]).batch(2)

    def f():
        with gk.GradientTape() as tape:
            terms = gk.TensorArray(gk.float32, size=0, dynamic_size=True)
            for batch in batches:
                terms = terms.write(terms.size(), gk.reduce_sum(batch * v * v))
            y, text = terms.stack(), gk.strings.as_string(v, precision=1)
        return tape.gradient(y, v), text

    grad, text = run(f)
    check(grad, 24)
    assert text.numpy() == b"2.0"


def test_jacobians(run):
    def f(x, weights):
        with gk.GradientTape(persistent=True) as outer:
            outer.watch(x)
            with gk.GradientTape(persistent=True) as tape:
                tape.watch([x, weights])
                y = gk.tanh(x @ weights)
                cubes = gk.reduce_sum(x**3)
            slope = tape.gradient(cubes, x)
        return [
            tape.jacobian(y, x),
            tape.batch_jacobian(y, x),
            tape.jacobian(cubes, [x, weights]),
            outer.jacobian(slope, x),
        ]

    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(2, 3)), rng.normal(size=(3, 4))
    each = np.einsum("bj,ij->bji", 1 - np.tanh(x @ weights) ** 2, weights)
    whole, hessian = np.einsum("bji,bc->bjci", each, np.eye(2)), np.diag(6 * x.ravel())
    expected = [whole, each, [3 * x**2, None], hessian.reshape(2, 3, 2, 3)]
    check(run(f, gk.constant(x), gk.constant(weights)), expected)


def test_numpy_functions_and_methods_on_tensors(run):
    def f(x):
        with gk.GradientTape() as tape:
            tape.watch(x)
            first, second = np.split(np.sort(x.T.reshape(4)), np.array([1]))
            y = sum(first) + 2 * second.sum()
            y += np.linalg.norm(x) + gk.reduce_sum(x[x > 2.5])
        return tape.gradient(y, x)

    x = np.array([[4.0, 2.0], [1.0, 3.0]])
    check(run(f, gk.constant(x)), [[3, 2], [1, 3]] + x / np.linalg.norm(x))


def test_a_gradient_of_an_integer_names_the_variable_and_changes_nothing(run):
    count, weight = gk.Variable(3, name="count"), gk.Variable(2.0)

    def f():
        with gk.GradientTape() as tape:
            y = weight * gk.cast(count, gk.float32)
        try:
            tape.gradient(y, [weight, count])
        except TypeError as error:
            return "'count', which has the dtype int32" in str(error), tape.gradient(y, weight)

    is_named, grad = run(f)
    assert is_named
    check(grad, 3)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda tape, x: tape.watch(np.ones(2)), ValueError, "ndarray.*gk.constant"),
        (lambda tape, x: tape.gradient(x, [x, 1.0]), TypeError, r"sources\[1\] is of type float"),
        (lambda tape, x: tape.gradient(gk.argmax(x), x), TypeError, "of target.*int64"),
        (lambda tape, x: tape.gradient(x, x, gk.ones([3])), ValueError, r"\(3,\).*\(2,\)"),
        (lambda tape, x: tape.gradient([x, x], x, [x]), ValueError, "1 output_gradients.*2"),
        (lambda tape, x: tape.gradient(x, x, None, "nan"), ValueError, '"none" or "zero"'),
        (lambda tape, x: tape.__enter__(), ValueError, "recording already"),
    ],
)
def test_misuse(run, use, error, message):
    def f(x):
        with gk.GradientTape() as tape:
            tape.watch(x)
            use(tape, x)

    with pytest.raises(error, match=message):
        run(f, gk.constant([1.0, 2.0]))


def test_python_code_has_no_gradient(run):
    def f(x):
        with gk.GradientTape() as tape:
            tape.watch(x)
            y = x + gk.numpy_function(np.exp, [x], gk.float32)
        return tape.gradient(y, x)

    with pytest.raises(gk.TraceError, match=r"(?s)call of exp in Python.*custom_gradient"):
        run(f, gk.constant([1.0, 2.0]))


def test_a_tape_does_not_cross_into_a_function():
    x = gk.Variable(1.0)
    with gk.GradientTape() as tape:
        y = x * x
    with pytest.raises(gk.TraceError, match="edge of a decorated function"):
        gk.function(lambda: tape.gradient(y, x))()


def test_a_gradient_inside_a_loop_of_what_earlier_passes_recorded_is_refused():
    @gk.function
    def f(x):
        with gk.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = x
            while y < 100:
                y = y * x + tape.gradient(y * x, x)
        return y

    with pytest.raises(gk.TraceError, match="earlier pass"):
        f(gk.constant(2.0))


def test_an_array_that_changes_later_counts_as_it_was():
    x, array = gk.Variable([1.0, 1.0]), np.array([2.0, 3.0], np.float32)
    with gk.GradientTape() as tape:
        y = x * array + gk.function(lambda: x * array)()
    array[:] = 0
    check(tape.gradient(y, x), [4, 6])


def test_around_a_call_with_effects():
    v, calls, drawn = gk.Variable([1.0, 2.0, 3.0]), gk.Variable(0), []
    rng = np.random.default_rng(0)

    @gk.function
    def noisy(x):
        calls.assign_add(1)
        gk.numpy_function(drawn.append, [x], [])
        noise = rng.normal(size=3)
        y = v * v * x * noise
        v.assign(v * 10)
        return {"y": y, "noise": noise}

    for turn in (1, 2):
        x, before = gk.constant(2.0), v.numpy()
        with gk.GradientTape() as outer:
            with gk.GradientTape() as tape:
                tape.watch(x)
                result = noisy(x * 3)
            by_v, by_x = tape.gradient(result["y"], [v, x])
        noise = result["noise"]
        check([by_v, by_x], [12 * before * noise, 3 * before**2 @ noise])
        check(outer.gradient(by_v, v), 12 * noise)
        assert calls.numpy() == len(drawn) == turn
        check(v.read_value(), before * 10)


def test_around_a_call_the_gradient_sees_the_same_dropout():
    v = gk.Variable(np.ones(64, np.float32))
    dropped, seen = gk.function(lambda: gk.nn.dropout(v, 0.5)), set()
    for _ in range(3):
        with gk.GradientTape() as tape:
            y = dropped()
        check(tape.gradient(y, v), y.numpy())
        seen.add(y.numpy().tobytes())
    assert len(seen) == 3


def test_around_methods_concrete_functions_and_results_of_unknown_size():
    class Model(gk.Module):
        def __init__(self):
            self.scale = gk.Variable(3.0)

        @gk.function(input_signature=[gk.TensorSpec([None], gk.float32)])
        def __call__(self, x):
            powers = [x[x > 0] * self.scale]
            while gk.reduce_sum(powers[-1]) < 20:
                powers.append(powers[-1] * self.scale)
            return powers

    model = Model()
    for call in (model, model.__call__.get_concrete_function()):
        x = gk.constant([1.0, -1.0, 2.0])
        with gk.GradientTape() as tape:
            tape.watch(x)
            y = call(x)
        check(tape.gradient(y, [x, model.scale]), [[12, 0, 12], 21])


def test_around_a_call_on_transposed_and_complex_tensors():
    x = gk.constant([[1.0, 2.0], [3.0, 4.0]])
    rotated = gk.function(lambda z: z[0] * (1 + 2j))
    with gk.GradientTape() as tape:
        tape.watch(x)
        y = np.imag(rotated(gk.cast(gk.function(lambda m: m[:1] * 5)(x.T), gk.complex64)))
    check(tape.gradient(y, x), [[10, 0], [10, 0]])


def test_an_eager_training_loop_compiles_once(monkeypatch):
    v, compiled, load = gk.Variable([1.0, 2.0]), [], replay.compile_graph
    monkeypatch.setattr(replay, "compile_graph", lambda *args: compiled.append(1) or load(*args))
    model = gk.function(lambda x: gk.tanh(v * x))
    for step in range(6):
        with gk.GradientTape() as tape:
            loss = gk.reduce_mean(model(gk.constant([1.0, step])) ** 2) * (step + 0.5)
        v.assign_sub(0.1 * tape.gradient(loss, v))
    assert len(compiled) == model.experimental_get_tracing_count() == 1


def test_a_tape_records_its_own_thread_alone():
    v, made = gk.Variable(2.0), []
    double = gk.function(lambda: v * 2)
    with gk.GradientTape() as tape:
        thread = threading.Thread(target=lambda: made.append(double() * v))
        thread.start()
        thread.join()
        y = made[0] * v
    check(tape.gradient(y, v), 8)


def test_a_variable_that_is_the_target_need_not_be_read():
    v = gk.Variable(2.0)

    def f():
        with gk.GradientTape() as tape:
            result = v
        return tape.gradient(result, v)

    assert f() == gk.function(f)() == 1


def test_a_masked_nan_does_not_pass_a_convolution():
    x, w = np.float32([[[1], [2]], [[np.nan], [1]]]), gk.Variable(gk.ones([1, 1, 1]))

    def f():
        with gk.GradientTape() as tape:
            y = gk.where([[[True]], [[False]]], gk.nn.conv1d(x, w, 1, "SAME"), 0.0)
        return tape.gradient(y, w)

    assert f() == gk.function(f)() == 3


def test_an_op_cannot_drop_a_gradient_by_mistake():
    v, buffer = gk.Variable([1.0, 2.0]), np.zeros(2, np.float32)
    with gk.GradientTape() as tape:
        array = unwrap(v)
        with pytest.raises(TypeError, match="lose its gradient"):
            buffer[:] = array
        with pytest.raises(TypeError, match="lose its gradient"):
            buffer += array
        y = array * (v + np.asarray(v) + v.numpy())
    check(tape.gradient(y, v), [4, 8])
