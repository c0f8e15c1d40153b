"""Convolution with sizes that are unknown when compiling, and on other machines."""

import shutil
import subprocess

import numpy as np
import pytest
from targets.cross import failures, record

import graphkiln as gk
from graphkiln.codegen.targets import jit_target
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.lowering.pipeline import STAGES, lower
from support import windows as reference
from support.boards import each_board
from support.compare import assert_same
from support.graphs import compiled, whole_numbers

pytestmark = pytest.mark.slow

DENSE, DEPTHWISE = whole_numbers(3, 3, 32, 32), whole_numbers(3, 3, 32, 1)


def network(x):
    y = gk.nn.relu(gk.nn.conv2d(x, DENSE, 1, "SAME"))
    y = gk.nn.max_pool2d(gk.nn.depthwise_conv2d(y, DEPTHWISE, 1, "SAME"), 3, 2, "SAME")
    return gk.nn.conv2d(y, DENSE[1:, :, :, :5], 2, "SAME").numpy()


def test_constant_filters_with_unknown_sizes():
    def layer(x):
        return gk.nn.conv2d(x, DENSE, 1, "SAME")

    concrete = gk.function(layer).get_concrete_function(gk.TensorSpec([None, None, None, 32], "f4"))
    run = compiled(concrete.standalone().module)
    for shape in (1, 1, 1), (0, 3, 3), (2, 2, 9), (5, 23, 18):
        x = whole_numbers(*shape, 32)
        expected = reference.convolve(x, DENSE, (1, 1), [(1, 1)] * 2, (1, 1))
        np.testing.assert_array_equal(run(x)[0], expected, strict=True)


@pytest.mark.parametrize("target", each_board("cortex-m4", "cortex-m55", "wasm32", "aarch64"))
def test_other_targets(target):
    def gradients(x, filter_):
        return gk.grad(lambda *xs: gk.reduce_sum(gk.nn.conv2d(*xs, 2, "SAME") ** 2), (0, 1))(
            x, filter_
        )

    cases = [
        record("network", network, [whole_numbers(1, 7, 6, 32)], assert_same),
        record(
            "gradients", gradients, [whole_numbers(2, 7, 6, 9), DENSE[:, :, :9, :11]], assert_same
        ),
    ]
    assert failures(cases, target) == []


def test_a_microcontroller_makes_no_padded_copy(tmp_path):
    def layers(x):
        return gk.nn.conv2d(gk.nn.relu(gk.nn.conv2d(x, DENSE, 1, "SAME")), DENSE, 1, "SAME")

    x = whole_numbers(1, 8, 8, 32)
    concrete = gk.function(layers).get_concrete_function(x)
    needs = gk.export(concrete, tmp_path / "layers.o", target="cortex-m4").needs
    assert needs.functions["layers"].workspace_bytes <= 1.1 * x.nbytes
    assert needs.data_bytes < 1.1 * DENSE.nbytes
    assert needs.code_bytes < 2000


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-22-tools")
def test_every_stage_is_mlir_that_reads_back():
    x = whole_numbers(1, 7, 6, 32)
    module = gk.function(network).get_concrete_function(x).standalone().module
    for stage in STAGES:
        text = print_module(module := lower(module, jit_target(), stage.name))
        command = ["mlir-opt-22", "--allow-unregistered-dialect"]
        subprocess.run(command, input=text, text=True, stdout=subprocess.DEVNULL, check=True)
        module = parse_module(text)
    np.testing.assert_array_equal(compiled(module)(x)[0], network(x))
