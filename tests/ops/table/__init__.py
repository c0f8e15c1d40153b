"""One row for each op that can be traced. NumPy and Python themselves give the right answers."""

from ops.table import (
    complex_numbers,
    creation,
    elementwise,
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
    )
    for row in part.ROWS
]
