"""NumPy runs the programs as they are, unless whole arrays can take the place of a loop."""

from functools import partial

import numpy as np
from programs import arrays, scans


def mandelbrot(reals, imaginaries):
    # Points that have escaped go on growing.
    with np.errstate(over="ignore", invalid="ignore"):
        return scans.mandelbrot(reals, imaginaries)


BETTER = {
    "mandelbrot": mandelbrot,
    "edit_distances": scans.edit_distances,
    "half_product": arrays.widened_product,
}


def prepare(workload, arguments):
    return [partial(BETTER.get(workload.program.__name__, workload.program), *arguments)]
