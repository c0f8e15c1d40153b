"""The standard library's algorithms, on values that are not known until run time."""

import bisect
import heapq
import math

import numpy as np

from support.flow import agrees

UP, DOWN = np.array([1.0, 2.0, 3.0]), np.array([-1.0, -5.0, 2.0])
WAVE = np.sin(np.arange(20.0))
KNOTS = [-2.0, 0.0, 1.0, 1.0, 2.5]


@agrees(UP, DOWN, np.array([np.nan, 9.0, 0.0]))
def test_bisection(x):
    places = [(bisect.bisect(KNOTS, item), bisect.bisect_left(KNOTS, item, 1)) for item in x]
    return places, bisect.bisect(x, 1.5), bisect.bisect_left(x, -2.0, key=lambda item: -item)


@agrees(WAVE, -WAVE)
def test_heap_of_the_largest(x):
    largest = []
    for item in x:
        if len(largest) < 5:
            heapq.heappush(largest, item)
        elif item > largest[0]:
            heapq.heapreplace(largest, item)
    return largest


@agrees(np.abs(WAVE[:16]).reshape(4, 4), np.abs(WAVE[4:]).reshape(4, 4) ** 4)
def test_shortest_paths_with_a_heap(weights):
    distances, order = np.full(len(weights), np.inf), []
    distances[0], heap = 0, [(0.0, 0)]
    while heap:
        distance, node = heapq.heappop(heap)
        order.append(node)
        for other in range(len(weights)):
            if distance + weights[node, other] < distances[other]:
                distances[other] = distance + weights[node, other]
                heapq.heappush(heap, (distances[other], other))
    return distances, order


@agrees(*(np.array(pair) for pair in [(5, 2), (0, 0), (3, 7), (66, 20), (-1, 2), (4, -1)]))
def test_counting(pair):
    return math.comb(pair[0], pair[1]), math.factorial(pair[1])


@agrees(UP, DOWN, UP * 0)
def test_a_list_is_searched(x):
    squares = [item * item for item in x]
    return squares.index(max(squares)), squares.count(4), [1.0, -1.0].index(x[0])


@agrees(np.abs(WAVE[:16]).reshape(4, 4), np.abs(WAVE[4:]).reshape(4, 4))
def test_the_nearest_is_removed_from_a_list(distances):
    left, tour = [1, 2, 3], [0]
    while left:
        nearest = min(left, key=lambda other: distances[tour[-1], other])
        left.remove(nearest)
        tour.append(nearest)
    return tour


@agrees(WAVE[:6].round(), WAVE[6:12])
def test_tuples_are_sorted(x):
    pairs = [(item, k % 2, k) for k, item in enumerate(x)]
    named = sorted({"b": x, "a": -x}.items())
    return sorted(pairs), sorted(pairs, key=lambda pair: pair[:2], reverse=True), named


@agrees(WAVE, -WAVE, WAVE * 0)
def test_a_growing_list_is_sorted_by_a_key_and_picks_columns(x):
    peaks = [k for k in range(1, len(x) - 1) if x[k - 1] < x[k] > x[k + 1]]
    return sorted(peaks, key=lambda k: -x[k]), np.stack([x, -x])[:, peaks]
