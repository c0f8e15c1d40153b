"""A composite op of one's own, with a fused lowering.

    python examples/composite.py

`squared_distances` is written as its definition, which takes a difference for every pair of points
and every feature. The lowering gets the same numbers from one matrix product.
"""

import timeit

import numpy as np

import graphkiln as gk

FEWEST_FEATURES = 16


@gk.function(experimental_implements="example.squared_distances")
def squared_distances(points, centres):
    return np.sum((points[:, None, :] - centres) ** 2, axis=-1)


def by_product(op, points, centres):
    """|p - c|^2 = |p|^2 - 2 p.c + |c|^2, in float64 because the terms nearly cancel."""
    if op.target.bare_metal or points.dtype != np.float32 or centres.shape[1] < FEWEST_FEATURES:
        return NotImplemented
    p, c = points.astype(np.float64), centres.astype(np.float64)
    distances = np.sum(p * p, axis=1)[:, None] - 2 * (p @ c.T) + np.sum(c * c, axis=1)
    return np.maximum(distances, 0).astype(op.result_types[0].dtype)


@gk.function
def nearest(points, centres):
    return np.argmin(squared_distances(points, centres), axis=1)


def main():
    rng = np.random.default_rng(0)
    points, centres = (rng.standard_normal((count, 256), np.float32) for count in (2000, 256))
    operations = nearest.get_concrete_function(points, centres).graph.get_operations()
    print("ops:", ", ".join(operation.type for operation in operations))

    def measure(label):
        found = nearest(points, centres)
        seconds = min(timeit.repeat(lambda: nearest(points, centres), number=1, repeat=5))
        print(f"{label}: {seconds * 1e3:.1f} ms")
        return found

    expected = measure("with the body")
    gk.composites.register("example.squared_distances", by_product)
    found = measure("with the lowering")
    print(f"{np.sum(found == expected)} of {len(points)} points get the same centre")


if __name__ == "__main__":
    main()
