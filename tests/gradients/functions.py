"""Smooth functions of a vector of six floats, each with some control flow or indexing."""

import math

import numpy as np


def branch(x):
    if x[0] > x[1]:
        y = np.exp(x * x[2])
    else:
        y = np.sin(x)
        y /= x[3]
    return (y * y).sum()


def early_return(x):
    if x.sum() > 100:
        return 0
    if x[0] < 0:
        return np.tanh(x).prod()
    return x @ np.cos(x)


def counted_loop(x):
    y = x
    for i in range(20):
        y = np.sin(y) * x + 0.1 * i
    return y.sum()


def unknown_trip_count(x):
    y, passes = x * x, 0
    while y.sum() < 300:
        y = 1.2 * y + np.cos(x) ** 2
        passes += 1
    return np.log(y).sum() * passes


def no_pass(x):
    y = np.exp(x)
    while y[0] > 100:
        y = np.sqrt(y)
    return (y * x).sum()


def break_and_continue(x):
    total = 0
    for i in range(40):
        if i % 3 == 1:
            continue
        total += math.exp(x[i % 6] * 0.5) * x[(i + 1) % 6] ** 2
        if total > 9:
            break
    return total


def stencil_in_place(x):
    u = x.copy()
    for _ in range(12):
        for i in range(1, len(u) - 1):
            u[i] += 0.2 * (u[i - 1] * u[i + 1] - np.sin(u[i]))
    return (u**3).sum()


def triangular(x):
    a = np.outer(np.tile(x, 2), np.tile(x[::-1], 2))
    total = 0.0
    for i in range(12):
        a[i, : i + 1] = np.tanh(a[i, : i + 1] * a[: i + 1, i])
        total += a[i, :i] @ np.exp(a[0, :i])
    return total


def growing_array(x):
    y = x[:2]
    while np.abs(y).sum() < 12:
        y = np.concatenate([y * x[2], np.exp(0.3 * y[-2:]), x[3:4] ** 2 + 1])
    return np.sin(y).sum()


def growing_list(x):
    items, y = [x[0]], x[1]
    while len(items) < 15 + (x[2] > 0):
        y = np.cos(y * x[3])
        items.append(y * items[-1] + x[4])
    return np.sum(np.array(items) ** 2)


def mask(x):
    positive = x[x > 0]
    y = x.copy()
    y[x > 0] = np.log(positive) * positive.mean()
    return (y * np.sin(x)).sum()


def mask_in_a_loop_and_a_branch(x):
    total = 0.0
    for i in range(10):
        if np.sin(i * 2.0 + x[0]) > 0:
            chosen = np.exp(x[x > i * 0.11 - 0.6])
            total += np.sin(chosen).sum() * x[1]
        else:
            total *= np.cos(x[2])
    return total


def loop_in_a_branch_in_a_loop(x):
    y = x
    for i in range(9):
        if i % 2:
            z = y * y + 2
            while z.max() > 1.5:
                z = np.sqrt(z) + 0.01 * np.sin(x)
            y = y * z
        y = np.tanh(y) + x[i % 6]
    return y.sum()


def repeated_indices(x):
    at = np.array([0, 2, 2, 5, 0])
    y = np.sin(x)
    y[at] = x[1:] ** 2
    np.add.at(y, at, x[at] * x[:5])
    np.multiply.at(y, at, x[1:])
    np.maximum.at(y, at, x[:5])
    return (y * y * x).sum()


def scans(x):
    return (np.cumsum(x) * np.cumprod(x) + np.maximum.accumulate(x) ** 2).sum()


def ordering(x):
    return np.sort(x**3) @ np.arange(6.0) + np.median(np.exp(x)) + x.max() * x.min()


def recurrent(x):
    weights, h = np.sin(np.outer(x, x + 1)), np.outer(x[:2], x)
    states = np.zeros((10, 2, 6))
    for t in range(10):
        z = h @ weights.T + x
        h = np.concatenate([np.tanh(z[:, :3]), np.sin(z[:, 3:])], 1)
        states[t] = h
    return (states * states).mean()


def rows_read_in_turn(x):
    rows, weights = np.sin(np.outer(np.arange(10.0), x)), np.cos(np.outer(x, x + 1))
    columns, h = np.exp(rows.T), x
    for t in range(10):
        h = np.tanh(rows[t] + h @ weights) * columns[:, 9 - t] + rows[t // 2]
    return h.sum() + rows.sum()


def products_in_nested_loops(x):
    weights, v = np.cos(np.outer(x, x + 1)) / 3, x
    for _ in range(9):
        u = v
        while u @ u < 30:
            u = np.tanh(weights @ u) + u * 1.5
        v = 1 + 0.3 * np.sin(0.2 * u @ weights)
    return v.sum()


def linear_algebra(x):
    a = np.outer(x, x[::-1]) + 3 * np.eye(6)
    return np.linalg.solve(a, x).sum() + np.log(np.linalg.det(a))


def complex_values(x):
    z = np.exp(1j * x) * (x + 2j)
    for _ in range(9):
        z = z * 0.9 + z[::-1].conj() * 0.1j
    return np.abs(np.fft.fft(z)).sum() + z[np.array([1, 1, 4])].imag.prod()


def swapped_buffers(x):
    a, b = x.copy(), np.zeros(6)
    for _ in range(11):
        b[1:] = a[:-1] * a[1:] * 0.5 + 0.3
        b[0] = np.sin(a[-1])
        a, b = b, a
    return a @ x + b.sum()


FUNCTIONS = [x for x in list(globals().values()) if getattr(x, "__module__", "") == __name__]
POINTS = [np.array([0.7, -0.4, 1.1, 0.5, -0.9, 0.2]), np.array([-0.3, 0.8, -0.6, 1.2, 0.45, 0.1])]
