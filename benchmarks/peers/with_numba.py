"""The programs as one rewrites them for Numba: explicit loops, and no temporary arrays.

Each is tried on one thread and on all. It gets `fastmath` unless it is a recurrence, whose order of
operations no peer changes.
"""

import math
from functools import partial
from types import FunctionType

import numba
import numpy as np
from numba import prange
from programs import loops
from programs.loops import HEAT_STEPS, MANDELBROT_STEPS, NBODY_DT, NBODY_STEPS, RK4_DT, SOFTENING

f32 = np.float32
helper = numba.njit(fastmath=True, inline="always", error_model="numpy")
RECURRENCES = {"iir_filter", "rk4", "mandelbrot"}


def dense(x, weight, bias):
    out = np.empty((len(x), len(bias)), x.dtype)
    for i in range(len(x)):
        out[i] = bias
        _accumulate(out[i], x[i], weight)
        for j in range(len(bias)):
            out[i, j] = np.tanh(out[i, j])
    return out


@helper
def _accumulate(out, vector, matrix):
    for k in range(len(vector)):
        factor, row = vector[k], matrix[k]
        for j in range(len(out)):
            out[j] += factor * row[j]


def gelu(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        for j, v in enumerate(x[i]):
            out[i, j] = v / (f32(1) + np.exp(f32(-1.5957691) * (v + f32(0.044715) * v * v * v)))
    return out


def gelu_erf(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        for j, v in enumerate(x[i]):
            out[i, j] = f32(0.5) * v * (f32(1) + math.erf(v * f32(0.70710678)))
    return out


@helper
def _softmax_row(out, row):
    highest, total = row.max(), f32(0)
    for j in range(len(row)):
        out[j] = np.exp(row[j] - highest)
        total += out[j]
    for j in range(len(row)):
        out[j] /= total


def softmax(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        _softmax_row(out[i], x[i])
    return out


def layer_norm(x, weight, bias):
    out, width = np.empty_like(x), x.shape[1]
    for i in prange(len(x)):
        total, squares = f32(0), f32(0)
        for j in range(width):
            total += x[i, j]
        mean = total / f32(width)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = f32(1 / math.sqrt(squares / width + 1e-5))
        for j in range(width):
            out[i, j] = (x[i, j] - mean) * scale * weight[j] + bias[j]
    return out


def nearest(points, centres):
    out, columns = np.empty(len(points), np.int64), centres.T.copy()
    for i in prange(len(points)):
        squares = np.empty(len(centres), points.dtype)
        for j in range(len(centres)):
            total = f32(0)
            for k in range(3):
                total += (points[i, k] - columns[k, j]) * (points[i, k] - columns[k, j])
            squares[j] = total
        best, lowest = 0, squares[0]
        for j in range(len(centres)):
            if squares[j] < lowest:
                best, lowest = j, squares[j]
        out[i] = best
    return out


def standardise_columns(x):
    (rows, columns), out = x.shape, np.empty_like(x)
    sums, squares = np.zeros((2, 8, columns), x.dtype)
    for part in prange(8):
        for i in range(part * rows // 8, (part + 1) * rows // 8):
            for j in range(columns):
                sums[part, j] += x[i, j]
    means = sums.sum(axis=0) / f32(rows)
    for part in prange(8):
        for i in range(part * rows // 8, (part + 1) * rows // 8):
            for j in range(columns):
                squares[part, j] += (x[i, j] - means[j]) * (x[i, j] - means[j])
    scales = np.sqrt(f32(rows) / squares.sum(axis=0))
    for i in prange(rows):
        for j in range(columns):
            out[i, j] = (x[i, j] - means[j]) * scales[j]
    return out


@helper
def _column_maxima(pair, matrix, offsets):
    """Goes between the two rows of `pair`, since in place LLVM would make slow masked stores."""
    for j in range(matrix.shape[1]):
        pair[0, j] = -1e30
    for i in range(len(matrix)):
        old, new, offset = i & 1, ~i & 1, offsets[i]
        for j in range(matrix.shape[1]):
            pair[new, j] = max(pair[old, j], matrix[i, j] + offset)
    return pair[len(matrix) & 1]


def max_over_time(x):
    out, zeros = np.empty((x.shape[0], x.shape[2]), x.dtype), np.zeros(x.shape[1], x.dtype)
    for i in prange(len(x)):
        out[i] = _column_maxima(np.empty((2, x.shape[2]), x.dtype), x[i], zeros)
    return out


def symmetrise(x):
    out, size = np.empty_like(x), len(x)
    for i in prange(size):
        for j in range(size):
            out[i, j] = f32(0.5) * (x[i, j] + x[j, i])
    return out


def channels_last(images):
    batch, channels, height, width = images.shape
    out = np.empty((batch, height, width, channels), images.dtype)
    for n in prange(batch):
        for i in range(height):
            for j in range(width):
                for c in range(channels):
                    out[n, i, j, c] = images[n, c, i, j]
    return out


def triad(x, y):
    out = np.empty_like(x)
    for i in prange(len(x)):
        out[i] = x[i] + 3 * y[i]
    return out


def embedding_bags(table, ids):
    out = np.zeros((len(ids), table.shape[1]), table.dtype)
    for i in prange(len(ids)):
        for k in range(ids.shape[1]):
            row = table[ids[i, k]]
            for j in range(len(row)):
                out[i, j] += row[j]
    return out


def product_left_transposed(a, b):
    return a.T @ b


def batched_product(a, b):
    out = np.empty((len(a), a.shape[1], b.shape[2]), a.dtype)
    for n in prange(len(a)):
        np.dot(a[n], b[n], out[n])
    return out


def two_towers(x, left, right):
    towers = np.empty((2, *x.shape), x.dtype)
    for side in prange(2):
        y = x
        for layer in range(len(left)):
            y = np.tanh(y @ (right[layer] if side else left[layer]))
        towers[side] = y
    return towers[0] + towers[1]


def depthwise_convolution(images, filters, bias):
    (batch, height, width, channels), out = images.shape, np.empty_like(images)
    for n in prange(batch):
        for i in range(height):
            for j in range(width):
                pixel = out[n, i, j]
                for c in range(channels):
                    pixel[c] = bias[c]
                for di in range(max(0, 1 - i), min(3, height + 1 - i)):
                    for dj in range(max(0, 1 - j), min(3, width + 1 - j)):
                        source, taps = images[n, i + di - 1, j + dj - 1], filters[di, dj, 0]
                        for c in range(channels):
                            pixel[c] += source[c] * taps[c]
                for c in range(channels):
                    pixel[c] = max(pixel[c], f32(0))
    return out


@numba.njit
def _escape_time(real, imaginary):
    x, y, count = 0.0, 0.0, 0
    while count < MANDELBROT_STEPS and x * x + y * y <= 4:
        x, y, count = x * x - y * y + real, 2 * x * y + imaginary, count + 1
    return count


def mandelbrot(reals, imaginaries):
    counts = np.empty((len(imaginaries), len(reals)), np.int64)
    for i in prange(len(imaginaries)):
        for j in range(len(reals)):
            counts[i, j] = _escape_time(reals[j], imaginaries[i])
    return counts


def heat(start):
    grids = np.stack((start, start))
    for step in range(HEAT_STEPS):
        u, v = grids[step % 2], grids[1 - step % 2]
        for i in prange(u.shape[0] - 2):
            above, row, below, out = u[i], u[i + 1], u[i + 2], v[i + 1]
            for j in range(len(row) - 2):
                out[j + 1] = 0.25 * (above[j + 1] + below[j + 1] + row[j] + row[j + 2])
    return grids[HEAT_STEPS % 2]


def nbody(positions, velocities, masses):
    p, v = positions.copy(), velocities.copy()
    for _ in range(NBODY_STEPS):
        for i in prange(len(masses)):
            ax = ay = az = 0.0
            for j in range(len(masses)):
                dx, dy, dz = p[0, j] - p[0, i], p[1, j] - p[1, i], p[2, j] - p[2, i]
                square = dx * dx + dy * dy + dz * dz + SOFTENING
                pull = masses[j] / (square * math.sqrt(square))
                ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
            v[0, i] += NBODY_DT * ax
            v[1, i] += NBODY_DT * ay
            v[2, i] += NBODY_DT * az
        for k, i in np.ndindex(p.shape):
            p[k, i] += NBODY_DT * v[k, i]
    return v


def viterbi(emissions, transitions):
    scores, pair = emissions[0].copy(), np.empty_like(emissions[:2])
    for t in range(1, len(emissions)):
        best = _column_maxima(pair, transitions, scores)
        for j in range(len(best)):
            scores[j] = best[j] + emissions[t, j]
    return scores


@helper
def _multiply(out, a, b, rows, depth, columns):
    """The sizes are constants, so that the loops are unrolled."""
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(depth):
                total += a[i, k] * b[k, j]
            out[i, j] = total


def kalman(observations, f, h, q, r):
    states, p = np.empty((len(observations), 4)), np.eye(4)
    x, moved, expected, wide, cross, s, gain, change = np.zeros((8, 4, 4))
    for n in range(len(observations)):
        _multiply(moved, f, x, 4, 4, 1)
        _multiply(wide, f, p, 4, 4, 4)
        _multiply(p, wide, f.T, 4, 4, 4)
        for i, j in np.ndindex(4, 4):
            p[i, j] += q[i, j]
        _multiply(cross, p, h.T, 4, 4, 2)
        _multiply(s, h, cross, 2, 4, 2)
        a, b, c, d = s[0, 0] + r[0, 0], s[0, 1] + r[0, 1], s[1, 0] + r[1, 0], s[1, 1] + r[1, 1]
        scale = 1 / (a * d - b * c)
        s[0, 0], s[0, 1], s[1, 0], s[1, 1] = d * scale, -b * scale, -c * scale, a * scale
        _multiply(gain, cross, s, 4, 2, 2)
        _multiply(expected, h, moved, 2, 4, 1)
        first, second = observations[n, 0] - expected[0, 0], observations[n, 1] - expected[1, 0]
        for i in range(4):
            states[n, i] = x[i, 0] = moved[i, 0] + gain[i, 0] * first + gain[i, 1] * second
        _multiply(wide, h, p, 2, 4, 4)
        _multiply(change, gain, wide, 4, 2, 4)
        for i, j in np.ndindex(4, 4):
            p[i, j] -= change[i, j]
    return states


@numba.njit(inline="always")
def _lorenz(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def rk4(s):
    (x, y, z), half, sixth = s, RK4_DT / 2, RK4_DT / 6
    for _ in range(loops.RK4_STEPS):
        a = _lorenz(x, y, z)
        b = _lorenz(x + half * a[0], y + half * a[1], z + half * a[2])
        c = _lorenz(x + half * b[0], y + half * b[1], z + half * b[2])
        d = _lorenz(x + RK4_DT * c[0], y + RK4_DT * c[1], z + RK4_DT * c[2])
        x += sixth * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
        y += sixth * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
        z += sixth * (a[2] + 2 * b[2] + 2 * c[2] + d[2])
    return np.array([x, y, z])


def _compiled(function, parallel):
    # The disk cache knows a function by its name, and not by its options.
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ += "_parallel" * parallel
    fastmath = function.__name__ not in RECURRENCES
    return numba.njit(copy, cache=True, parallel=parallel, fastmath=fastmath, error_model="numpy")


def _flattened(arguments):
    for argument in arguments:
        if isinstance(argument, dict):
            yield from argument.values()
        else:
            yield np.stack(argument) if isinstance(argument, list) else argument


def prepare(workload, arguments):
    name = workload.program.__name__
    function = globals().get(name, workload.program)
    # Numba itself makes one parallel loop of an elementwise expression.
    may_split = "prange" in function.__code__.co_names or name == "arc_distance"
    choices = (False, True) if may_split else (False,)
    return [partial(_compiled(function, x), *_flattened(arguments)) for x in choices]
