"""Convolution and pooling as direct loops over output positions, which share no code with ours."""

import itertools

import numpy as np


def output_sizes(inputs, window, strides, padding, dilation):
    axes = zip(inputs, window, strides, padding, dilation, strict=True)
    return tuple((n + sum(pad) - (k - 1) * d - 1) // s + 1 for n, k, s, pad, d in axes)


def meetings(inputs, window, strides, padding, dilation):
    """Each output position and tap that lie on an element of the input, and that element."""
    outputs = output_sizes(inputs, window, strides, padding, dilation)
    for place, tap in itertools.product(np.ndindex(outputs), np.ndindex(tuple(window))):
        axes = zip(place, tap, strides, padding, dilation, strict=True)
        source = tuple(o * s + k * d - low for o, k, s, (low, _), d in axes)
        if all(0 <= at < n for at, n in zip(source, inputs, strict=True)):
            yield place, tap, source


def _dense(filter_, groups):
    """The filter of one group that does the same, with zeros between the groups."""
    *window, inputs, outputs = filter_.shape
    dense, share = np.zeros((*window, groups * inputs, outputs), filter_.dtype), outputs // groups
    for g in range(groups):
        columns = slice(g * share, (g + 1) * share)
        dense[..., g * inputs : (g + 1) * inputs, columns] = filter_[..., columns]
    return dense


def convolve(x, filter_, strides, padding, dilation, groups=1):
    geometry = (x.shape[1:-1], filter_.shape[:-2], strides, padding, dilation)
    y = np.zeros((len(x), *output_sizes(*geometry), filter_.shape[-1]), x.dtype)
    dense = _dense(filter_, groups)
    for place, tap, source in meetings(*geometry):
        y[:, *place] += x[:, *source] @ dense[tap]
    return y


def convolve_transposed(y, filter_, sizes, strides, padding, dilation, groups=1):
    dense = _dense(filter_, groups)
    x = np.zeros((len(y), *sizes, dense.shape[-2]), y.dtype)
    for place, tap, source in meetings(sizes, filter_.shape[:-2], strides, padding, dilation):
        x[:, *source] += y[:, *place] @ dense[tap].T
    return x


def convolve_filter(x, y, window, strides, padding, dilation, groups=1):
    dense = np.zeros((*window, x.shape[-1], y.shape[-1]), x.dtype)
    for place, tap, source in meetings(x.shape[1:-1], window, strides, padding, dilation):
        dense[tap] += x[:, *source].T @ y[:, *place]
    rows = np.split(dense, groups, -2)
    return np.concatenate([np.split(part, groups, -1)[g] for g, part in enumerate(rows)], -1)


def pool(reduce, x, window, strides, padding, dilation):
    geometry, covered = (x.shape[1:-1], window, strides, padding, dilation), {}
    for place, _, source in meetings(*geometry):
        covered.setdefault(place, []).append(x[:, *source])
    y = np.zeros((len(x), *output_sizes(*geometry), x.shape[-1]), x.dtype)
    for place, elements in covered.items():
        y[:, *place] = reduce(elements, axis=0)
    return y
