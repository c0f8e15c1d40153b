"""Lowerings that users register. Most here are wrong on purpose, which shows that they ran."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.composites import LoweringError, register, registered, unregister
from support.compare import assert_same

X = np.arange(6.0).reshape(2, 3)
TABLE = np.array([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def _nothing_stays_registered():
    yield
    for name in registered():
        unregister(name)


@gk.function(experimental_implements="scale")
def scale(x, factor=2):
    return x * factor


def marked(op, x, factor):
    return x * factor + 100


def test_registering_applies_from_the_next_call_on():
    outer = gk.function(lambda x: scale(x, 3) + 1)
    concrete = outer.get_concrete_function(X)
    for lowering, mark in (None, 0), (marked, 100), (lambda op, x, factor: x * factor + 7, 7):
        if lowering:
            register("scale", lowering)
        for _ in range(2):
            assert_same([scale(X), outer(X), concrete(X)], [X * 2 + mark, *[X * 3 + 1 + mark] * 2])
    unregister("scale")
    assert_same(outer(X), X * 3 + 1)


def test_it_may_decline_by_dtype_size_attribute_or_target():
    @register("scale")
    def choosy(op, x, factor):
        if x.dtype != np.float64 or x.shape[0] < 2 or factor == 5 or op.target.bare_metal:
            return NotImplemented
        return np.sin(x)

    assert_same(scale(X), np.sin(X), ulps=2)
    for x, factor in (X.astype(np.float32), 2), (X[:1], 2), (X, 5):
        assert_same(scale(x, factor), x * factor)
    concrete = scale.get_concrete_function(X)
    assert "graph.sin" in concrete.dump("optimized")
    assert "graph.sin" not in concrete.dump("optimized", "cortex-m4")
    assert "graph.sin" not in concrete.dump("graph")


def test_it_gets_structures_variables_and_captured_arrays():
    table, gain, weights = TABLE.copy(), gk.Variable(np.float64(2)), {"w": TABLE * 10}
    seen = []

    @gk.function(experimental_implements="mixed")
    def mixed(pair, weights, gain, *, mode):
        return {"sum": pair[0] + table, "other": (pair[1] * weights["w"] * gain, None)}

    @register("mixed")
    def fused(op, pair, weights, gain, *, mode):
        seen.append(f"{op.name} {mode} {[tuple(x.shape) for x in op.result_types]}")
        return pair[0] - op.captured[0], pair[1] + weights["w"] + gain

    outer = gk.function(lambda x: mixed([x, x[0]], weights, gain, mode="fast"))
    for _ in range(2):
        result = outer(X)
        assert_same(result["sum"], X - table)
        assert_same(result["other"][0].numpy(), X[0] + weights["w"] + gain.numpy())
        table += 1
        gain.assign_add(1)
    assert seen == ["mixed fast [(2, 3), (3,)]"]


def test_it_takes_sizes_and_numbers_that_are_known_only_at_run_time():
    @register("scale")
    def looping(op, x, factor):
        result = np.empty_like(x)
        for row in range(x.shape[0]):
            result[row] = x[row] * factor + row
        return result

    specs = gk.TensorSpec([None, 3], np.float32), gk.TensorSpec([], float, weak=True)
    outer = gk.function(lambda x, k: (scale(x[1:], k), scale(x[x[:, 0] > 0], k)), specs)
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    assert_same(outer(x, 0.5), (x[1:] * 0.5 + np.arange(3, dtype=np.float32)[:, None],) * 2)


def test_the_checks_and_updates_of_the_body_still_happen():
    calls = gk.Variable(0)

    @gk.function(experimental_implements="counted")
    def counted(x, y, k):
        calls.assign_add(1)
        y += 1
        return x[k] * 2

    @register("counted")
    def fused(op, x, y, k):
        x[:] = 9
        return x[0]

    x, y = X.copy(), np.zeros(2)
    assert_same(counted(x, y, np.int64(1)), np.full(3, 9.0))
    assert_same([x, y, calls.numpy()], [X, np.ones(2), np.int32(1)])
    with pytest.raises(IndexError):
        counted(x, y, np.int64(2))


def test_a_result_that_is_a_view_comes_from_the_lowering_however_it_is_read():
    turned = gk.function(lambda x: (x + 1).T, experimental_implements="turned")
    register("turned", lambda op, x: x.T - 1)
    assert_same(gk.function(lambda x: turned(x)[1:, 0])(X), X.T[1:, 0] - 1)


def test_it_may_call_composites_and_its_own_function():
    both = gk.function(lambda x: x, experimental_implements="unused")
    register("scale", lambda op, x, factor: scale(both(x), factor) + 1)
    assert_same(scale(X), X * 2 + 1)


def test_a_gradient_that_needs_the_body_gets_the_body():
    wave = gk.function(lambda x: np.sin(np.exp(x)), experimental_implements="wave")
    register("wave", lambda op, x: x * 0)
    value, slope = gk.value_and_grad(lambda x: wave(x).sum())(TABLE)
    assert_same(value, np.sin(np.exp(TABLE)).sum(), rtol=1e-12)
    assert_same(slope, np.cos(np.exp(TABLE)) * np.exp(TABLE), rtol=1e-12)


def test_a_loaded_model_uses_the_lowerings_of_the_loading_process(tmp_path):
    model = gk.Module()
    model.f = gk.function(lambda x: scale(x, 4), [gk.TensorSpec([None, 3], X.dtype)])
    register("scale", lambda op, x, factor: x * 0)
    gk.saved_model.save(model, tmp_path)
    unregister("scale")
    loaded = gk.saved_model.load(tmp_path)
    assert_same(loaded.f(X), X * 4)
    register("scale", marked)
    assert_same(loaded.f(X), X * 4 + 100)


def test_it_comes_before_the_package_s_own():
    register("gk.gelu", lambda op, x, approximate: x + approximate)
    assert_same(gk.function(gk.nn.gelu)(X, True).numpy(), X + 1)


@pytest.mark.parametrize(
    ("lowering", "problem"),
    [
        (lambda op, x, k: x.astype(np.float32), r"float32\[2, 3\], where .* float64\[2, 3\]"),
        (lambda op, x, k: x.T, r"gives float64\[3, 2\]"),
        (lambda op, x, k: (x, x), r"gives float64\[2, 3\], float64"),
        (lambda op, x, k: None, "gives no array"),
        (lambda op, x, k: x * TABLE, "reads TABLE, which may change"),
        (lambda op, x, k: gk.numpy_function(np.copy, [x], x.dtype), "on each call"),
    ],
)
def test_a_lowering_that_does_not_fit_is_refused(lowering, problem):
    register("scale", lowering)
    with pytest.raises(LoweringError, match=f"(?s)the lowering of 'scale'.*{problem}"):
        scale(X)


def test_a_table_that_cannot_change_is_allowed():
    table = gk.constant(TABLE)
    register("scale", lambda op, x, factor: x * table)
    assert_same(scale(X), X * TABLE)


def test_a_size_that_turns_out_wrong_raises():
    register("scale", lambda op, x, factor: x[x[:, 0] > 0])
    with pytest.raises(ValueError, match="gives the size 1, where the body gives 2"):
        scale(X)


def test_misuse_of_the_registry():
    with pytest.raises(TypeError, match="name of a composite op"):
        register(marked)
    with pytest.raises(TypeError, match="must be callable"):
        register("scale", 3)
    with pytest.raises(KeyError, match="no lowering is registered"):
        unregister("scale")


def test_the_example(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/composite.py"))
    example["main"]()
    assert "example.squared_distances" in (text := capsys.readouterr().out)
    assert "2000 of 2000 points" in text
    function, rng = example["squared_distances"], np.random.default_rng(0)
    for features, is_fused in (32, True), (3, False):
        points, centres = rng.standard_normal((2, 20, features), np.float32)
        assert_same(function(points, centres), function.python_function(points, centres), rtol=1e-5)
        text = function.get_concrete_function(points, centres).dump("optimized")
        assert ("graph.matmul" in text) == is_fused
