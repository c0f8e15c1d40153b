"""Finds the nearest of 500 airports for each of 10,000 places, in plain NumPy and compiled."""

import time
import timeit

import numpy as np

import graphkiln as gk

EARTH_RADIUS_KM = 6371.0


def great_circle_km(lat1, lon1, lat2, lon2):
    across = np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.sin((lat2 - lat1) / 2) ** 2 + across))


@gk.function
def nearest(places, airports):
    km = great_circle_km(places[:, :1], places[:, 1:], airports[:, 0], airports[:, 1])
    return km.argmin(axis=1), km.min(axis=1)


def best_ms(function):
    return 1e3 * min(timeit.repeat(lambda: function(places, airports), number=1, repeat=5))


rng = np.random.default_rng(0)
places, airports = (rng.uniform([-1.2, -np.pi], [1.2, np.pi], (n, 2)) for n in (10_000, 500))

start = time.perf_counter()
which, km = nearest(places, airports)
print(f"First call, with compiling: {1e3 * (time.perf_counter() - start):.0f} ms")

expected_which, expected_km = nearest.python_function(places, airports)
np.testing.assert_array_equal(which, expected_which)
np.testing.assert_allclose(km, expected_km, rtol=1e-12)
print(f"The same airports as NumPy, at distances within {abs(km - expected_km).max():.0e} km")

numpy_ms, compiled_ms = best_ms(nearest.python_function), best_ms(nearest)
print(f"NumPy {numpy_ms:.1f} ms, graphkiln {compiled_ms:.1f} ms: {numpy_ms / compiled_ms:.1f}x")
