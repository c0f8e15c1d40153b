"""Programs with Python's loops, as graphkiln compiles them. `scans` has their functional forms."""

import numpy as np

HEAT_STEPS = 100
RK4_STEPS, RK4_DT = 10_000, 0.0005
NBODY_STEPS, NBODY_DT, SOFTENING = 10, 0.001, 0.01
MANDELBROT_STEPS = 100


def iir_filter(x, b, a):
    y = np.zeros_like(x)
    for n in range(2, len(x)):
        y[n] = b[0] * x[n] + b[1] * x[n - 1] + b[2] * x[n - 2] - a[1] * y[n - 2] - a[0] * y[n - 1]
    return y


def edit_distances(s, t):
    table = np.zeros((len(s) + 1, len(t) + 1), np.int64)
    table[:, 0] = np.arange(len(s) + 1)
    table[0, :] = np.arange(len(t) + 1)
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            cost = 0 if s[i - 1] == t[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[1:]


def mandelbrot(reals, imaginaries):
    counts = np.zeros((len(imaginaries), len(reals)), np.int64)
    for i in range(len(imaginaries)):
        for j in range(len(reals)):
            x, y, count = 0.0, 0.0, 0
            while count < MANDELBROT_STEPS and x * x + y * y <= 4:
                x, y = x * x - y * y + reals[j], 2 * x * y + imaginaries[i]
                count += 1
            counts[i, j] = count
    return counts


def heat(start):
    u = start.copy()
    for _ in range(HEAT_STEPS):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def nbody_step(state, masses):
    positions, velocities = state
    offsets = positions[:, None, :] - positions[:, :, None]
    squares = np.sum(offsets * offsets, axis=0) + SOFTENING
    pulls = masses / (squares * np.sqrt(squares))
    velocities = velocities + NBODY_DT * np.sum(offsets * pulls, axis=2)
    return positions + NBODY_DT * velocities, velocities


def nbody(positions, velocities, masses):
    for _ in range(NBODY_STEPS):
        positions, velocities = nbody_step((positions, velocities), masses)
    return velocities


def viterbi(emissions, transitions):
    """The score of the best path to each state."""
    scores = emissions[0]
    for t in range(1, len(emissions)):
        scores = np.max(scores[:, None] + transitions, axis=0) + emissions[t]
    return scores


def kalman_step(x, p, z, f, h, q, r):
    x = f @ x
    p = f @ p @ np.swapaxes(f, 0, 1) + q
    cross = p @ np.swapaxes(h, 0, 1)
    gain = cross @ np.linalg.inv(h @ cross + r)
    return x + gain @ (z - h @ x), p - gain @ (h @ p)


def kalman(observations, f, h, q, r):
    x, p = np.zeros(4), np.eye(4)
    states = np.empty((len(observations), 4))
    for n in range(len(observations)):
        x, p = kalman_step(x, p, observations[n], f, h, q, r)
        states[n] = x
    return states


def lorenz(s):
    return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])


def rk4_step(s):
    k1 = lorenz(s)
    k2 = lorenz(s + RK4_DT / 2 * k1)
    k3 = lorenz(s + RK4_DT / 2 * k2)
    k4 = lorenz(s + RK4_DT * k3)
    return s + RK4_DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def rk4(s):
    for _ in range(RK4_STEPS):
        s = rk4_step(s)
    return s
