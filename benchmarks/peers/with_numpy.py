"""NumPy runs the programs as they are, unless whole arrays can take the place of a loop."""

from functools import partial

from programs import arrays, scans

BETTER = {
    "mandelbrot": scans.mandelbrot,
    "edit_distances": scans.edit_distances,
    "half_product": arrays.widened_product,
}


def prepare(workload, arguments):
    return [partial(BETTER.get(workload.program.__name__, workload.program), *arguments)]
