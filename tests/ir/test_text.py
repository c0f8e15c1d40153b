import numpy as np
import pytest

from graphkiln.codegen.targets import named_target
from graphkiln.ir.core import Location
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import control, reductions
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.types import DTYPE_NAMES
from graphkiln.ir.verifier import verify
from graphkiln.lowering.pipeline import STAGES, lower
from oracle.programs import numbered_graph
from support.graphs import assert_runs_like_numpy, graph_of, tensor, whole_numbers

TARGET = named_target("x86-64-v3")._replace(threads=2)


@pytest.mark.parametrize("seed", range(12))
def test_every_stage_survives_printing_and_parsing(seed):
    module = numbered_graph(seed)
    for stage in STAGES:
        module = lower(module, TARGET, stage.name)
        text = print_module(module)
        module = parse_module(text)
        verify(module)
        assert print_module(module) == text


def test_a_parsed_graph_runs():
    def body(b, x):
        return b.emit(reductions.reduce, b.emit(reductions.matmul, x, x), combine="add", axes=(0,))

    module = parse_module(print_module(graph_of(body, tensor("n", "n"))))
    assert_runs_like_numpy(module, whole_numbers(19, 19))


@pytest.mark.parametrize("dtype", DTYPE_NAMES, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (1,), (3, 20), (300,)])
def test_constants_keep_every_bit(dtype, shape):
    noise = np.random.default_rng(0).bytes(8 * 300)
    array = np.frombuffer(noise, dtype)[: np.prod(shape, dtype=int)].reshape(shape)
    array = array.view(np.uint8) > 127 if dtype == np.bool_ else array
    (parsed,) = interpret(parse_module(print_module(graph_of(lambda b: b.constant(array)))), [])
    assert (parsed.dtype, parsed.shape, parsed.tobytes()) == (dtype, shape, array.tobytes())


def test_users_text_stays_text():
    text = 'a "quote" \\ \n} // é {0}'

    def body(b):
        b.location = Location(text, 7)
        b.add(control.check, [b.constant(True)], error="ValueError", message=text)
        return []

    module = graph_of(body)
    module.entry.name = text
    entry = parse_module(print_module(module)).entry
    assert (entry.name, entry.body.ops[1].attrs["message"]) == (text, text)
    assert entry.body.ops[1].location == Location(text, 7)


VALID = """module {
  func.func @f(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]>
      attributes {inputs = ["x"], written = [], fastmath = false} {
    %y = "graph.negative"(%x) : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]>  // a comment
    "func.return"(%y) : (tensor<?xf32, ["n"]>) -> ()
  }
}"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("graph.negative", "graph.sideways", "line 4: the graph dialect has no op graph.sideways"),
        ("graph.negative", "arith.negf", "the graph dialect has no op arith.negf"),
        ('"(%x)', '"(%z)', "line 4: %z is not defined"),
        ("%y =", "%x =", "%x is defined twice"),
        ("%y =", "%y, %z =", "has 1 results, not 2"),
        ('%x: tensor<?xf32, ["n"]>', "%x: tensor<?xf32>", "needs a size"),
        ('%x: tensor<?xf32, ["n"]>', "%x: tensor<3xf32>", "misstates its operands' types"),
        ("  }\n}", "", "found the end"),
        ("written = []", "written = " + "[" * 10_000, "nested too deeply"),
        ("graph.negative", "graph.invert", "graph.invert: invert does not take float32"),
        ("graph.negative", "graph.transpose", "graph.transpose: malformed"),
        ('"func.return"', '"graph.yield"', "must end with func.return"),
        ('inputs = ["x"]', "inputs = []", "must name each argument"),
        ('"n"', '"2*n"', "the size n is not in scope"),
        ("func.func", "func.func private", "needs one public function"),
    ],
)
def test_a_fault_is_named(old, new, message):
    verify(parse_module(VALID))
    with pytest.raises(IRError, match=message):
        verify(parse_module(VALID.replace(old, new)))
