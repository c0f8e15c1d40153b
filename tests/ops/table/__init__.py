"""One row for each op that can be traced. NumPy and Python themselves give the right answers."""

from ops.table import (
    complex_numbers,
    creation,
    editing,
    elementwise,
    numerics,
    ordering,
    python,
    reductions,
    selection,
    shapes,
    ufunc_methods,
)

ROWS = [
    row
    for part in (
        elementwise,
        reductions,
        shapes,
        selection,
        creation,
        python,
        complex_numbers,
        ufunc_methods,
        ordering,
        editing,
        numerics,
    )
    for row in part.ROWS
]
