"""The programs of `loops` without assignment, for frameworks. Each has its `repeat` and `scan`."""

import numpy as np

from programs import loops


def repeat(step, count, state, *constants):
    for _ in range(count):
        state = step(state, *constants)
    return state


def scan(step, state, items, *constants):
    """`step(state, item, *constants)` gives the next state and an output, or None for none."""
    outputs = []
    for item in items:
        state, output = step(state, item, *constants)
        outputs.append(output)
    return state, None if outputs[0] is None else np.stack(outputs)


def running_minimum(x):
    return np.minimum.accumulate(x)


def _iir_step(state, driven, a):
    y = driven - a[1] * state[1] - a[0] * state[0]
    return (y, state[0]), y


def iir_filter(x, b, a):
    zeros = np.zeros_like(x[:2])
    driven = b[0] * x[2:] + b[1] * x[1:-1] + b[2] * x[:-2]
    return np.concatenate([zeros, scan(_iir_step, (zeros[0], zeros[1]), driven, a)[1]], 0)


def _edit_row(row, letter, t, columns):
    best = np.minimum(row[1:] + 1, row[:-1] + np.astype(t != letter, row.dtype))
    row = running_minimum(np.concatenate([row[:1] + 1, best], 0) - columns) + columns
    return row, row


def edit_distances(s, t):
    columns = np.arange(t.shape[0] + 1, dtype=t.dtype)
    return scan(_edit_row, columns, s, t, columns)[1]


def _mandelbrot_step(state, reals, imaginaries):
    x, y, counts = state
    is_inside = x * x + y * y <= 4
    x, y = (
        np.where(is_inside, x * x - y * y + reals, x),
        np.where(is_inside, 2 * x * y + imaginaries, y),
    )
    return x, y, counts + np.astype(is_inside, counts.dtype)


def mandelbrot(reals, imaginaries):
    zeros = np.zeros_like(reals + imaginaries[:, None])
    state = zeros, zeros, np.astype(zeros, np.int64)
    return repeat(_mandelbrot_step, loops.MANDELBROT_STEPS, state, reals, imaginaries[:, None])[2]


def with_interior(u, interior):
    rows = np.concatenate([u[1:-1, :1], interior, u[1:-1, -1:]], 1)
    return np.concatenate([u[:1], rows, u[-1:]], 0)


def _heat_step(u):
    return with_interior(u, 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))


def heat(start):
    return repeat(_heat_step, loops.HEAT_STEPS, start)


def nbody(positions, velocities, masses):
    return repeat(loops.nbody_step, loops.NBODY_STEPS, (positions, velocities), masses)[1]


def _viterbi_step(scores, emitted, transitions):
    return np.max(scores[:, None] + transitions, axis=0) + emitted, None


def viterbi(emissions, transitions):
    return scan(_viterbi_step, emissions[0], emissions[1:], transitions)[0]


def _kalman_step(state, z, *matrices):
    x, p = loops.kalman_step(*state, z, *matrices)
    return (x, p), x[:, 0]


def kalman(observations, f, h, q, r):
    state = np.zeros_like(f[:, :1]), np.eye(4, dtype=f.dtype)
    return scan(_kalman_step, state, observations[:, :, None], f, h, q, r)[1]


def rk4(s):
    return repeat(loops.rk4_step, loops.RK4_STEPS, s)
