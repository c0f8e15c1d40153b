"""Finite differences: the reference for gradients, which runs nothing of ours."""

import numpy as np


def slope(function, x, direction, step=1e-4):
    """The derivative of `function` at `x` along `direction`, by a five-point stencil."""

    def at(multiple):
        return np.asarray(function(x + multiple * step * direction), np.float64)

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def numerical_gradient(function, x):
    x = np.asarray(x, np.float64)
    units = np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([slope(function, x, unit) for unit in units], x.shape)


def weighted_sum(result, phase=0.0):
    """One number that depends on each finite float in a nested result, each in its own way."""
    if isinstance(result, tuple | list | dict):
        parts = list(result.values()) if isinstance(result, dict) else result
        total = np.float64(0)
        for position, part in enumerate(parts):
            total = total + weighted_sum(part, 1.3 * phase + position + 1)
        return total
    if isinstance(result, complex) or getattr(result, "dtype", None) == np.complex128:
        return weighted_sum([np.real(result), np.imag(result)], phase)
    if not isinstance(result, float) and getattr(result, "dtype", None) != np.float64:
        return np.float64(0)
    flat = np.ravel(result)
    return np.sum(np.where(np.isfinite(flat), flat, 0) * np.cos(np.arange(flat.size) * 1.7 + phase))
