"""The `kernel` dialect: loop nests with scalar bodies, over flat buffers.

A body computes with the graph's elementwise ops on scalars, and `graph.size` gives the value of an
index. Offsets are sizes that are linear in the indices. The entry function takes a buffer for each
input and output, and keeps the graph's `if`, `while`, `bind` and `check`, now on scalars alone.
"""

from graphkiln.ir.attributes import Reference
from graphkiln.ir.core import Op, OpKind, Value, require, terminator
from graphkiln.ir.floats import working_dtype
from graphkiln.ir.graph.primitive import checked_shape
from graphkiln.ir.graph.reductions import check_combiner
from graphkiln.ir.sizes import Symbolic
from graphkiln.ir.types import INT64, BufferType, scalar_type

yield_ = terminator("kernel.yield")


def _check_buffer(value: Value) -> None:
    require(isinstance(value.type, BufferType), f"{value.type} is not a buffer")


def _check_sizes(op: Op, *names: str) -> None:
    require(all(isinstance(op.attrs[name], int | Symbolic) for name in names), "not a size")


def _check_access(op: Op, element: Value, buffer: Value, *offset: Value) -> None:
    _check_buffer(buffer)
    _check_sizes(op, "at")
    require(element.type == scalar_type(buffer.dtype), "the element's type is not the buffer's")
    require([x.type for x in offset] in ([], [scalar_type(INT64)]), "an offset is one int64")


def _check_loop(op: Op, yields: int) -> None:
    _check_sizes(op, "extent")
    body = op.regions[0]
    require(op.attrs["index"].isidentifier(), "a loop takes an index's name")
    require(body.ops[-1].kind is yield_ and len(body.yielded) == yields, "wrong values yielded")


def _verify_for(op: Op) -> None:
    _check_loop(op, len(op.operands))
    body = op.regions[0]
    carried = {tuple(x.type for x in xs) for xs in (op.operands, body.arguments, body.yielded)}
    require(len(carried) == 1 and (op.attrs["ordered"] or not op.operands), "bad carried values")


def _verify_reduce(op: Op) -> None:
    _check_loop(op, 1)
    (element,) = op.regions[0].yielded
    if op.attrs["combine"] in ("argmax", "argmin"):
        require(op.result.type == scalar_type(INT64), "a position is an int64")
    else:
        check_combiner(op.attrs["combine"], element.dtype)
        require(op.result.type == element.type, "the result's type is not the elements'")


def _verify_contract(op: Op) -> None:
    left, right = op.operands
    _check_buffer(left)
    _check_buffer(right)
    _check_sizes(op, "left_at", "right_at")
    extents = checked_shape(op.attrs["extents"])
    count = len(set(op.attrs["indices"]))
    require(count == len(extents) >= op.attrs["summed"] >= 1, "too few indices")
    (sum_,) = op.regions[0].arguments
    dtypes = {working_dtype(left.dtype), working_dtype(right.dtype), sum_.dtype}
    are_integers = all(dtype.kind in "iu" for dtype in dtypes)
    require((len(dtypes) == 1 or are_integers) and not sum_.shape, "the dtypes differ")


def _check_fused(op: Op, buffers: int, indices: int, *offsets: str) -> None:
    for operand in op.operands:
        _check_buffer(operand)
    require(len(op.operands) == buffers, f"it takes {buffers} buffers")
    require([x.dtype.kind for x in op.operands] == ["f"] * buffers, "it takes floats")
    require(len({x.dtype for x in op.operands}) == 1, "the dtypes differ")
    _check_sizes(op, *offsets)
    count = len(set(op.attrs["indices"]))
    require(count == len(checked_shape(op.attrs["extents"])) >= indices, "too few indices")
    require(all(x.ops[-1].kind is yield_ for x in op.regions), "a region must end with a yield")


def _verify_attend(op: Op) -> None:
    _check_fused(op, 4, 4, "queries_at", "keys_at", "values_at", "result_at")
    weigh, probe = op.regions
    require(weigh.ops[0].kind is alloc and len(probe.yielded) <= 1, "malformed regions")


def _verify_recur(op: Op) -> None:
    _check_fused(op, 2, 3, "left_at", "right_at")
    _, _, units = op.attrs["extents"]
    require(isinstance(units, int) and op.attrs["band"] > 0 and units > 0, "bad units or band")
    sums = {x.type for x in op.regions[0].arguments}
    require(sums == {scalar_type(op.operands[0].dtype)}, "the body takes a sum for each gate")


def _verify_buffer_result(op: Op) -> None:
    _check_buffer(op.result)


def _verify_constant(op: Op) -> None:
    array = op.attrs["value"]
    require(op.result.type == BufferType(array.size, array.dtype), "the array does not fill it")


def _verify_resize(op: Op) -> None:
    (buffer,) = op.operands
    _check_buffer(buffer)
    checked_shape(op.attrs["shape"])
    require(is_resizable(buffer) != ("output" in op.attrs), "the buffer cannot be resized")


def is_resizable(buffer: Value) -> bool:
    return buffer.producer is not None and "resizable" in buffer.producer.attrs


def _verify_launch(op: Op) -> None:
    require(isinstance(op.attrs["sizes"], tuple), "`sizes` is a list")
    require(isinstance(op.attrs["callee"], Reference), "no callee")


def _verify_callback(op: Op) -> None:
    arrays = op.attrs["inputs"] + op.attrs["outputs"]
    require([x.dtype for x in op.operands] == [x.dtype for x in arrays], "a buffer is missing")
    require(isinstance(op.attrs["key"], str | tuple), "a callback needs a key")
    for operand in op.operands:
        _check_buffer(operand)


def _verify_clock(op: Op) -> None:
    require(not op.operands and op.result.type == scalar_type(INT64), "the time is one int64")


def _verify_swap(op: Op) -> None:
    first, second = op.operands
    _check_buffer(first)
    require(first.type == second.type, "only buffers of one type can be swapped")


# New memory, whose contents mean nothing. Inside a kernel it is scratch for one pass of a loop.
alloc = OpKind("kernel.alloc", _verify_buffer_result, effect=True)

# Read-only memory that holds the array `value`.
constant = OpKind("kernel.constant", _verify_constant)

# Gives a buffer room for an array of `shape`, and loses its contents. The buffer comes from an
# `alloc` that is `resizable`, or is the late-sized output number `output`.
resize = OpKind("kernel.resize", _verify_resize, effect=True)

# Exchanges the memory of two buffers from `alloc`.
swap = OpKind("kernel.swap", _verify_swap, effect=True)

# The element of a buffer at the offset `at`, plus the last operand if there is one more.
load = OpKind("kernel.load", lambda op: _check_access(op, op.result, *op.operands), effect=True)
store = OpKind("kernel.store", lambda op: _check_access(op, *op.operands), effect=True)

# Runs its body for each `index` below `extent`: in any order, unless it is `ordered`. An ordered
# one may carry scalars from pass to pass, and then takes the first ones.
for_ = OpKind("kernel.for", _verify_for, regions=1)

# Combines what its body yields for each `index` below `extent`. `combine` is as in `graph.reduce`,
# or is "argmax" or "argmin".
reduce = OpKind("kernel.reduce", _verify_reduce, regions=1)

# A matrix product or a convolution: the elements at `left_at` and `right_at` are multiplied, and
# added up over the last `summed` of the `indices`. The body is the epilogue: it takes each finished
# sum. `bounds`, if there are any, are pairs of a position and a length. Where a position is not in
# `range(length)`, the left element is padding, and is not read. Halves are widened to float32.
# One with a `dot` multiplies bytes, and has the attributes in `lowering/integer/__init__.py`.
contract = OpKind("kernel.contract", _verify_contract, regions=1)

# Attention: two products, of which the first is never whole in memory. It takes the queries, keys,
# values and the result. The `indices` are the batch's, the row, the key, the depth that the first
# product sums over, and the column. The first region turns a row of scores into weights, in the
# buffer that its first op allocates. If the second yields a number, the keys for which that is
# `-inf` may be left out of the end of the row.
attend = OpKind("kernel.attend", _verify_attend, regions=2)

# The steps of a recurrent layer. The `indices` are the row, the step, which goes in order, and the
# unit. A step multiplies the units from `left_at` on by the weights from `right_at` on, which are
# laid out as for `graph.lstm_steps`. The body takes each gate's sum, and stores the next state.
recur = OpKind("kernel.recur", _verify_recur, regions=1)

# Each of these is a kernel by itself, with a schedule of its own.
SCHEDULED = (contract, attend, recur)

# Calls a kernel on buffers and scalars. `sizes` are the values of the kernel's own `sizes`.
launch = OpKind("kernel.launch", _verify_launch, effect=True)

# The nanoseconds of the system's monotonic clock. Only a profile's copy of a module reads it.
clock = OpKind("kernel.clock", _verify_clock, effect=True)

# `graph.callback` on buffers, which hold arrays of the types `inputs` and then `outputs`.
callback = OpKind("kernel.callback", _verify_callback, effect=True)
