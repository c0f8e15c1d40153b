"""How much there is to do in ops of the `kernel` dialect, and what counts as tiny."""

from collections.abc import Iterable, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Op
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.sizes import Shape, Size, product, substitute, total
from graphkiln.ir.target import Target
from graphkiln.ir.types import BufferType

_LARGEST_TINY_BUFFER = 64
_WORK_OF_A_CALL = 48
# A reduction over a window of this size is unrolled.
LONGEST_WINDOW, MOST_WINDOW_WORK = 3, 192


def work_in(ops: Iterable[Op]) -> Size:
    """Roughly how many simple scalar instructions `ops` take."""
    return total(map(_work, ops))


def _work(op: Op) -> Size:
    if op.kind is kernel.contract:
        extents: Shape = op.attrs["extents"]
        outer, summed = extents[: -op.attrs["summed"]], extents[-op.attrs["summed"] :]
        return product(outer) * (product(summed) + work_in(op.regions[0].ops))
    if op.kind is kernel.attend:
        *rows, keys, depth, columns = op.attrs["extents"]
        return product([*rows, keys, depth + columns]) + product(rows) * work_in(op.regions[0].ops)
    if op.kind is kernel.recur:
        (body,), units = op.regions, op.attrs["extents"][-1]
        return product([*op.attrs["extents"], len(body.arguments) * units + work_in(body.ops)])
    if op.kind in (kernel.for_, kernel.reduce):
        extent: Size = op.attrs["extent"]
        first_pass = substitute(work_in(op.regions[0].ops), {op.attrs["index"]: 0})
        return extent * (first_pass + (op.kind is kernel.reduce))
    if isinstance(op.kind, Elementwise):
        return op.kind.cost
    return int(op.kind in (kernel.load, kernel.store))


def most_tiny_work(target: Target) -> int:
    """The longest that a nest over tiny buffers may become by unrolling."""
    return 64 if target.bare_metal else 1024


def is_better_unrolled(ops: Sequence[Op], target: Target) -> bool:
    """Whether loops cost less than a call, or would let a buffer live in registers."""
    inner, work = [op for outer in ops for op in outer.walk()], work_in(ops)
    if not isinstance(work, int) or any(
        op.kind in (kernel.alloc, *kernel.SCHEDULED) for op in inner
    ):
        return False
    buffers = (x.type for op in inner for x in op.operands if isinstance(x.type, BufferType))
    return work <= (
        most_tiny_work(target) if any(map(is_tiny_buffer, buffers)) else _WORK_OF_A_CALL
    )


def is_tiny_buffer(type_: BufferType) -> bool:
    """Whether a buffer goes on the stack, from where LLVM moves it to registers."""
    return isinstance(type_.size, int) and type_.size <= _LARGEST_TINY_BUFFER
