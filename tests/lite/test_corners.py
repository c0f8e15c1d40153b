"""Corners where the expected results and refusals are those of the LiteRT interpreter."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.graph.interpreter import interpret

pytest.importorskip("tflite")

from support.lite_models import ModelBuilder

BYTES, FIVE = np.int8([[-128, -50, -5, 0, 5, 20, 50, 127]]), np.float32([1, 2, 3, 4, 5])


@pytest.fixture
def result(tmp_path):
    def of(name, operands, output=(np.float32,), table=None, **options):
        """An operand may be a tuple with its scale and zero point."""
        m = ModelBuilder()
        numbers = [m.constant(*x) if type(x) is tuple else m.constant(x) for x in operands]
        m.operator(name, numbers, m.tensor((), *output), table, **options)
        (tmp_path / "m.tflite").write_bytes(m.finish())
        graph = gk.lite.load(tmp_path / "m.tflite").get_concrete_function().standalone_module()
        (y,) = interpret(graph, [])
        return y.tolist()

    return of


def test_relu6_gives_the_scale_of_its_output(result):
    y = result("RELU6", [(BYTES, 0.1, 3)], (np.int8, 0.03, -100))
    assert y == [[-100, -100, -100, -100, -93, -43, 57, 100]]


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH", "SOFTMAX"])
@pytest.mark.parametrize("steps", [(1 / 256, 0), (1 / 128, -128)])
def test_a_curve_with_a_fixed_range_refuses_another(result, name, steps):
    with pytest.raises(ValueError, match=f"{name} whose output does not have the scale"):
        result(name, [(BYTES, 0.1, 3)], (np.int8, *steps), "Softmax", Beta=1.0)


def test_the_uint8_weights_of_a_float_layer_are_signed(result):
    x = np.ones((1, 8), np.float32)
    assert result("FULLY_CONNECTED", [x, (BYTES.view(np.uint8), 0.5)]) == [[9.5]]
    with pytest.raises(ValueError, match="weights that have a zero point"):
        result("FULLY_CONNECTED", [x, (BYTES, 0.5, 20)])


def test_int4_is_not_given_the_range_of_int8(result):
    with pytest.raises(ValueError, match="QUANTIZE to int4"):
        result("QUANTIZE", [FIVE * 2], ("int4", 1))


@pytest.mark.parametrize(
    ("spans", "masks", "expected"),
    [
        ([[-2], [2], [1]], {}, [4, 5]),
        ([[1], [2], [1]], {"BeginMask": 1}, [1, 2]),
        ([[3], [-2], [-1]], {}, [4, 3]),
        ([[1], [3], [2]], {}, [2, 4]),
    ],
)
def test_an_offset_counts_from_where_the_slice_starts(result, spans, masks, expected):
    options = {"table": "StridedSlice", "Offset": True, **masks}
    assert result("STRIDED_SLICE", [FIVE, *spans], **options) == expected


@pytest.mark.parametrize(
    ("name", "operands"), [("SLICE", [[3], [4]]), ("SLICE", [[-3], [2]]), ("GATHER", [[-1]])]
)
def test_positions_are_neither_clamped_nor_counted_from_the_end(result, name, operands):
    with pytest.raises(Exception, match=f"of a {name} (reach outside|is negative)"):
        result(name, [FIVE, *operands])
