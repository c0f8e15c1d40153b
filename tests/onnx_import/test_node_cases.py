"""The node tests that the `onnx` package generates, at their own tolerances."""

import warnings
import zlib
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphkiln as gk
from support.onnx_text import onnx

PLAIN_TYPES = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
}


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def is_plain(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    return all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in values)


def ops_of(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from ops_of(attribute.g)


def assert_same(actual, expected, case):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, case)
        return
    if isinstance(expected, onnx.TensorProto):
        expected = onnx.numpy_helper.to_array(expected)
    if np.asarray(expected).dtype == gk.bfloat16:
        # The case's own tolerance is less than one step. ONNX's runner allows this much.
        assert actual.dtype == gk.bfloat16
        assert_allclose(actual.astype("f4"), expected.astype("f4"), 2**-6, case.atol, strict=True)
        return
    assert_allclose(actual, np.asarray(expected), case.rtol, case.atol, strict=True)


def outcome(case, model):
    """Anything other than a refusal that names one of its ops must give the right answer."""
    try:
        prepared = gk.onnx.Backend.prepare(model)
        for inputs, expected in case.data_sets:
            assert_same(list(prepared.run(inputs[: len(model.graph.input)])), list(expected), case)
    except (gk.onnx.UnsupportedModelError, gk.TraceError) as error:
        message = str(error).partition(": ")[2]
        is_named = any(op in message for op in ops_of(model.graph))
        return "refused" if is_named and "is not valid" not in message else "unexplained"
    except AssertionError:
        return "wrong"
    return "passed"


def run(cases, change=lambda case: case.model):
    """How many of the plain cases pass, after a check that none of all is wrong."""
    outcomes = {case.name: outcome(case, change(case)) for case in cases}
    assert {k: x for k, x in outcomes.items() if x not in ("passed", "refused")} == {}
    return Counter(outcomes[case.name] for case in cases if is_plain(case))["passed"]


def sample(cases, one_in, which=0):
    return [x for x in cases if is_plain(x) and zlib.crc32(x.name.encode()) % one_in == which]


def with_constant_inputs(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, data in zip(model.graph.input, case.data_sets[0][0], strict=True):
        is_message = isinstance(data, onnx.TensorProto)
        array = onnx.numpy_helper.to_array(data) if is_message else np.asarray(data)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    del model.graph.input[:]
    return model


def with_varying_sizes(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        for dim in dims if len(dims) > 1 else ():
            dim.dim_param = f"n{dim.dim_value}"
    return model


@pytest.mark.slow
def test_a_sample(cases):
    chosen = sample(cases, 12)
    assert run(chosen) >= 0.9 * len(chosen) > 0


@pytest.mark.slow
def test_a_sample_with_bfloat16(cases):
    def types(case):
        graph = case.model.graph
        return {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}

    chosen = [x for x in cases if types(x) - PLAIN_TYPES == {onnx.TensorProto.BFLOAT16}][::4]
    assert {outcome(case, case.model) for case in chosen} == {"passed"}


@pytest.mark.full
def test_all(cases):
    assert run(cases) >= 1800


@pytest.mark.full
@pytest.mark.parametrize("change", [with_constant_inputs, with_varying_sizes])
def test_a_sample_in_another_form(cases, change):
    chosen = sample(cases, 5, 1)
    assert run(chosen, change) >= 0.9 * len(chosen) > 0
