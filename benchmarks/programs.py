"""The programs that are timed, in plain NumPy. JAX runs them with `np` bound to `jax.numpy`."""

import math

import numpy as np
from scipy.special import erf

GAIN = 1.5
OFFSET = np.arange(4.0)


def start_up(x):
    """Unlike any workload, so that compiling it pays only for what every program needs."""
    return x - 1


def add(x, y):
    return x + y


def read_two_globals(x):
    return x * GAIN + OFFSET


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def gelu_erf(x):
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def softmax(x):
    weights = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    return gain * centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) + bias


def arc_distance(lat1, lon1, lat2, lon2):
    h = np.sin((lat2 - lat1) / 2) ** 2
    h = h + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


def refract(angle):
    return np.arcsin(np.sin(angle) / 1.33) * np.cos(angle)


def nearest(points, centres):
    return ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=-1).argmin(axis=1)


def product(a, b):
    return a @ b


def product_left_transposed(a, b):
    return a.T @ b


def product_right_transposed(a, b):
    return a @ b.T


def attention(q, k, v):
    return softmax(q @ np.swapaxes(k, -1, -2) / math.sqrt(q.shape[-1])) @ v


def iir_filter(x, b, a):
    y = np.zeros_like(x)
    for n in range(2, len(x)):
        y[n] = b[0] * x[n] + b[1] * x[n - 1] + b[2] * x[n - 2] - a[0] * y[n - 1] - a[1] * y[n - 2]
    return y


def edit_distances(s, t):
    table = np.zeros((len(s) + 1, len(t) + 1), np.int64)
    table[:, 0] = np.arange(len(s) + 1)
    table[0, :] = np.arange(len(t) + 1)
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            cost = 0 if s[i - 1] == t[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table


HEAT_STEPS = 100


def heat(start):
    u = start.copy()
    for _ in range(HEAT_STEPS):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def heat_by_elements(start):
    """`heat` as one would rewrite it for Numba."""
    u, v = start.copy(), start.copy()
    for _ in range(HEAT_STEPS):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, v = v, u
    return u


def kalman_step(x, p, z, f, h, q, r):
    x = f @ x
    p = f @ p @ f.T + q
    gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + r)
    return x + gain @ (z - h @ x), p - gain @ h @ p


def kalman(observations, f, h, q, r):
    x, p = np.zeros(4), np.eye(4)
    states = np.empty((len(observations), 4))
    for n in range(len(observations)):
        x, p = kalman_step(x, p, observations[n], f, h, q, r)
        states[n] = x
    return states


RK4_STEPS = 10_000
RK4_DT = 0.0005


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
