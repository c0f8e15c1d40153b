"""Compiled functions and a saved model on a Dask cluster of two processes.

    pip install '.[cluster]'
    python examples/cluster.py

For several machines, give `Client` the address of their scheduler. Nothing else changes.
"""

import tempfile

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import graphkiln as gk


def local_cluster():
    # With no dashboard the scheduler still has a health page, for which any port will do.
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def escape_times(most_steps):
    """A closure with loops, which NumPy alone would run slowly."""

    def escape(points):
        steps = np.zeros(len(points), np.int64)
        for k in range(len(points)):
            z, n = 0j, 0
            while n < most_steps and abs(z) <= 2:
                z, n = z * z + points[k], n + 1
            steps[k] = n
        return steps

    return gk.function(escape, input_signature=[gk.TensorSpec([None], np.complex128)])


def loaded_classifier(weights):
    def classify(x):
        return (np.tanh(x @ weights[0]) @ weights[1]).argmax(axis=1)

    with tempfile.TemporaryDirectory() as folder:
        gk.saved_model.save(gk.function(classify, [gk.TensorSpec([None, 64], np.float64)]), folder)
        return gk.saved_model.load(folder, mmap=False)


def main():
    rng = np.random.default_rng(0)
    with local_cluster() as cluster, Client(cluster) as client:
        real, imaginary = rng.uniform(-2, 2, (2, 400_000))
        points = da.from_array(real + 1j * imaginary, chunks=30_000)
        inside = (points.map_blocks(escape_times(500)) == 500).mean().compute()
        print(f"The Mandelbrot set has an area of about {16 * inside:.2f}")

        weights = rng.normal(size=(64, 128)), rng.normal(size=(128, 10))
        batches = [rng.normal(size=(rows, 64)) for rows in rng.integers(50, 200, 20)]
        labels = np.concatenate(client.gather(client.map(loaded_classifier(weights), batches)))
        expected = (np.tanh(np.concatenate(batches) @ weights[0]) @ weights[1]).argmax(axis=1)
        print(f"{(labels == expected).sum()} of {len(labels)} labels are the same as NumPy's")


if __name__ == "__main__":
    main()
