"""The product of a matrix and its own transpose, of which only the upper triangle is multiplied."""

from __future__ import annotations

from collections.abc import Callable

from graphkiln.ir.core import Value
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import ceildiv, substitute, symbol
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.contraction import Counter, Matrices, block_span, run_epilogue
from graphkiln.lowering.loops.nests import Span
from graphkiln.lowering.loops.panels import transposed_square
from graphkiln.lowering.loops.sums import Home
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.loops.tiles import Tile, call_shared

# Below these, mirroring costs about as much as it saves.
_SHORTEST_SIDE, _SHORTEST_SUM = 64, 48
# A multiple of the lanes of any vector.
_ROWS_PER_TASK = 64


def is_worth_mirroring(product: Matrices) -> bool:
    (left, right), column = product.op.operands, product.column
    if left is not right or [loop.extent for loop in product.row_loops] != [column.extent]:
        return False
    turned = substitute(product.left_at, {product.row_loops[0].name: symbol(column.name)})
    needs = (column.extent, _SHORTEST_SIDE), (product.summed.extent, _SHORTEST_SUM)
    return turned == product.right_at and not any(
        isinstance(n, int) and n < least for n, least in needs
    )


def mirror(product: Matrices, home: Home, tile: Tile) -> None:
    """Fill in the lower triangle, and only then run the epilogue, which changes them."""
    b, emitter, side = product.b, product.emitter, product.column.extent
    blocks = Loop("#mirrored", emitter.name(ceildiv(side, _ROWS_PER_TASK)))
    tasks = Counter(emitter, [*product.batch, blocks])

    def for_blocks(body: Callable[[Num, Num], object]) -> None:
        def task(number: Num) -> None:
            tasks.move_to(emitter.size(tasks.extent - 1) - number)
            body(*block_span(emitter, blocks.name, _ROWS_PER_TASK, side))

        run_tasks(b, tasks.extent, emitter.symbols, task)

    def fill(start: Num, stop: Num) -> None:
        place = home.place(b.index(0), b.index(0))
        call_shared(b, "mirror", [home.memory, *place, start, stop], _fill_lower_rows)

    def finish(row: Num) -> None:
        at, _ = home.place(row, b.index(0))
        product.result_rows.move_to(row)
        run_epilogue(
            emitter, product.op, tile, Span(b.index(0), emitter.size(side)), home.memory, at
        )

    for_blocks(fill)
    if not home.is_final:
        for_blocks(lambda start, stop: b.loop(start, stop, 1, finish))


def _fill_lower_rows(
    b: LoopBuilder, sums: Value, at: Num, step: Num, start: Num, stop: Num
) -> None:
    lanes = b.target.lanes(sums.type.element.bits // 8)
    whole = stop & -lanes

    def square(column: Num, row: Num) -> None:
        starts = [at + (column + k) * step + row for k in range(lanes)]
        for k, vector in enumerate(transposed_square(b, sums, starts)):
            b.store(vector, sums, at + (row + k) * step + column)

    def rest_of(row: Num) -> None:
        def copy(column: Num) -> None:
            b.store(b.load(sums, at + column * step + row), sums, at + row * step + column)

        b.loop((row < whole).where(row & -lanes, 0), row, 1, copy)

    def squares(column: Num) -> None:
        b.loop((column + lanes).max(start), whole, lanes, lambda row: square(column, row))

    b.loop(0, whole, lanes, squares)
    b.loop(start, stop, 1, rest_of)
